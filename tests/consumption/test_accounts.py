"""Counts, the roster and interrupted work, as live traffic."""

import pytest

from episoded.capture.profiles import LIVE
from episoded.schemas.profile import Profile, load_profile
from episoded.schemas.stored_profiles import upgraded
from episoded.store.events import Kind, note
from episoded.store.projector.checkpoints import read_live_checkpoints
from tests.support.scenes import Scene, play
from tests.support.story import at, gap, snapshot, watermark

MISSING = "select sequence from missing_messages order by 1"
ACCOUNT = "select announced, seen, consumed, lost, unknown, pending from accounts where msg_type = 'stf_gen'"
INTEGRITY = "select integrity from episodes"


def numbered(scene, *numbers, answered=True):
    """File n is sent at 2 n seconds."""
    for number in numbers:
        scene.send(2 * number, "stf_gen", filename=f"{number}.stf", sequence=number)
        if answered:
            scene.send(2 * number + 1, "stf_ready", "data", filename=f"{number}.stf")
    return scene


async def tell(story, scene, *more):
    news, scene.events = scene.events, []
    await story.tell(*news, *more)


async def assert_a_rebuild_gives_the_same(story):
    before = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == before


@pytest.fixture
async def scene(story):
    await story.begin(sources=["stomp"])
    return Scene()


def mark(seconds):
    return watermark(seconds, "stomp")


async def test_a_message_that_is_sent_again_counts_once(story, scene):
    sent = list(numbered(scene, 1, 2, answered=False).events)
    scene.send(5, "hello", "data")
    await tell(story, scene, mark(50))
    again = [each._replace(key=each.key[::-1], received_at=at(51)) for each in sent]
    await story.tell(*again, mark(100))
    assert await story.column("select count(*) from verdicts where verdict = 'unconsumed'") == [4]
    assert await story.rows(ACCOUNT) == [(None, 2, 0, 2, 0, 0)]
    scene.send(101, "stf_ready", "data", filename="1.stf")
    await tell(story, scene, mark(102))
    assert await story.rows(ACCOUNT) == [(None, 2, 1, 1, 0, 0)]


async def test_runs_recorded_under_the_first_releases_profile_are_counted_too(story, scene):
    released = load_profile("swf").stored()
    del released["count"], released["episodes"]["variants"]
    assert Profile.model_validate(upgraded(released)) == load_profile("swf")
    assert upgraded(own := released | {"name": "own"}) == own
    await story.tell(note(LIVE, Kind.PROFILE, at(0), **released))
    await tell(story, numbered(scene, 1, 4), mark(60))
    assert await story.column(MISSING) == [2, 3]
    assert await story.column(INTEGRITY) == ["lossy"]


async def test_a_hole_is_missing_after_its_deadline_and_until_it_is_filled(story, scene):
    await tell(story, numbered(scene, 1, 4), mark(37))
    assert (await story.rows(ACCOUNT), await story.column(INTEGRITY)) == (
        [(None, 2, 2, 0, 0, 2)],
        ["pending"],
    )
    assert (await read_live_checkpoints(story.pool)).due_at == at(38)

    scene.send(37.5, "end_run", total_stf_files=5)
    await tell(story, scene, mark(38))
    assert await story.open_alerts() == {("missing", "stf_gen", None, 2)}
    await story.tell(mark(68))
    assert (await story.column(MISSING), await story.rows(ACCOUNT)) == ([2, 3, 5], [(5, 2, 2, 3, 0, 0)])
    assert await story.column(INTEGRITY) == ["lossy"]

    await tell(story, numbered(scene, 2, 3, 5), mark(100))
    assert (await story.open_alerts(), await story.column(INTEGRITY)) == (set(), ["intact"])
    await assert_a_rebuild_gives_the_same(story)


async def test_a_hole_of_a_billion_is_one_row(story, scene):
    numbered(scene, 1).send(5, "stf_gen", filename="last.stf", sequence=10**9 + 2)
    await tell(story, scene, mark(100))
    found = await story.rows("select sequence, last_sequence, message_count from missing_messages")
    assert found == [(2, 10**9 + 1, 10**9)]
    assert ("missing", "stf_gen", None, 10**9) in await story.open_alerts()


async def test_a_sequence_that_restarts_raises_nothing_and_says_why(story, scene):
    numbered(scene, 1, 3).send(9, "stf_gen", filename="again.stf", sequence=1)
    scene.send(10, "stf_ready", "data", filename="again.stf")
    await tell(story, scene.end(11), mark(100))
    assert (await story.open_alerts(), await story.column(INTEGRITY)) == (set(), ["unverified"])
    assert await story.rows("select unknown, reason from accounts") == [
        (1, "different stf_gen messages have the number 1")
    ]


async def test_numbers_move_with_their_messages_when_an_id_turns_out_to_be_reused(story, scene):
    numbered(scene, 1, 2)
    for number in (1, 3):
        scene.send(1000 + number, "stf_gen", filename=f"new-{number}.stf", sequence=number)
    await tell(story, scene, mark(1100))
    assert await story.column(MISSING) == []
    scene.send(1000, "run_imminent")
    await tell(story, scene, mark(1101))
    assert await story.rows("select episode_id, sequence from missing_messages") == [(f"{scene.id}~2", 2)]


async def test_a_sequence_that_is_unbroken_across_a_gap_settles_what_the_gap_hid(story, scene):
    numbered(scene, 1, 2, 5)
    await tell(story, numbered(scene, 3, answered=False), gap(3.5, 9, "stomp"), mark(100))
    verdict = "select verdict from verdicts join messages using (position) where filename = '3.stf'"
    assert (await story.column(verdict), await story.open_alerts()) == (["unknown"], set())
    await tell(story, numbered(scene, 4), mark(101))
    assert await story.open_alerts() == {("unconsumed", "stf_gen", "data", 1)}
    await assert_a_rebuild_gives_the_same(story)


async def test_a_hole_in_a_gap_is_missing_once_the_monitor_has_been_read_past_its_deadline(story, scene):
    await tell(story, numbered(scene, 1, 4), gap(3, 7, "stomp"), mark(100))
    assert (await story.rows(ACCOUNT), await story.column(INTEGRITY)) == (
        [(None, 2, 2, 0, 2, 0)],
        ["unverified"],
    )
    scene.execution("running", None, read_at=101)
    await tell(story, scene, mark(102))
    assert await story.rows(ACCOUNT) == [(None, 2, 2, 0, 0, 2)]
    await story.tell(watermark(38, "monitor"))
    assert await story.column(MISSING) == [2, 3]


async def test_an_enabled_agent_that_is_absent_is_reported_at_the_start_and_is_expected_to_act(story, scene):
    scene.registered("data")
    scene.execution(
        "running", None, read_at=1, agents={"data": {"enabled": True}, "fastmon": {"enabled": True}}
    )
    await tell(story, numbered(scene, 1, 2), mark(6))
    absent = ("agent_absent", None, "fastmon", 0)
    assert await story.open_alerts() == {absent}
    await story.tell(mark(40))
    assert await story.open_alerts() == {absent, ("unconsumed", "stf_ready", "fastmon", 2)}
    for number in (1, 2):
        scene.send(41, "tf_file_registered", "fastmon", stf_filename=f"{number}.stf")
    await tell(story, scene, mark(42))
    assert await story.open_alerts() == set()
    assert await story.rows("select resolution, left(resolution_reason, 26) from alerts order by kind") == [
        ("withdrawn", "such an agent has appeared"),
        ("done", "all 2 messages were consum"),
    ]
    await assert_a_rebuild_gives_the_same(story)


@pytest.mark.parametrize(("earlier", "verdict"), [("handled", "failed"), ("received", "consumed")])
async def test_a_receipt_that_an_exit_cut_short_is_a_failure_if_the_agent_reports_outcomes(
    story, scene, earlier, verdict
):
    scene.record(-1, "agent_started")
    scene.receipt(1.5, scene.file(1), earlier)
    scene.receipt(5.5, scene.file(5), "received")
    scene.record(7, "agent_exited", signal="SIGKILL")
    await tell(story, scene, mark(8))
    assert await story.column("select verdict from verdicts order by position") == ["consumed", verdict]

    scene.send(50, "stf_ready", "data", 2, filename=scene.filename(5))
    await tell(story, scene, mark(100))
    assert await story.rows("select from verdicts where verdict in ('failed', 'unconsumed')") == []
    await assert_a_rebuild_gives_the_same(story)


async def test_work_that_was_done_but_never_announced_leaves_a_run_unverified(story):
    scenes = by_row, by_send, announced = Scene(), Scene(), Scene()
    for s in scenes:
        s.registered("fastmon")
        sent = s.send(10, "stf_gen", filename=s.filename(10), sequence=1)
        s.receipt(12, sent, "handled")
        s.send(100, "end_run", total_stf_files=1)
        if s is by_send:
            s.failed_send(11, cause=sent)
        else:
            s.execution()
            s.file_row(10)
    announced.send(11, "stf_ready", "data", filename=announced.filename(10))
    announced.samples(10, 1)
    await play(story, *scenes)
    integrity = dict(await story.rows("select episode_id, integrity from episodes"))
    assert [integrity[s.id] for s in (by_row, by_send, announced)] == ["unverified", "unverified", "intact"]
