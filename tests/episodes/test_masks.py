"""Masked values show in no view and no export, and change no verdict."""

import base64
import json
import tomllib

import asyncpg
import pytest

from episoded.capture.files.recordings import write_frame
from episoded.capture.profiles import ALL_HISTORY, LIVE, put_in_force
from episoded.daemon.operations.masked_recordings import events_to_export
from episoded.schemas.errors import InputError
from episoded.schemas.profile import Profile
from episoded.store import log
from episoded.store.database import open_pool
from episoded.store.embedded.reader import reader_url
from episoded.view.api.connections import snapshot as read_only
from episoded.view.exports.html import html_export
from episoded.view.exports.perfetto import perfetto_export
from tests.cases.traffic import Case, expect, on, report, shop, takes, typed
from tests.support.story import Story, at, event, snapshot

MASK = r"""
[mask]
fields = ["order", "customer.email", "card", "$header.auth*", "$key"]
patterns = ['SECRET-\d+']
"""
RULES = shop(
    "[redelivery]\ndead_letters = ['*.dlq']\nerror = '$header.error'",
    expect(match="{ 'to.address' = 'customer.email' }"),
    expect("mail", "mailer", reply=None),
    episodes="",
)
PLAIN, MASKED = (Profile.model_validate(tomllib.loads(text)) for text in (RULES, RULES + MASK))
VERDICTS = "select msg_type || ' ' || verdict from verdicts order by 1"
RIGHT = ["mail consumed", "mail failed", "placed consumed", "placed failed", "placed unconsumed"]


def recording():
    """Every value that must be hidden holds the word SECRET."""

    def placed(seconds, name, topic=None, **headers):
        customer = {"email": f"{name}@SECRET.example"}
        envelope = {"key": f"SECRETkey{name}", "headers": {"Authorization": "SECRETtoken"} | headers}
        return typed(
            seconds, "placed", "SECRETorder", topic, customer=customer, note="see SECRET-1", **envelope
        )

    sent, refused = (typed(s, "mail", "SECRETorder", items=[{"card": f"SECRET {s}"}]) for s in (3, 4))
    queued = json.dumps({"type": "note", "order": "SECRETorder", "card": "SECRETqueued"})
    data = base64.b64encode(b'{"order": "SECRETorder", "card": "SECRETcloud"}').decode()
    frames = [
        *(placed(0, name) for name in "abc"),
        typed(1, "billed", "SECRETorder", to={"address": "a@SECRET.example"}, customer={"email": "a@SECRET.example"}),
        placed(2, "b", "placed.dlq", error="cannot bill b@SECRET.example"),
        *(sent, takes(3.1, sent, "mailer")),
        *(refused, takes(3.9, refused, "mailer", "failed", error="SECRET 4 is no card")),
        report(5, "message_sent", "mailer", destination="/queue/notes", body=queued),
        on(5, "cloud", specversion="1.0", id="1", source="s", type="note", data_base64=data),
        typed(5, "note", "SECRETorder", prefix=b"\0\0\0\0\1", card="SECRETprefixed"),
        report(6, "agent_exited", "mailer", exit_code=1, reason="died on SECRET 3"),
        on(600, "other", key="SECRETkey") | {"body": '{"card": "SECRETcut'},
    ]  # fmt: skip
    return Case("", frames, "").recording()


async def all_shown(story):
    events = await story.column("select concat(headers, origin, encode(body, 'escape')) from events")
    return str(await snapshot(story.pool, skip=["masks"])) + str(
        [each for each in events if '"mask"' not in each]
    )


async def export(story):
    async with read_only(story.pool) as db:
        episode = await db.fetchval("select episode_id from episoded.episodes")
        frames = b"".join([write_frame(each) async for each in events_to_export(db, episode)])
        return frames, await html_export(db, episode), await perfetto_export(db, episode)


async def test_masked_values_are_in_no_view_or_export_and_verdicts_stay_right(story, new_database):
    await story.import_(recording(), profile=MASKED)
    assert await story.column(VERDICTS) == RIGHT
    shown = await all_shown(story)
    assert "SECRET" not in shown
    assert "cannot bill masked_" in shown
    assert " is no card" in shown
    exports = await export(story)
    assert not [each for each in exports if b"SECRET" in each or b"U0VDUkVU" in each]
    assert (
        await story.pool.fetchval("select count(*) from episoded_log.events where body like '%SECRET%'") > 9
    )

    await story.projector.rebuild()
    assert await all_shown(story) == shown
    async with open_pool(new_database()) as pool:
        elsewhere = Story(pool)
        await elsewhere.import_(exports[0], profile=MASKED)
        assert await elsewhere.column(VERDICTS) == RIGHT


async def test_a_receipt_that_comes_before_its_message_is_masked_once_that_has_come(story):
    mail = typed(1, "mail", "A", card="SECRETcard")
    receipt = takes(0, mail, "mailer", "failed", error="bad SECRETcard")
    await story.begin(MASKED)
    for seconds, frame in enumerate((receipt, mail)):
        await story.tell(event(seconds, frame["body"].encode(), destination=frame["destination"]))
    assert await story.column(VERDICTS) == ["mail failed"]
    assert "SECRET" not in await all_shown(story)


async def test_a_dead_letters_error_hides_a_value_that_only_another_message_holds(story):
    frames = [
        typed(0, "mail", "A"),
        typed(1, "mail", "A", "mail.dlq", headers={"error": "no route to a@SECRET.example"}),
        typed(2, "note", "B", customer={"email": "a@SECRET.example"}),
    ]
    await story.import_(Case("", frames, "").recording(), profile=MASKED)
    [reason] = await story.column("select reason from verdicts")
    assert "no route to masked_" in reason
    assert "SECRET" not in str(await snapshot(story.pool, skip=["masks", "events"]))


async def test_a_new_mask_covers_history_and_only_a_rebuild_by_another_profile_lifts_it(story):
    await story.import_(recording(), profile=PLAIN)
    assert "SECRETtoken" in await all_shown(story)

    await put_in_force(story.pool, MASKED, LIVE, at(1000))
    await log.append(story.pool, [event(1001, {"card": "SECRETnew"})])
    assert "SECRETnew" not in await all_shown(story)
    await story.projector.step()
    assert await story.column("select distinct payload::text from messages") == ["{}"]
    with pytest.raises(InputError, match="once the rebuild has finished"):
        await export(story)

    await story.projector.catch_up()
    await story.import_(Case("", [on(2000, "other", card="SECRETlater")], "").recording(), profile=PLAIN)
    assert await story.column(VERDICTS) == RIGHT
    assert "SECRET" not in await all_shown(story)

    await put_in_force(story.pool, PLAIN, ALL_HISTORY, at(3000))
    await story.projector.rebuild()
    await story.projector.catch_up()
    assert "SECRETtoken" in await all_shown(story)


async def test_a_reader_sees_masked_log_lines_and_nothing_private(story, database_url):
    await story.import_(recording(), profile=MASKED)
    await story.pool.execute(
        "insert into log_lines values ('', 'mailer', $1, 'ERROR', 'no answer from c@SECRET.example.', 1)",
        at(4),
    )
    async with open_pool(await reader_url(story.pool, database_url)) as pool:
        assert (await pool.fetchval("select message from episoded.logs")).startswith("no answer from masked_")
        for private in ("episoded_log.events", "episoded_state.message_payloads"):
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await pool.execute(f"table {private}")
