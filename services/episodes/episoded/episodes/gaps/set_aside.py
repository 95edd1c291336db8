"""Lists the events that were set aside. Each hides evidence as a gap does, so that it gets nobody accused."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

import structlog

from episoded.capture.parsing.times import REORDERING
from episoded.episodes import tables
from episoded.episodes.decoding.messages import Decoded
from episoded.episodes.gaps.coverage import PROJECTOR, Gap
from episoded.episodes.lifecycle.assignment import assign
from episoded.episodes.masking.names import mask_names
from episoded.episodes.messages.pairing import read_receipt
from episoded.episodes.profiles import Profiles
from episoded.schemas.records import MessageConsumed
from episoded.store.database import Connection
from episoded.store.events import Event, Kind
from episoded.store.projector.set_aside import SetAside
from episoded.store.sql.derived import copy
from episoded.store.sql.statements import Statement

logger = structlog.get_logger()
# Evidence may reach us this long before its message, if we lag on the message's topic.
_LONGEST_LEAD = timedelta(minutes=1)
_FROM_A_QUOTE = re.compile(r"""["'\n(].*""", re.DOTALL)
_NAMED = Statement("""
select episode_id, received_at from message_refs join messages on position = message where ref = :ref
""")
_FIRST_RECEIVED = Statement("""
select received_at from messages where episode_id = :episode_id order by sent_at limit 1
""")


class _Row(NamedTuple):
    position: int
    received_at: datetime
    live: bool
    reason: str
    episode_id: str | None
    started_at: datetime
    ended_at: datetime


async def save_set_aside(db: Connection, events: Iterable[SetAside], profiles: Profiles) -> list[Gap]:
    rows = []
    for event, reason in events:
        # An error quotes what it choked on, perhaps cut short, where no mask would recognise it.
        shown = _FROM_A_QUOTE.sub("…", reason) if profiles.masker else reason
        episode_id, since = await _concern(db, event, profiles)
        started_at = min(since or event.received_at, event.received_at) - REORDERING
        ended_at = event.received_at + _LONGEST_LEAD
        rows.append(
            _Row(event.position, event.received_at, event.live, shown, episode_id, started_at, ended_at)
        )
    if rows:
        logger.error(
            "events were set aside", events=len(rows), position=rows[0].position, cause=rows[0].reason
        )
    await copy(db, tables.set_aside, rows)
    return [
        Gap(
            PROJECTOR,
            row.started_at,
            row.ended_at,
            row.reason,
            False,
            row.live,
            False,
            row.position,
            row.episode_id,
        )
        for row in rows
    ]


async def _concern(db: Connection, event: Event, profiles: Profiles) -> tuple[str | None, datetime | None]:
    """The event's episode, and the arrival of the oldest message for which it may be evidence, if they can be told."""
    decoded = Decoded()
    try:
        if event.kind == Kind.MESSAGE:
            decoded.add(event, profiles.in_force(event.live))
    except Exception:
        return None, None
    if profiles.masker:
        mask_names(decoded, profiles.in_force, profiles.masker)
    for record, _ in decoded.records:
        if isinstance(record, MessageConsumed):
            named = await _NAMED.rows(db, ref=read_receipt(record, event).ref)
            episodes = {row["episode_id"] for row in named}
            since = min((row["received_at"] for row in named), default=None)
            return episodes.pop() if len(episodes) == 1 else None, since
    await assign(db, decoded.messages)
    for message in decoded.messages:
        if episode_id := message.episode_id or message.execution_id:
            return episode_id, await _FIRST_RECEIVED.value(db, episode_id=episode_id)
    return None, None
