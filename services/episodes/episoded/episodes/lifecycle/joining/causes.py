"""Gives a message that names no execution a link to the cause that its sender recorded."""

from collections import defaultdict
from collections.abc import Collection

from episoded.episodes import tables
from episoded.episodes.decoding.link_values import CAUSE, Link
from episoded.episodes.lifecycle.joining.rules import Send, pair_sends
from episoded.episodes.lifecycle.joining.storage import LinkRow, copy_places_to_links
from episoded.store.database import Connection
from episoded.store.sql.derived import copy
from episoded.store.sql.statements import Statement

_SENDS = Statement("select * from sends where digest = any(:digests) and outcome = 'sent'")
_MESSAGES = Statement(f"""
select distinct r.ref, m.position, m.sent_at, m.execution_id,
       (select value from message_links l where (l.message, l.precedence) = (m.position, {CAUSE})) as cause_ref
from message_refs r join messages m on m.position = r.message where r.ref = any(:digests)
""")
_DELETE = Statement(f"delete from message_links where message = any(:messages) and precedence = {CAUSE}")


async def update_causes(db: Connection, digests: Collection[bytes]) -> dict[int, int | None]:
    """Of the bodies with these digests, returns the messages whose cause changed, each with its record's position."""
    sends = defaultdict(list)
    for row in await _SENDS.rows(db, digests=digests) if digests else ():
        sends[row["digest"]].append(Send(row["at"], row["cause_ref"] or b"", row["position"]))
    with_causes = [digest for digest, own in sends.items() if any(each.cause_ref for each in own)]
    messages = defaultdict(list)
    for row in await _MESSAGES.rows(db, digests=with_causes) if with_causes else ():
        messages[row["ref"]].append(row)

    changed: dict[int, int | None] = {}
    links = {}
    for digest, rows in messages.items():
        paired = pair_sends([(row["sent_at"], row["position"]) for row in rows], sends[digest])
        for row in rows:
            position, send = row["position"], paired.get(row["position"])
            cause = (send.cause_ref or None) if send else None
            if not row["execution_id"] and cause != row["cause_ref"]:
                changed[position] = send.position if send else None
                if cause:
                    links[position] = LinkRow.of(Link(cause, CAUSE), position, row["sent_at"], None)
    if changed:
        await _DELETE.run(db, messages=list(changed))
        await copy(db, tables.message_links, links.values())
        await copy_places_to_links(db, list(links))
    return changed
