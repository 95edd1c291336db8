"""What `episoded run` reports of an unmodified stomp.py agent on a real broker."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import psutil
import pytest
import stomp

from tests.recorder.support import Processes, ready, sha256, stomp_records, wait_until
from tests.support.brokers import unique


@pytest.fixture(scope="module")
def records(artemis):
    with stomp_records(artemis) as sink:
        yield sink


class Packer:
    """A wrapped agent with a namespace, a topic and a queue of its own."""

    def __init__(self, processes, broker, records, *flags, python=sys.executable, **settings):
        self.broker, self.records = broker, records
        self.name = self.namespace = unique("packer")
        self.topic, self.queue = f"/topic/{self.name}", f"/queue/{self.name}.in"
        own = {"name": self.name, "namespace": self.name, "listen": [self.topic, self.queue]}
        self.wrapper = processes.stomp_agent({"port": broker.port, **own, **settings}, *flags, python=python)
        self.pid = ready(self.wrapper)

    def order(self, do, destination=None, **fields):
        body = json.dumps(
            {"msg_type": "order", "namespace": self.namespace, "do": do, "n": unique(""), **fields}
        )
        self.publish(body, destination)
        return body

    def publish(self, body, destination=None):
        asyncio.run(self.broker.publish(destination or self.topic, [body]))

    def of(self, msg_type):
        return self.records.of(msg_type, self.name)

    def receipts_for(self, body):
        return [r for r in self.records.receipts(self.name) if r["consumed_sha256"] == sha256(body)]

    def receipt(self, body, outcome):
        def final():
            return [r for r in self.receipts_for(body) if r["outcome"] == outcome and "finished_at" in r]

        return wait_until(final)[0]

    def answers(self, body):
        return [r for r in self.of("message_sent") if r.get("caused_by_sha256") == sha256(body)]

    def settle(self):
        """Returns once all that was published on the topic has been reported."""
        self.receipt(self.order("ignore"), "received")

    def ending(self):
        [exited] = wait_until(lambda: self.of("agent_exited"))
        return exited.get("exit_code"), exited.get("signal")


@pytest.fixture(scope="module")
def packer(artemis, records):
    with Processes() as processes:
        yield Packer(processes, artemis, records, "--kind", "packer")


def test_the_start_names_the_agent_its_process_and_its_subscriptions(packer):
    def subscriptions():
        return [r.get("subscriptions") for r in packer.of("agent_started") + packer.of("agent_heartbeat")]

    wait_until(lambda: [packer.topic, packer.queue] in subscriptions())
    [started] = packer.of("agent_started")
    assert (started["namespace"], started["pid"], started["kind"]) == (packer.namespace, packer.pid, "packer")
    assert started["heartbeat_seconds"] == 10


@pytest.mark.parametrize("do", ["reply", "in_thread", "in_pool", "commit"])
def test_a_handler_that_sends_has_acted_and_the_send_names_its_cause(packer, do):
    order = packer.order(do)
    receipt = packer.receipt(order, "handled")
    [answer] = wait_until(lambda: packer.answers(order))
    assert receipt["timestamp"] <= answer["timestamp"] <= receipt["finished_at"]
    assert answer["destination"] == packer.topic
    assert "body" not in answer
    assert "body" not in receipt


@pytest.mark.parametrize("do", ["ignore", "abort"])
def test_a_handler_that_sends_nothing_has_only_received(packer, do):
    order = packer.order(do)
    packer.settle()
    assert [r["outcome"] for r in packer.receipts_for(order)] == ["received"]
    assert packer.answers(order) == []


def test_a_pools_thread_works_for_each_message_in_turn(packer):
    orders = [packer.order("in_pool"), packer.order("in_pool")]
    wait_until(lambda: packer.answers(orders[1]))
    assert [len(packer.answers(order)) for order in orders] == [1, 1]


def test_a_long_lived_worker_is_not_credited_to_the_message_that_started_it(packer):
    out = f"/queue/{packer.name}.worker"
    first = packer.order("in_worker", to=out)
    packer.order("in_worker", to=out)
    wait_until(lambda: sum(r["destination"] == out for r in packer.of("message_sent")) == 2)
    assert packer.answers(first) == []


def test_a_logged_error_and_an_exception_in_a_thread_are_failures(packer):
    logged = packer.receipt(packer.order("swallow"), "failed")
    assert logged["error"] == "API request FAILED: HTTP Error 503: Service Unavailable"
    assert packer.receipt(packer.order("explode_in_thread"), "failed")["error"].startswith(
        "ValueError: no box"
    )


def test_its_own_messages_and_other_namespaces_are_no_receipts_on_a_topic(packer):
    order = packer.order("reply")
    foreign = packer.order("reply", namespace="other")
    [answer] = wait_until(lambda: packer.answers(order))
    packer.settle()
    hashes = {r["consumed_sha256"] for r in packer.of("message_consumed")}
    assert hashes.isdisjoint({sha256(foreign), answer["sent_sha256"]})


def test_queue_traffic_is_recorded_with_its_body_even_for_another_namespace(packer):
    order = packer.order("reply", packer.queue, to=f"/queue/{packer.name}.out", padding="x" * 900_000)
    foreign = packer.order("reply", packer.queue, namespace="other")
    assert packer.receipt(order, "handled")["body"] == order
    assert packer.receipt(foreign, "received")["destination"] == packer.queue
    assert json.loads(packer.answers(order)[0]["body"])["n"] == json.loads(order)["n"]


def test_a_body_is_hashed_as_it_travelled_and_not_as_it_was_decoded(packer):
    body = b'{"text":\r\n\r\n"caf\xe9"}'
    packer.publish(body)
    assert packer.receipt(body, "received")["consumed_sha256"] != sha256(body.decode(errors="replace"))


def test_the_agents_children_are_not_recorded(packer):
    order = packer.order("start_child")
    packer.receipt(order, "handled")
    assert ready(packer.wrapper) != packer.pid
    assert packer.records.of("agent_started", f"{packer.name}-child") == []
    assert len(packer.of("agent_started")) == 1


def test_a_burst_is_recorded_whole_while_the_watcher_is_held_up(packer):
    watcher = psutil.Process(packer.pid).parent()
    bodies = [json.dumps({"burst": number, "padding": "x" * 2000}) for number in range(1000)]
    watcher.suspend()
    try:
        asyncio.run(packer.broker.publish(packer.topic, bodies))
        packer.order("start_child")
        ready(packer.wrapper)
    finally:
        watcher.resume()
    packer.settle()
    assert {r["consumed_sha256"] for r in packer.of("message_consumed")} >= set(map(sha256, bodies))


def test_a_dropped_connection_and_its_return_are_reported_but_not_a_clean_disconnect(
    processes, artemis, records
):
    packer = Packer(processes, artemis, records)

    def states():
        return [r["connected"] for r in packer.of("agent_heartbeat")]

    assert packer.receipt(packer.order("explode"), "failed")["error"].startswith("ValueError: no box")
    wait_until(lambda: False in states())
    packer.wrapper.send_signal(signal.SIGUSR1)
    ready(packer.wrapper)
    wait_until(lambda: states()[-1])
    returned = len(states())
    packer.wrapper.send_signal(signal.SIGQUIT)
    assert (packer.wrapper.wait(), packer.ending()) == (0, (0, None))
    assert all(states()[returned:])


@pytest.mark.parametrize(
    ("target", "number"),
    [
        ("agent", signal.SIGKILL),
        ("wrapper", signal.SIGKILL),
        ("group", signal.SIGKILL),
        ("wrapper", signal.SIGTERM),
    ],
)
def test_death_by_a_signal_is_exact_and_keeps_the_last_receipt(processes, artemis, records, target, number):
    packer = Packer(processes, artemis, records)
    order = packer.order("hang")
    assert packer.wrapper.stdout.readline() == "hanging\n"
    os.kill(
        {"agent": packer.pid, "wrapper": packer.wrapper.pid, "group": -packer.wrapper.pid}[target], number
    )
    assert (packer.wrapper.wait(), packer.ending()) == (-number, (None, number.name))
    [receipt] = packer.receipts_for(order)
    assert (receipt["outcome"], receipt.get("finished_at")) == ("received", None)
    assert not psutil.pid_exists(packer.pid)


def test_an_agent_in_another_environment_is_recorded_over_its_own_tls(processes, artemis, records, tmp_path):
    venv.create(tmp_path, symlinks=True)
    python = tmp_path / "bin" / "python"
    [packages] = tmp_path.glob("lib/*/site-packages")
    for package in ("stomp", "websocket"):
        shutil.copytree(Path(stomp.__file__).parent.with_name(package), packages / package)
    assert subprocess.run([python, "-c", "import episoded"], capture_output=True).returncode == 1

    tls = {"port": artemis.tls_port, "ca_file": str(artemis.ca_file)}
    packer = Packer(processes, artemis, records, python=python, **tls)
    order = packer.order("reply")
    assert packer.receipt(order, "handled")["namespace"] == packer.namespace


def test_options_name_an_agent_and_a_crash_before_connecting_is_reported(processes, artemis, records):
    name = unique("early")
    flags = ["--name", name, "--namespace", "shop", "--to", f"stomp://admin:admin@127.0.0.1:{artemis.port}"]
    assert processes.wrapped(sys.executable, "-c", "exit(4)", flags=flags).wait() == 4
    [exited] = wait_until(lambda: records.of("agent_exited", name))
    assert (exited["exit_code"], exited["namespace"]) == (4, "shop")


def test_a_send_that_fails_is_reported_as_failed(artemis, records):
    with Processes() as processes:
        packer = Packer(processes, artemis, records)
        order = packer.order("reply_too_late")
        [sent] = wait_until(lambda: packer.answers(order))
    assert (sent["outcome"], sent["error"]) == ("failed", "NotConnectedException")
