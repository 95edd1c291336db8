"""Several stores that each take a share of the topics, as docs/scaling.md describes. The traffic is synthetic."""

import asyncio
import hashlib
import json
from contextlib import AsyncExitStack
from datetime import UTC, datetime

from episoded.store.database import open_pool
from episoded.view.exports.parquet.export import export_parquet
from episoded.view.exports.parquet.folder import Folder
from episoded.view.exports.parquet.selection import Selection
from tests.support.brokers import unique
from tests.support.parquet import query
from tests.support.story import message, profile_with, receipt, record, rows, watermark
from tests.support.waiting import until

EXPECTATIONS = """
[[expect]]
message = "job"
consumer = "worker"
within = "2s"
required = true
followed_by = { message = "done", match = { item = "item" } }

[[expect]]
message = "done"
consumer = "clerk"
within = "2s"
required = true
"""
PROFILE = f"""
[agents]
kinds = ['^(\\w+)-']
[episodes]
starts = ["begin"]
ends = {{ end = "completed" }}
drain = "1s"
{EXPECTATIONS}"""
READ_TOGETHER = [
    "select episode_id, namespace, status, started_at, message_count, integrity from episodes",
    "select episode_id, message_id, sent_at, destination, payload from messages",
    "select m.message_id, consumer, verdict from verdicts v join messages m using (store, position)",
    "select message_id, consumer, outcome, evidence from consumptions where position is not null",
    "select episode_id, participant_id, kind from participants",
    "select episode_id, msg_type, consumer, seen, consumed, lost from accounts",
    "select alert_id, episode_id, kind, consumer, message_count from alerts where state = 'open'",
]


def run_in(namespace):
    """Topics and bodies. The worker loses the third job, and the clerk the second result."""

    def body(msg_type, kind, **fields):
        named = {"msg_type": msg_type, "sender": f"{kind}-{namespace}", "namespace": namespace}
        return json.dumps(named | {"timestamp": datetime.now(UTC).isoformat()} | fields)

    run = {"execution_id": f"{namespace}-1"}
    yield "records", body("agent_started", "clerk")
    yield f"{namespace}.jobs", body("begin", "runner", **run)
    for item in range(3):
        yield f"{namespace}.jobs", body("job", "runner", item=item, **run)
    results = [body("done", "worker", item=item, **run) for item in range(2)]
    yield from ((f"{namespace}.results", each) for each in results)
    digest = hashlib.sha256(results[0].encode()).hexdigest()
    yield "records", body("message_consumed", "clerk", consumed_sha256=digest, outcome="handled")
    yield f"{namespace}.jobs", body("end", "runner", **run)


async def test_two_stores_read_together_equal_one_that_takes_all(kafka, new_database, serve, tmp_path):
    site = unique("site")
    for topic in ("records", "east.jobs", "east.results", "west.jobs", "west.results"):
        await kafka.create_topic(f"{site}.{topic}")
    (tmp_path / "profile.toml").write_text(PROFILE)
    shares = {"east": "east", "west": "west", "all": "(east|west)"}
    urls = {name: new_database() for name in shares}

    def start(name):
        settings = {
            "PROFILE": str(tmp_path / "profile.toml"),
            "KAFKA__BOOTSTRAP_SERVERS": kafka.bootstrap,
            "KAFKA__GROUP": f"{site}-{name}",
            "KAFKA__TOPICS": f"{site}.records",
            "KAFKA__PATTERN": rf"{site}\.{shares[name]}\..*",
        }
        serve(urls[name], env={f"EPISODED_{key}": value for key, value in settings.items()})

    await asyncio.gather(*(asyncio.to_thread(start, name) for name in shares))
    async with kafka.producer() as producer:
        for topic, body in (*run_in("east"), *run_in("west")):
            await producer.send(f"{site}.{topic}", body.encode())

    together, alone = tmp_path / "together", tmp_path / "alone"
    settled = "select from episodes e where status = 'completed' and open_alerts = 2"
    async with AsyncExitStack() as stack:
        for name, url in urls.items():
            pool = await stack.enter_async_context(open_pool(url))
            folder, episodes = (alone, 2) if name == "all" else (together, 1)

            async def has_settled(pool=pool, episodes=episodes):
                pending = await rows(pool, "select from verdicts where verdict = 'pending'")
                return not pending and len(await rows(pool, settled)) == episodes

            await until(has_settled)
            await export_parquet(pool, Folder(folder, name), Selection())
            # The other stores read the topic of records too, and are not taken for its consumers.
            assert (
                await rows(pool, "select agent from agents where kind <> 'clerk' and evidence = 'broker'")
                == []
            )

    for sql in READ_TOGETHER:
        assert query(together, f"{sql} order by all") == query(alone, f"{sql} order by all") != [], sql
    assert query(together, "select store, count(*) from messages group by all order by all") == [
        ("east", 7),
        ("west", 7),
    ]
    assert query(together, "select position from events group by all having count(*) > 1")
    assert query(together, "select count(*) from consumptions where position is null") == [(2,)]


WORKER, CLERK = "worker-agent-me-2", "clerk-agent-me-3"
VERDICTS = "select msg_type, verdict from verdicts order by 1"


async def tell_share(story, *without):
    """A healthy run, less the parts that go to another store."""
    done = message(2, "done", WORKER, item=1)
    parts = {
        "start": [message(0, "run_imminent")],
        "job": [message(1, "job", item=1)],
        "follow-up": [done],
        "heartbeats": [record(-1, "agent_started", CLERK)],
        "receipt": [receipt(3, done, CLERK)],
        "end": [message(4, "end_run")],
    }
    await story.begin(profile_with(EXPECTATIONS))
    events = [each for name, part in parts.items() if name not in without for each in part]
    await story.tell(*sorted(events, key=lambda each: each.received_at), watermark(20), watermark(3600))
    alerts = await story.column("select kind from alerts where state = 'open' order by 1")
    return dict(await story.rows(VERDICTS)), alerts


async def test_a_whole_run_in_one_share_raises_no_alert(story):
    assert await tell_share(story) == ({"job": "consumed", "done": "consumed"}, [])


async def test_a_follow_up_in_another_share_is_a_false_alarm(story):
    assert await tell_share(story, "follow-up") == ({"job": "unconsumed"}, ["unconsumed"])


async def test_an_end_in_another_share_is_a_false_alarm(story):
    assert "run_stalled" in (await tell_share(story, "end"))[1]


async def test_records_in_another_share_leave_the_verdict_unknown(story):
    assert await tell_share(story, "heartbeats", "receipt") == ({"job": "consumed", "done": "unknown"}, [])


async def test_some_of_an_agents_records_in_another_share_are_a_false_alarm(story):
    assert await tell_share(story, "receipt") == ({"job": "consumed", "done": "unconsumed"}, ["unconsumed"])
