import asyncio
import hashlib
import json
import threading
from datetime import datetime
from types import SimpleNamespace

import pytest

from episoded.recorder import Recorder, Refused, transport_for
from tests.recorder.support import Sink, sha256, wait_until

BODY = b'{"msg_type": "order", "n": 1}'


@pytest.fixture
def sink():
    return Sink()


def recorder_on(transport, **options):
    return Recorder("packer-1", namespace="shop", transport=transport, **options)


def test_a_session_is_reported_in_order_and_every_record_names_its_agent(sink):
    with recorder_on(sink, kind="packer", subscriptions=["/topic/shop"]) as recorder:
        with recorder.consume(BODY):
            recorder.sent("/topic/shop", "reply")
        recorder.task_submitted(7, run_id=12, site="north")

    started, *_, task, exited = sink.records
    assert (started["kind"], started["subscriptions"]) == ("packer", ["/topic/shop"])
    assert (task["task_id"], task["run_id"], task["site"]) == ("7", "12", "north")
    assert (exited["msg_type"], exited["exit_code"]) == ("agent_exited", 0)
    [receipt], [sent] = sink.receipts(), sink.of("message_sent")
    assert (receipt["outcome"], receipt["consumed_sha256"]) == ("handled", hashlib.sha256(BODY).hexdigest())
    assert (sent["sent_sha256"], sent["caused_by_sha256"]) == (sha256("reply"), sha256(BODY))
    assert "body" not in sent
    for record in sink.records:
        assert (record["sender"], record["namespace"]) == ("packer-1", "shop")
        assert datetime.fromisoformat(record["timestamp"]).utcoffset() is not None


def test_a_slow_handler_is_reported_as_received_and_then_updated(sink):
    with recorder_on(sink) as recorder, recorder.consume(BODY):
        assert recorder.flush()
    first, second = sink.of("message_consumed")
    assert (first["outcome"], second["outcome"]) == ("received", "handled")
    assert (first["receipt_id"], first["timestamp"]) == (second["receipt_id"], second["timestamp"])
    assert "finished_at" not in first
    assert second["finished_at"] > second["timestamp"]


def test_an_exception_fails_the_receipt_and_the_agent_and_still_reaches_the_caller(sink):
    with pytest.raises(KeyError), recorder_on(sink) as recorder, recorder.consume(BODY):
        raise KeyError("size")
    assert [(r["outcome"], r["error"]) for r in sink.receipts()] == [("failed", "KeyError: 'size'")]
    assert (sink.records[-1]["exit_code"], sink.records[-1]["reason"]) == (1, "KeyError: 'size'")


def test_a_handler_chooses_its_outcome_but_cannot_undo_a_failure(sink):
    with recorder_on(sink) as recorder:
        with recorder.consume(BODY) as receipt:
            receipt.ignored()
        with recorder.consume(BODY) as receipt:
            receipt.failed("no such file \udcff")
            recorder.sent("/topic/shop", "sorry")
    assert [r["outcome"] for r in sink.receipts()] == ["received", "failed"]
    assert sink.receipts()[1]["error"] == "no such file \\udcff"


@pytest.mark.parametrize(
    "message",
    [
        BODY.decode(),
        bytearray(BODY),
        json.loads(BODY),
        SimpleNamespace(body=BODY),
        SimpleNamespace(value=BODY),
    ],
)
def test_every_form_of_a_message_has_the_same_hash(sink, message):
    with recorder_on(sink) as recorder, recorder.consume(message):
        pass
    assert sink.receipts()[0]["consumed_sha256"] == sha256(BODY)


def test_a_parsed_message_is_named_by_its_own_id(sink):
    with recorder_on(sink) as recorder, recorder.consume({"message_id": "m-1"}):
        recorder.sent("/topic/shop", "reply")
    assert sink.receipts()[0]["consumed_id"] == sink.of("message_sent")[0]["caused_by_id"] == "m-1"


def test_queue_traffic_carries_its_body(sink):
    with recorder_on(sink) as recorder, recorder.consume(BODY, destination="/queue/in"):
        recorder.sent("/queue/out", "größe")
    assert (sink.receipts()[0]["destination"], sink.receipts()[0]["body"]) == ("/queue/in", BODY.decode())
    assert sink.of("message_sent")[0]["body"] == "größe"


def test_something_that_is_no_message_is_counted_as_dropped_and_does_not_raise(sink):
    with recorder_on(sink) as recorder, recorder.consume(object()):
        recorder.sent("/topic/shop", {"unserialisable": object()})
    assert sink.receipts() == sink.of("message_sent") == []
    assert sink.of("agent_heartbeat")[-1]["dropped_records"] == 2


async def test_concurrent_tasks_keep_their_own_causes_and_an_async_transport_runs_on_their_loop(sink):
    loops = set()
    both_inside = asyncio.Barrier(2)

    async def transport(batch):
        loops.add(asyncio.get_running_loop())
        sink(batch)

    async def handle(recorder, body):
        async with recorder.consume(body):
            await both_inside.wait()
            recorder.sent("/topic/shop", f"re {body}")

    async with recorder_on(transport) as recorder:
        await asyncio.gather(handle(recorder, "a"), handle(recorder, "b"))
    causes = {r["sent_sha256"]: r["caused_by_sha256"] for r in sink.of("message_sent")}
    assert causes == {sha256("re a"): sha256("a"), sha256("re b"): sha256("b")}
    assert loops == {asyncio.get_running_loop()}


@pytest.mark.parametrize("bound", [{"max_records": 20}, {"max_bytes": 8000}])
def test_an_outage_drops_what_does_not_fit_and_says_so_ahead_of_the_backlog(sink, bound):
    with recorder_on(sink, **bound) as recorder:
        assert recorder.flush()
        sink.down = True
        recorder.sent("/topic/shop", "first")
        wait_until(lambda: sink.refusals)
        for number in range(99):
            recorder.sent("/topic/shop", str(number))
        refusals = sink.refusals
        wait_until(lambda: sink.refusals > refusals)
        sink.down = False
    assert (sink.records[1]["msg_type"], sink.records[1]["dropped_records"]) == ("agent_heartbeat", 79)
    assert len(sink.of("message_sent")) == 21
    assert sink.records[-1]["msg_type"] == "agent_exited"


def test_a_hung_transport_holds_up_neither_the_agent_nor_its_exit():
    release = threading.Event()
    recorder = recorder_on(lambda batch: release.wait(), max_records=10, exit_timeout=0.05)
    for _ in range(2000):
        with recorder.consume(BODY):
            pass
    assert recorder.dropped_records > 0
    assert recorder.exit() is False
    release.set()


def test_a_record_that_is_permanently_refused_does_not_take_its_batch_with_it(sink):
    def transport(batch):
        if any(len(record) > 1000 for record in batch):
            raise Refused("too large")
        sink(batch)

    with recorder_on(transport) as recorder:
        for body in ("a", "x" * 2000, "b"):
            recorder.sent("/queue/out", body)
    assert [r["body"] for r in sink.of("message_sent")] == ["a", "b"]
    assert sink.of("agent_heartbeat")[-1]["dropped_records"] == 1


def test_heartbeats_are_automatic_and_carry_the_state_of_the_connection(sink):
    with recorder_on(sink, heartbeat_seconds=0.02) as recorder:
        wait_until(lambda: len(sink.of("agent_heartbeat")) >= 2)
        recorder.heartbeat(connected=False)
        wait_until(lambda: sum(not r["connected"] for r in sink.of("agent_heartbeat")) >= 2)
    assert sink.records[0]["heartbeat_seconds"] == 0.02
    assert sink.of("agent_heartbeat")[0]["connected"] is True


def test_heartbeats_carry_subscriptions_that_were_made_after_the_start(sink):
    with recorder_on(sink, subscriptions=["a"]) as recorder:
        recorder.subscribed("b", "a")
        assert recorder.flush()
        recorder.heartbeat()
    assert [r["subscriptions"] for r in sink.of("agent_heartbeat")] == [["a", "b"]] * 2


@pytest.mark.parametrize("url", ["amqp://user:secret@127.0.0.1", "127.0.0.1:61613", "http://", ""])
def test_an_unknown_address_is_refused_with_the_known_forms_and_without_its_password(url):
    with pytest.raises(ValueError, match="stomp://HOST:PORT") as refusal:
        transport_for(url)
    assert "secret" not in str(refusal.value)


def test_a_send_that_failed_says_so_and_does_not_count_as_handling(sink):
    with recorder_on(sink) as recorder, recorder.consume(BODY, outcome="received"):
        recorder.sent("/topic/shop", "reply", error=ConnectionError("the broker is away"))
    [receipt], [sent] = sink.receipts(), sink.of("message_sent")
    assert (sent["outcome"], sent["error"]) == ("failed", "ConnectionError: the broker is away")
    assert receipt["outcome"] == "received"
