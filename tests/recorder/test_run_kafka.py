"""What `episoded run` reports of unmodified aiokafka and confluent-kafka agents, on a real Kafka."""

import asyncio
import json
import subprocess
import sys
from collections import namedtuple

import pytest
from aiokafka import AIOKafkaConsumer

from tests.recorder.support import AGENTS, Processes, Sink, sha256
from tests.support.brokers import unique

ORDERS = {
    do: json.dumps({"do": do}, indent=1) for do in ("send", "look", "log", "overfill", "raise", "never")
}
PARCEL = '{"parcel": "x"}'
WAYS = ["aiokafka_loop", "aiokafka_batches", "confluent_batches", "confluent_in_a_thread"]
Run = namedtuple("Run", "orders parcels printed records")


def logins(kafka):
    """Records go to the agent's own broker, so each way also tries another login."""
    ca, cert = str(kafka.ca_file), str(kafka.client_cert_file)
    return {
        "aiokafka_loop": {
            "client": {
                "bootstrap_servers": kafka.tls_bootstrap,
                "security_protocol": "SSL",
                "client_id": "pack-1",
            },
            "tls": {"cafile": ca, "certfile": cert, "keyfile": str(kafka.client_key_file)},
        },
        "aiokafka_batches": {"client": {"bootstrap_servers": kafka.bootstrap}},
        "confluent_batches": {
            "client": {
                "bootstrap.servers": kafka.sasl_tls_bootstrap,
                "security.protocol": "sasl_ssl",
                "sasl.mechanisms": "SCRAM-SHA-512",
                "sasl.username": kafka.user,
                "sasl.password": kafka.password,
                "ssl.ca.location": ca,
            }
        },
        "confluent_in_a_thread": {"client": {"bootstrap.servers": kafka.bootstrap}},
    }


async def play(kafka, processes):
    started, sink = {}, Sink()
    await kafka.create_topic("episoded.records")
    for way, login in logins(kafka).items():
        topics = {"orders": unique("orders"), "parcels": unique("parcels")}
        for topic in topics.values():
            await kafka.create_topic(topic)
        await kafka.publish(topics["orders"], ORDERS.values())
        command = sys.executable, AGENTS / "polling_agent.py", json.dumps({"way": way} | topics | login)
        started[way] = (
            topics,
            processes.wrapped(*command, flags=["--namespace", way], stderr=subprocess.STDOUT),
        )
    runs = {
        way: Run(**topics, printed=each.communicate()[0], records=Sink())
        for way, (topics, each) in started.items()
    }
    for run in runs.values():
        assert "ValueError: no box" in run.printed, run.printed
    reading = {"bootstrap_servers": kafka.bootstrap, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer("episoded.records", **reading) as reader, asyncio.timeout(60):
        while len(sink.of("agent_exited")) < len(WAYS):
            sink([(await reader.getone()).value])
    await kafka.delete_topic("episoded.records")
    for record in sink.records:
        runs[record["namespace"]].records.records.append(record)
    return runs


@pytest.fixture(scope="module")
def runs(kafka):
    with Processes() as processes:
        return asyncio.run(play(kafka, processes))


@pytest.mark.parametrize("way", WAYS)
def test_each_message_has_its_outcome_under_the_hash_of_its_bytes(runs, way):
    receipts = {each["consumed_sha256"]: each for each in runs[way].records.receipts()}
    assert "finished_at" not in receipts.pop(sha256(ORDERS["never"]), {})
    assert all("finished_at" in each for each in receipts.values())
    assert {digest: (each["outcome"], each.get("error")) for digest, each in receipts.items()} == {
        sha256(ORDERS["send"]): ("handled", None),
        sha256(ORDERS["look"]): ("received", None),
        sha256(ORDERS["log"]): ("failed", "no tape"),
        sha256(ORDERS["overfill"]): ("received", None),
        sha256(ORDERS["raise"]): ("failed", "ValueError: no box"),
    }


@pytest.mark.parametrize("way", WAYS)
def test_a_send_names_its_cause_and_one_that_is_refused_or_aborted_is_not_sent(runs, way):
    sent, *refused = runs[way].records.of("message_sent")
    assert (sent["destination"], sent["sent_sha256"]) == (runs[way].parcels, sha256(PARCEL))
    assert sent["caused_by_sha256"] == sha256(ORDERS["send"])
    assert [each["outcome"] for each in refused] == ([] if way == "aiokafka_batches" else ["failed"])


@pytest.mark.parametrize("way", WAYS)
def test_the_agent_is_named_by_its_client_id_or_else_has_its_group_as_its_kind(runs, way):
    run = runs[way]
    [started], [exited] = run.records.of("agent_started"), run.records.of("agent_exited")
    if way == "aiokafka_loop":
        assert (started["sender"], started.get("kind")) == ("pack-1", None)
    else:
        assert (started["sender"].partition("-")[0], started["kind"]) == ("polling_agent", run.orders)
    assert (started["subscriptions"], exited["exit_code"]) == ([run.orders], 1)
    assert ("report None" in run.printed) == way.startswith("confluent")
