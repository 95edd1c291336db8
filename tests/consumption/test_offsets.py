"""Verdicts from a consumer group's offsets. Each case is one order with a partition of its own, in one store."""

import pytest

from episoded.capture.files.recordings import write_frame
from episoded.consumption.verdicts import update
from episoded.daemon.operations.episode_events import events_of
from episoded.store.database import open_pool
from tests.support.shop import GROUP, WITH_GROUPS, send, shop_profile, takes
from tests.support.story import Story, at, group_change, member, on_partition, snapshot, watermark

LOST, OK, LATE, FAILED, UNKNOWN = "unconsumed", "consumed", "late", "failed", "unknown"
_APART = 1000
# `mail` has no follow-up, and 15 s with the commit interval. `placed` has one, and 10 s.
# "5 mail 3" is a message at offset 3, "6 mail 3>4" a member's commit, and "6 mail 3~4" a move with no member.
CASES = {
    "stopped": (
        "0 join, 1 mail >3, 2 leave, 5 mail 3",
        [LOST],
        "never fetched: group shop-service has stayed at offset 3 of mail[0] since 2026-03-02 12:00:01 UTC,"
        " and has had no member since 2026-03-02 12:00:02 UTC; no receipt",
    ),
    "committed": ("0 mail >3, 1 mail 3, 2 mail 3>4", [OK], "a commit by group shop-service was seen after 1.0 s"),
    "within the commit interval": ("0 mail >3, 1 mail 3, 15 mail 3>4", [OK], ""),
    "read before the message": ("0 mail >3, 1 mail 3>4, 2 mail 3", [OK], ""),
    "stuck": ("0 join, 0 mail >3, 1 mail 3, 99 leave", [LOST], "never fetched, or not committed: group"),
    "back after the deadline": ("0 mail >3, 1 mail 3, 60 mail 3>4", [LATE], ""),
    "behind": ("0 mail >3, 1 mail 3, 2 mail 4, 3 mail 5, 14 mail 3>4, 28 mail 4>5, 42 mail 5>6", [OK] * 3, ""),
    "behind unseen messages": ("0 mail >3, 1 mail 9, 14 mail 3>5, 28 mail 5>7, 42 mail 7>10", [OK], ""),
    "behind, then stopped": ("0 mail >3, 1 mail 3, 2 mail 4, 14 mail 3>4", [OK, LOST], "in 27 s"),
    "never started": ("0 mail 0", [LOST], "never fetched: group shop-service has had no offset in mail"),
    "a first commit": ("0 mail 0, 3 mail >1", [OK], ""),
    "a slow first commit": ("0 mail 0, 3 join, 40 mail >1, 99 leave", [LATE], ""),
    "a newcomer": ("0 mail 0, 39 join, 40 mail >1, 99 leave", [UNKNOWN], "may have begun to read after it"),
    "set back": ("0 mail >3, 1 mail 3, 2 mail 3>4, 5 mail 4~0", [OK], ""),
    "skipped": ("0 mail >3, 1 mail 3, 40 mail 3~9", [UNKNOWN], "as in a reset"),
    "skipped, then read": ("0 mail >3, 1 mail 3, 40 mail 3~9, 50 mail 9~0, 60 mail 0>9", [LATE], ""),
    "expired": ("0 mail >3, 1 mail 3, 2 mail 3>4, 9 mail 4~, 20 mail 4", [OK, LOST], "expired or was deleted"),
    "the topic is made again": ("0 mail >0, 1 mail 0>5, 2 mail 5~, 9 mail 0", [LOST], ""),
    "out of sight": ("0 mail >3, 1 mail 3, 2 hide, 99 show", [UNKNOWN], "could not be read: refused"),
    "answered": ("0 placed >3, 1 placed 3, 2 billed 0, 40 placed 3>4", [OK], "inferred"),
    "not answered": ("0 placed >3, 1 placed 3, 2 placed 3>4", [LOST], "committed but not answered"),
    "not fetched": ("0 placed >3, 1 placed 3", [LOST], "never fetched"),
    "behind, with a follow-up": ("0 placed >0, 1 placed 3, 9 placed 0>1, 18 placed 1>3, 26 billed 0", [OK], ""),
    "a retry is not committed": ("0 mail >3, 1 mail 3, 2 mail.retry 0, 3 mail 3>4", [UNKNOWN], "but not its retry"),
    "the handler raised": ("0 mail >3, 1 mail 3, 2 mail 3>4, 3 fail", [FAILED], "mailer-1 failed"),
    "dead-lettered": ("0 mail >3, 1 mail 3, 2 mail 3>4, 3 mail.dlq 0, 4 mail.dlq >1", [FAILED], "dead-lettered"),
    "a retry is committed": ("0 mail >3, 1 mail 3, 2 mail.retry 0, 3 mail 3>4, 9 mail.retry >1", [OK], "8.0 s"),
}  # fmt: skip


def play(order, partition, script):
    joined_at = sent = part = None
    for seconds, what, *place in map(str.split, script.split(",")):
        time = partition * _APART + float(seconds)
        if what in ("join", "leave"):
            joined_at, left_at = (time, None) if what == "join" else (joined_at, time)
            yield group_change(time, GROUP, members=[member("mailer-1", joined_at, left_at)])
        elif what in ("hide", "show"):
            yield group_change(time, GROUP, readable=what == "show", problem="refused")
        elif what == "fail":
            yield takes(time, sent, outcome="failed")
        elif place[0].isdigit():
            part = part if "." in what else place[0]  # a copy has the body of its original
            yield (sent := on_partition(send(time, what, order, part=part), int(place[0]), partition, what))
        else:
            offsets = [int(each) if each else None for each in place[0].replace("~", ">").split(">")]
            yield group_change(time, GROUP, offsets, what, partition, attended=">" in place[0])


def every_case():
    events = [group_change(-1, "", readable=True)]
    for partition, (name, (script, _, _)) in enumerate(CASES.items()):
        events += play(name, partition, script)
    return events


async def assert_the_verdicts(story, names):
    found = await story.rows("""
        select m.episode_id, array_agg(verdict order by sent_at), string_agg(reason, ' | ')
        from verdicts join messages m using (position) group by 1
    """)
    assert {name: verdicts for name, verdicts, _ in found} == {name: CASES[name][1] for name in names}
    assert [(name, reasons) for name, _, reasons in found if CASES[name][2] not in reasons] == []


async def test_each_course_of_the_offsets_gives_its_verdict_and_an_export_keeps_it(story, new_database):
    await story.begin(shop_profile(WITH_GROUPS))
    await story.tell(*every_case(), watermark(10**6))
    await assert_the_verdicts(story, CASES)
    taken = "select consumer, outcome, evidence from consumptions where episode_id = $1"
    assert await story.rows(taken, "committed") == [("mailer", "received", "broker")]
    assert await story.rows(taken, "not answered") == [("billing", "received", "broker")]
    assert await story.rows(taken, "answered") == [("billing", "handled", "inferred")]
    assert await story.rows(taken, "the handler raised") == [("mailer-1", "failed", "recorded")]
    assert await story.rows(taken, "skipped") == []

    async with story.pool.acquire() as db:
        files = [b"".join([write_frame(each) async for each in events_of(db, name)]) for name in CASES]
    async with open_pool(new_database()) as pool:
        elsewhere = Story(pool)
        await elsewhere.import_(*files, profile=shop_profile(WITH_GROUPS))
        await assert_the_verdicts(elsewhere, CASES)


@pytest.mark.parametrize(
    ("name", "resolution"),
    [("back after the deadline", "done"), ("skipped", "withdrawn"), ("a newcomer", "withdrawn")],
)
async def test_an_alert_that_a_reading_resolves_is_the_same_after_a_rebuild(story, name, resolution):
    await story.begin(shop_profile(WITH_GROUPS))
    await story.tell(group_change(-1, "", readable=True))
    for each in play(name, 0, CASES[name][0]):
        await story.tell(watermark((each.received_at - at(0.5)).total_seconds()))
        await story.tell(each)
    await story.tell(watermark(200))
    assert await story.rows("select kind, resolution from alerts") == [(LOST, resolution)]
    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == live


async def test_copies_say_nothing_of_a_consumer_that_never_redelivers(story):
    await story.begin(shop_profile(WITH_GROUPS.replace("group =", "redelivers = false\ngroup =")))
    retried = play("retried", 0, "0 mail >3, 1 mail 3, 2 mail.retry 0, 3 mail 3>4")
    dead = play("dead-lettered", 1, CASES["dead-lettered"][0])
    await story.tell(group_change(-1, "", readable=True), *retried, *dead, watermark(10**4))
    assert await story.column("select verdict from verdicts") == [OK, OK]


async def test_history_whose_offsets_may_have_expired_or_were_never_read_is_unknown(story):
    await story.begin(shop_profile(WITH_GROUPS))
    old = on_partition(send(-(10**6), "mail", "old"), 0, topic="mail")._replace(received_at=at(21))
    await story.tell(*play("unread", 0, "0 mail 1"), group_change(20, "", readable=True), old, watermark(99))
    found = await story.rows("select verdict, split_part(reason, ';', 1) from verdicts order by episode_id")
    assert found == [
        (UNKNOWN, "group shop-service has no offset, but one may have expired before it was read"),
        (UNKNOWN, "the offsets of group shop-service were not read"),
    ]


async def test_a_backlog_shows_in_agents_until_it_is_fetched(story, monkeypatch):
    monkeypatch.setattr(update, "_MESSAGES_AT_ONCE", 2)
    backlogs = "select agent, state, backlog, oldest_pending_at from agents"
    await story.begin(shop_profile(WITH_GROUPS.replace('"billing"', '"mailer"')))
    await story.tell(group_change(-1, "", readable=True))
    await story.tell(*play("A", 0, "0 mail >0, 1 mail 0, 2 mail 1, 3 mail 2, 30 mail 3"), watermark(31))
    assert await story.rows(backlogs) == [(GROUP, "unknown", 4, at(1))]
    await story.tell(*play("A", 0, "32 join, 33 mail 0>3"), watermark(34))
    assert await story.rows(backlogs) == [("mailer-1", "up", 1, at(30))]
