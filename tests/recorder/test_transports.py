import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiokafka import AIOKafkaConsumer

from episoded.recorder import HttpTransport, Recorder, StompTransport
from tests.recorder.support import sha256, stomp_records, wait_until
from tests.support.brokers import unique


@pytest.fixture
def server():
    """Answers with each of its `statuses` in turn, and then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.server.requests.append((self.path, self.headers["Authorization"], body))
            self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.statuses = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_http_posts_lines_under_a_prefix_with_the_token_and_retries_until_they_are_committed(server):
    server.statuses = [503, 401]
    transport = HttpTransport(f"http://127.0.0.1:{server.server_port}/episoded/", token="s3cret")
    with Recorder("packer", namespace=None, transport=transport) as recorder:
        recorder.sent("/queue/out", "two\nlines")
    assert server.requests[0] == server.requests[1] == server.requests[2]
    assert {request[:2] for request in server.requests} == {("/episoded/api/events", "Bearer s3cret")}
    lines = b"".join(body for *_, body in server.requests[2:]).splitlines()
    assert [json.loads(line)["msg_type"] for line in lines] == [
        "agent_started",
        "message_sent",
        "agent_exited",
    ]


def test_threads_share_one_http_transport(server):
    transport = HttpTransport(f"http://127.0.0.1:{server.server_port}")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(transport, ([b"%d" % number] for number in range(40))))
    assert sorted(int(body) for *_, body in server.requests) == list(range(40))


def test_stomp_names_a_refused_login(artemis):
    with pytest.raises(ConnectionError, match="the broker answered: ERROR"):
        StompTransport(artemis.host, artemis.port, login="admin", passcode="wrong")([b"{}"])


def test_stomp_keeps_records_while_the_broker_is_frozen(artemis):
    name = unique("packer")
    transport = StompTransport(artemis.host, artemis.port, timeout=0.2)
    with stomp_records(artemis) as records, Recorder(name, namespace=None, transport=transport) as recorder:
        assert recorder.flush(30)
        with artemis.frozen():
            recorder.sent("/topic/shop", "meanwhile")
            assert not recorder.flush(0.4)
        assert recorder.flush(30)
        assert wait_until(lambda: records.of("message_sent", name))[0]["sent_sha256"] == sha256("meanwhile")


async def test_kafka_keeps_the_order_and_reports_a_record_that_is_too_large(kafka):
    topic = unique("records")
    await kafka.create_topic(topic, partitions=3)
    url = f"kafka://{kafka.bootstrap}/{topic}"
    async with Recorder("packer", namespace=None, transport=url, exit_timeout=30) as recorder:
        for body in ("first", '"' * 600_000, "last"):
            recorder.sent("orders", body, queue=True)

    records = []
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=kafka.bootstrap, auto_offset_reset="earliest"
    ) as reader:
        while len(records) < 5:
            records.append(json.loads((await reader.getone()).value))
    told = [r.get("body") or r.get("dropped_records") or r["msg_type"] for r in records]
    assert told == ["agent_started", "first", 1, "last", "agent_exited"]
