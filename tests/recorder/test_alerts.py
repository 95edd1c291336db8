"""Faulty agents on real brokers, judged by a real daemon.

The cases run once, side by side, each in a namespace of its own. `pytest -s` prints how late the alerts came.
"""

import json
import signal
import sys
import time
from collections import defaultdict

import asyncpg
import pytest

from tests.recorder.support import AGENTS, Processes, ready
from tests.support.brokers import unique
from tests.support.daemon import Daemon
from tests.support.database import create_database, drop_database, run
from tests.support.waiting import until

PROFILE = """
[agents]
kinds = ['^([a-z]+)-']

[episodes]
starts = ["open"]
ends = { close = "completed" }
drain = "1s"

[[expect]]
message = "order"
consumer = "packer"
within = "3s"
followed_by = { message = "parcel", match = { n = "n" } }
"""
# For each case, the kinds of its agents and how they behave.
CASTS = {
    "healthy": {"packer": {}, "auditor": {"do": "ignore"}},
    "killed": {"packer": {"heartbeat": 1}},
    "raising": {"packer": {"do": "explode"}},
    "swallowing": {"packer": {"do": "swallow"}},
    "out_of_turn": {"auditor": {}},
    "wrong_destination": {"packer": {"elsewhere": True}},
}
LOST = ("agent_lost", "packer", 0)
# Each case has two orders. An alert is (kind, consumer, message count).
ALERTS = {
    "stomp.healthy": set(),
    "stomp.killed": {LOST, ("unconsumed", "packer", 1)},
    "stomp.raising": {("failed", "packer", 1), LOST, ("unconsumed", "packer", 1)},
    "stomp.swallowing": {("failed", "packer", 2)},
    "stomp.out_of_turn": {("unexpected", "auditor", 2)},
    "stomp.wrong_destination": {("unconsumed", "packer", 2)},
    "kafka.healthy": set(),
    "kafka.killed": {LOST, ("unconsumed", "packer", 1)},
    "kafka.raising": {("failed", "packer", 2)},
    "kafka.out_of_turn": {("unexpected", "auditor", 2)},
    "kafka.wrong_destination": {("unconsumed", "packer", 2)},
}


class Trial:
    def __init__(self, artemis, kafka, processes):
        self.artemis, self.kafka, self.processes = artemis, kafka, processes
        self.topic, self.elsewhere, self.records = unique("shop"), unique("elsewhere"), unique("records")
        self.agents = defaultdict(list)
        self.rows = {}
        self.first_seen = {}
        self.sent_at = {}

    def settings(self, profile):
        return {
            "EPISODED_PROFILE": str(profile),
            "EPISODED_STOMP__HOST": self.artemis.host,
            "EPISODED_STOMP__PORT": str(self.artemis.port),
            "EPISODED_STOMP__DESTINATIONS": f"/topic/{self.topic},/topic/episoded.records",
            "EPISODED_STOMP__DURABLE": "false",
            "EPISODED_KAFKA__BOOTSTRAP_SERVERS": self.kafka.bootstrap,
            "EPISODED_KAFKA__TOPICS": f"{self.topic},{self.records}",
            "EPISODED_KAFKA__GROUP": unique("episoded"),
        }

    def start_agents(self):
        for case in ALERTS:
            bus, fault = case.split(".")
            for kind, behaviour in CASTS[fault].items():
                topic = self.elsewhere if behaviour.get("elsewhere") else self.topic
                own = {"name": f"{kind}-{case}", "namespace": case, "heartbeat": 5} | behaviour
                if bus == "stomp":
                    own |= {"port": self.artemis.port, "listen": [f"/topic/{topic}"]}
                    agent = self.processes.stomp_agent(own)
                else:
                    own |= {"bootstrap": self.kafka.bootstrap, "records": self.records, "listen": [topic]}
                    agent = self.processes.start(sys.executable, AGENTS / "kafka_agent.py", json.dumps(own))
                self.agents[case].append(agent)
        for agents in self.agents.values():
            for agent in agents:
                ready(agent)

    async def send(self, cases, msg_type, **fields):
        bodies = defaultdict(list)
        for case in cases:
            message = {"msg_type": msg_type, "sender": "till-1", "namespace": case, "execution_id": case}
            bodies[case.split(".")[0]].append(json.dumps(message | fields))
            self.sent_at.setdefault((case, msg_type), time.time())
        await self.artemis.publish(f"/topic/{self.topic}", bodies["stomp"])
        await self.kafka.publish(self.topic, bodies["kafka"])

    async def play(self, url):
        db = await asyncpg.connect(url)
        try:
            await self.send(ALERTS, "open")
            await self.send(ALERTS, "order", n=1)
            await self.wait_for(db, lambda: all(map(self.has_answered, self.cases("killed"))))
            for case in self.cases("killed"):
                self.agents[case][0].kill()
                self.sent_at[case, "kill"] = time.time()
                self.agents[case][0].wait()
            await self.wait_for(db, lambda: LOST in self.alerts("stomp.killed"))
            await self.send(ALERTS, "order", n=2)

            await self.wait_for(db, lambda: all(self.has_answered(case, 2) for case in self.cases("healthy")))
            await self.send(self.cases("healthy"), "close")
            for case in self.cases("healthy"):
                for agent in self.agents[case]:
                    agent.send_signal(signal.SIGQUIT if case.startswith("stomp") else signal.SIGTERM)
            await self.wait_for(db, self.is_over)
        finally:
            await db.close()

    async def wait_for(self, db, condition):
        async def look():
            for view in ("episodes", "participants", "consumptions", "verdicts", "alerts"):
                self.rows[view] = await db.fetch(f"select * from episoded.{view}")
            for alert in self.rows["alerts"]:
                self.first_seen.setdefault((alert["episode_id"], alert["kind"]), time.time())
            return condition()

        # After a timeout, the tests report what is still missing.
        try:
            await until(look, 40)
        except AssertionError:
            print("gave up waiting")

    def is_over(self):
        healthy = self.cases("healthy")
        return (
            all(self.alerts(case) >= wanted for case, wanted in ALERTS.items())
            and all(row["status"] == "completed" for case in healthy for row in self.of("episodes", case))
            and all(self.exits(case) == {"announced"} for case in healthy)
        )

    def cases(self, fault):
        return [case for case in ALERTS if case.endswith(fault)]

    def of(self, view, case):
        return [row for row in self.rows[view] if row["episode_id"] == case]

    def has_answered(self, case, count=1):
        answered = [row for row in self.of("consumptions", case) if row["outcome"] == "handled"]
        return sum(row["evidence"] == "recorded" for row in answered) >= count

    def alerts(self, case):
        return {(row["kind"], row["consumer"], row["message_count"]) for row in self.of("alerts", case)}

    def exits(self, case):
        return {row["exit_evidence"] for row in self.of("participants", case) if row["kind"] != "till"}

    def print_delays(self):
        for (case, kind), seen in sorted(self.first_seen.items()):
            deadlines = [
                row["deadline"] for row in self.of("verdicts", case) if row["verdict"] == "unconsumed"
            ]
            if kind == "unconsumed" and deadlines:
                since, start = "the deadline", min(deadlines).timestamp()
            else:
                step = "kill" if (case, "kill") in self.sent_at else "order"
                since, start = f"the {step}", self.sent_at[case, step]
            print(f"{case:26}{kind:12}{seen - start:5.2f} s after {since}")


@pytest.fixture(scope="module")
def trial(artemis, kafka, server_url, template, tmp_path_factory):
    profile = tmp_path_factory.mktemp("shop") / "shop.toml"
    profile.write_text(PROFILE)
    url = create_database(server_url, template)
    with Processes() as processes:
        processes.callback(drop_database, server_url, url)
        trial = Trial(artemis, kafka, processes)
        for topic in (trial.topic, trial.elsewhere, trial.records):
            run(kafka.create_topic(topic))
        daemon = Daemon(url, env=trial.settings(profile))
        processes.callback(daemon.stop)
        daemon.start()
        trial.start_agents()
        run(trial.play(url))
        trial.print_delays()
        trial.still_running = {case for case, agents in trial.agents.items() if agents[0].poll() is None}
        for agents in trial.agents.values():
            for agent in agents:
                agent.terminate()
    return trial


@pytest.mark.parametrize("case", ALERTS)
def test_each_fault_gives_its_alerts_and_no_others(trial, case):
    assert trial.alerts(case) == ALERTS[case]
    assert all(row["state"] == "open" for row in trial.of("alerts", case))


@pytest.mark.parametrize("case", ["stomp.healthy", "kafka.healthy"])
def test_a_healthy_run_is_consumed_and_its_agents_exit_cleanly(trial, case):
    assert [row["verdict"] for row in trial.of("verdicts", case)] == ["consumed"] * 2
    assert [row["status"] for row in trial.of("episodes", case)] == ["completed"]
    assert trial.exits(case) == {"announced"}


def test_a_swallowed_http_error_is_a_failure_that_quotes_the_log_line(trial):
    reasons = [row["reason"] for row in trial.of("verdicts", "stomp.swallowing")]
    assert len(reasons) == 2
    assert all("API request FAILED: HTTP Error 503: Service Unavailable" in reason for reason in reasons)


def test_a_handler_that_raises_cuts_off_an_agent_that_lives_on(trial):
    verdicts = {row["verdict"]: row["reason"] for row in trial.of("verdicts", "stomp.raising")}
    assert verdicts.keys() == {"failed", "unconsumed"}
    assert "ValueError: no box fits order 1" in verdicts["failed"]
    assert any("lost its connection" in row["summary"] for row in trial.of("alerts", "stomp.raising"))
    assert "stomp.raising" in trial.still_running


def test_a_kill_is_exact_under_the_wrapper_and_inferred_from_heartbeats_without_it(trial):
    assert any("SIGKILL" in row["summary"] for row in trial.of("alerts", "stomp.killed"))
    assert (trial.exits("stomp.killed"), trial.exits("kafka.killed")) == ({"announced"}, {"inferred"})
