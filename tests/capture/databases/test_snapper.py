"""Snapper's form and its delivery, against a stand-in that keeps the rules of its endpoints."""

import json
from hashlib import sha256

import httpx
import orjson
import pytest

from episoded.daemon.demo.audited_run import EXECUTION, as_events, audited_run
from episoded.daemon.operations.snapper_export import read_for_snapper
from episoded.schemas.errors import InputError
from episoded.store.events import Kind, note
from episoded.view.exports import snapper
from episoded.view.exports.snapper_push import Snapper
from tests.support.story import START, message


class StandIn:
    def __init__(self, lose_answers_after=None, owner="episoded"):
        self.events, self.participants, self.summary, self.closed = [], {}, None, False
        self.read_status = 200
        self.lose_answers_after, self._owner = lose_answers_after, owner

    def __call__(self, request):
        if request.method == "GET":
            return httpx.Response(self.read_status, json={"summary": self.summary, "events": self.events})
        assert request.headers["authorization"] == "Token key"
        body, action = (
            json.loads(request.content),
            request.url.path.removeprefix("/swf/api/snapper/episodes/"),
        )
        if body["builder_identity"] != self._owner:
            return httpx.Response(403, json={"error": "another builder's episode"})
        if action == "append/":
            assert not self.closed
            assert len(body["events"]) <= 2000
            self.events += body["events"]
            self.participants |= {each["id"]: each for each in body["participants"]}
            if self.lose_answers_after is not None and len(self.events) > self.lose_answers_after:
                raise httpx.ReadTimeout("no answer")
        self.summary = self.summary or body["summary"]
        self.closed |= action == "close/"
        return httpx.Response(200, json={"closed": self.closed, "event_count": len(self.events)})

    async def take(self, episode):
        async with httpx.AsyncClient(transport=httpx.MockTransport(self)) as client:
            return await Snapper(client, "http://localhost/swf/", "key", 0).push(episode, lambda *_: None)


def episode_with(count, digest="a"):
    names = {"scope": "testbed", "episode_id": "e", "builder_identity": "episoded", "label": "e", "kind": "k"}
    times = {"started_at": START.isoformat(), "ended_at": START.isoformat()}
    events = [{"payload": {"n": n}} for n in range(count)]
    return (
        names
        | times
        | {"summary": {"events_sha256": digest}, "participants": [{"id": "a"}], "events": events}
    )


async def test_an_episode_is_written_within_snappers_limits_or_refused(story, monkeypatch):
    large = message(0, "x" * 150, None, "import", execution_id=EXECUTION, text="é" * 4000, small=1)
    large = large._replace(broker_at=audited_run()[20].at)
    await story.tell(
        *(event for _, event in as_events(audited_run())), large, note("import", Kind.SETTLE, START)
    )
    episode = await read_for_snapper(story.pool, EXECUTION, "testbed")

    assert (episode["started_at"], episode["ended_at"]) == (
        "2026-08-02T20:00:13+00:00",
        "2026-08-02T20:14:43+00:00",
    )
    ids = {each["id"] for each in episode["participants"]}
    assert len(ids) == 3 + 30 + 2 + 1
    assert {"task-38001", "job-7000000"} < ids
    assert {event["participant"] for event in episode["events"]} == ids - {"processing-agent-synthetic-3"}
    assert len(episode["events"]) == 23 + 15 + 3 * 2 + 3 * 30
    (cut,) = [event for event in episode["events"] if event["kind"] == "x" * 100]
    assert [cut["payload"].get(key) for key in ("truncated", "small", "text")] == [True, 1, None]

    monkeypatch.setattr(snapper, "MAX_PARTICIPANTS", 20)
    with pytest.raises(InputError, match="more than the 20 participants"):
        await read_for_snapper(story.pool, EXECUTION, "testbed")


async def test_lost_answers_and_repeated_pushes_double_no_event():
    episode, server = episode_with(4500), StandIn(lose_answers_after=0)
    with pytest.raises(InputError, match="push again"):
        await server.take(episode)
    assert len(server.events) == 2000

    server.lose_answers_after = None
    assert await server.take(episode)
    assert not await server.take(episode)
    assert server.closed
    assert server.events == episode["events"]


async def test_a_push_that_would_leave_a_wrong_episode_is_refused():
    server = StandIn(lose_answers_after=0)
    with pytest.raises(InputError, match="push again"):
        await server.take(episode_with(4500))
    with pytest.raises(InputError, match="has changed"):
        await server.take(episode_with(4501, digest="b"))
    with pytest.raises(InputError, match="is not over"):
        await server.take(episode_with(1) | {"ended_at": None})
    with pytest.raises(InputError, match=r"403.*--name"):
        await StandIn(owner="episode-builder").take(episode_with(1))


async def test_tasks_and_jobs_have_the_kinds_and_the_link_that_snappers_view_reads(story):
    await story.tell(*(event for _, event in as_events(audited_run())), note("import", Kind.SETTLE, START))
    episode = await read_for_snapper(story.pool, EXECUTION, "testbed", "a second copy")

    kinds = {each["id"]: each["kind"] for each in episode["participants"]}
    assert [list(kinds.values()).count(kind) for kind in ("panda_task", "panda_job")] == [2, 30]
    created = [event for event in episode["events"] if event["kind"] == "job_created"]
    assert [kinds[f"task-{event['payload'].pop('jeditaskid')}"] for event in created] == ["panda_task"] * 30
    assert sha256(orjson.dumps(episode["events"])).hexdigest() == episode["summary"]["events_sha256"]
    assert (episode["episode_id"], episode["label"]) == ("a second copy", EXECUTION)


@pytest.mark.parametrize("status", [403, 404])
async def test_a_push_is_not_resumed_unless_what_was_sent_can_be_compared(status):
    server = StandIn(lose_answers_after=0)
    with pytest.raises(InputError, match="push again"):
        await server.take(episode_with(4500))
    server.lose_answers_after, server.read_status = None, status
    with pytest.raises(InputError, match=f"answered {status}"):
        await server.take(episode_with(4501, digest="b"))
    assert len(server.events) == 2000
