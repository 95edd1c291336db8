"""Real brokers as witnesses of agents that are neither changed nor wrapped."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from episoded.capture.stomp.checks import check_notifications
from episoded.capture.stomp.source import StompSource
from tests.support.brokers import unique
from tests.support.sources import bodies, gaps, logged, running, settled, status, stomp_settings
from tests.support.story import rows
from tests.support.waiting import until

PROFILE = """
[agents]
kinds = ['^(.+?)-agent']

[episodes]
starts = ["begin"]
ends = { end = "completed" }
drain = "1s"

[[expect]]
message = "job"
consumer = "worker"
within = "2s"
followed_by = { message = "done", match = { n = "n" } }
"""


class Site:
    """A broker, a daemon that records one topic, and agents in processes of their own."""

    def __init__(self, broker, pool, start_daemon):
        self.broker, self.pool, self._start_daemon = broker, pool, start_daemon
        self.topic, self.agents = "/topic/" + unique("topic"), []

    def start_daemon(self):
        own = {"EPISODED_STOMP__DESTINATIONS": self.topic, "EPISODED_STOMP__CLIENT_ID": unique("episoded")}
        self._start_daemon(self.broker.environment | own)

    def start_agent(self):
        name = unique("worker-agent")
        command = [
            sys.executable,
            Path(__file__).with_name("plain_agent.py"),
            str(self.broker.port),
            name,
            self.topic,
        ]
        self.agents.append(process := subprocess.Popen(command, stdout=subprocess.PIPE))
        assert process.stdout.readline() == b"subscribed\n"
        return name, process

    async def send(self, run, msg_type, **fields):
        body = {"msg_type": msg_type, "sender": "runner", "namespace": "here", "execution_id": run, **fields}
        await self.broker.publish(self.topic, [json.dumps(body)])

    async def begin_and_work(self, run):
        await self.send(run, "begin")
        await self.send(run, "job", n=1)
        await self.wait("select from messages where (episode_id, msg_type) = ($1, 'done')", run)

    async def end(self, run):
        await self.send(run, "end")
        await self.wait("select from episodes where (episode_id, status) = ($1, 'completed')", run)

    async def wait(self, query, *arguments):
        return await until(lambda: rows(self.pool, query, *arguments))


@pytest.fixture
def site(broker, pool, database_url, serve, tmp_path):
    (profile := tmp_path / "profile.toml").write_text(PROFILE)
    site = Site(broker, pool, lambda env: serve(database_url, env=env | {"EPISODED_PROFILE": str(profile)}))
    yield site
    for process in site.agents:
        process.kill()
        process.communicate()


async def test_an_agent_stopped_between_runs_gives_nothing_and_one_killed_in_a_run_is_lost(site):
    stopped, process = site.start_agent()  # before the daemon, so Artemis never announces its start
    site.start_daemon()
    await site.begin_and_work("first")
    await site.end("first")
    process.terminate()
    await site.wait(
        "select from participants where (participant_id, exit_evidence) = ($1, 'observed')", stopped
    )

    killed, process = site.start_agent()
    await site.begin_and_work("second")
    process.kill()
    killed_at = time.monotonic()
    alerts = await site.wait("select episode_id, kind, summary from alerts")
    print(f"agent_lost came {time.monotonic() - killed_at:.2f} s after the kill")
    assert alerts == [("second", "agent_lost", f"{killed} left the bus")]
    await site.send("second", "job", n=2)
    [(reason,)] = await site.wait("select reason from verdicts where verdict = 'unconsumed'")
    assert reason.startswith("no worker was subscribed since ")
    workers = await rows(
        site.pool, "select agent, state from agents where agent ~ any($1)", [stopped, killed, "episoded"]
    )
    assert sorted(workers) == sorted([(stopped, "gone"), (killed, "gone")])


@pytest.mark.slow
@pytest.mark.parametrize("outage", ["stop", "kill"])
async def test_a_restart_of_the_broker_in_a_run_loses_no_agent(site, outage):
    site.start_daemon()
    site.start_agent()
    await site.begin_and_work("first")
    await asyncio.to_thread(getattr(site.broker, outage))
    await asyncio.to_thread(site.broker.start)
    await site.wait("select from gaps where ended_at is not null")
    await site.end("first")
    assert await rows(site.pool, "select summary from alerts") == []


async def test_where_notifications_are_refused_recording_goes_on_and_doctor_names_the_permission(
    broker, pool
):
    topic = "/topic/" + unique("topic")
    assert await check_notifications(stomp_settings(broker, topic)) == (
        True,
        "the broker announces its subscribers",
    )
    settings = stomp_settings(broker, topic, user="guest", password="guest", durable=False)
    passed, advice = await check_notifications(settings)
    assert not passed
    assert "grant guest" in advice
    async with running(StompSource(settings, pool)):
        await broker.publish(topic, [b"recorded"])
        await logged(pool, 1)
        assert await gaps(pool) == []
        assert "notifications are not available" in (await until(lambda: status(pool)))["detail"]
    assert await bodies(pool) == [b"recorded"]


async def test_our_own_pings_add_no_notification_to_the_log(broker, topic, pool):
    count = "select count(*) from episoded.events where kind = 'notification'"
    async with running(StompSource(stomp_settings(broker, topic), pool)) as source:
        await settled(source)
        at_first = await pool.fetchval(count)
        await settled(source)
        assert await pool.fetchval(count) == at_first > 0
