"""What recording costs an agent, per message: one delivery and one send in answer.

Each way of recording is set against the same handler without it. The messages are synthetic and the bus is
left out, so that the difference is the recorder's alone.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

MESSAGES = 500
ROUNDS = 40
LIMIT_MICROSECONDS = 100
BODY = json.dumps({"msg_type": "order", "namespace": "shop", "sender": "till", "note": "x" * 330}).encode()
REPLY = BODY.replace(b"order", b"reply")


def timed(handle):
    """For each line of input, a round: prints this thread's CPU and the elapsed time, in µs a message."""
    for _ in sys.stdin:
        cpu, elapsed = time.thread_time(), time.perf_counter()
        handle(MESSAGES)
        spent = (time.thread_time() - cpu, time.perf_counter() - elapsed)
        # Lets this round's records leave before the other agent's turn.
        time.sleep(0.05)
        print(json.dumps([seconds * 1e6 / MESSAGES for seconds in spent]), flush=True)


def api_agent(recorder):
    def handle(count):
        for _ in range(count):
            if recorder is None:
                json.loads(BODY)
            else:
                with recorder.consume(BODY):
                    json.loads(BODY)
                    recorder.sent("/topic/shop", REPLY)

    timed(handle)


def faststream_agent(recorder):
    from aiokafka import ConsumerRecord
    from faststream.kafka import KafkaBroker

    from episoded.recorder.faststream import record

    async def send(**_):
        return asyncio.sleep(0)

    async def nothing():
        pass

    broker = KafkaBroker("127.0.0.1", logger=None)
    if recorder is not None:
        record(broker, recorder)
    subscriber = broker.subscriber("shop")

    @subscriber
    async def pack(order: dict):
        await broker.publish(order, "shop")

    message = ConsumerRecord("shop", 0, 0, 0, 0, None, BODY, None, 0, len(BODY), ())

    async def handle(count):
        for _ in range(count):
            await subscriber.process_message(message)

    with asyncio.Runner() as runner:
        producer = SimpleNamespace(start=nothing, send=send)
        runner.run(broker.config.producer.connect(producer, broker.config.fd_config._serializer))
        broker._setup_logger()
        subscriber._build_fastdepends_model()
        timed(lambda count: runner.run(handle(count)))


def stomp_agent():
    import stomp
    from stomp.utils import parse_frame

    connection = stomp.Connection([("127.0.0.1", 1)])
    transport = connection.transport
    transport.send = lambda frame: None
    transport.current_host_and_port = ("127.0.0.1", 1)

    def on_message(frame):
        json.loads(frame.body)
        connection.send("/topic/shop", REPLY)

    def deliver(raw):
        transport.process_frame(parse_frame(raw), raw)

    connection.set_listener("", SimpleNamespace(on_message=on_message, namespace="shop"))
    deliver(b"CONNECTED\nversion:1.1\n\n")
    frame = b"MESSAGE\ndestination:/topic/shop\nsubscription:1\nmessage-id:1\n\n" + BODY
    timed(lambda count: [deliver(frame) for _ in range(count)])


class Counter(BaseHTTPRequestHandler):
    """Stands in for the daemon."""

    def do_POST(self):
        self.server.sends += self.rfile.read(int(self.headers["Content-Length"])).count(b'"message_sent"')
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def start(way, url=None):
    command = [sys.executable, "-m", "benchmarks.recorder", way]
    if url and way == "stomp":
        command = [sys.executable, "-m", "episoded.daemon", "run", "--to", url, "--", *command]
    elif url:
        command.append(url)
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def one_round(agent):
    print(file=agent.stdin, flush=True)
    return json.loads(agent.stdout.readline())


def measure(way, url):
    """The medians of (bare CPU, added CPU, added elapsed time). Taking turns cancels the machine's drift."""
    with start(way) as bare, start(way, url) as recorded:
        pairs = [(one_round(bare), one_round(recorded)) for _ in range(ROUNDS)]
        bare.communicate()
        recorded.communicate()
    rounds = [(before[0], after[0] - before[0], after[1] - before[1]) for before, after in pairs]
    return map(statistics.median, zip(*rounds, strict=True))


def be_agent(way, url=None):
    if way == "stomp":
        return stomp_agent()
    from episoded.recorder import Recorder

    recorder = Recorder("packer", namespace="shop", transport=url) if url else None
    return {"api": api_agent, "faststream": faststream_agent}[way](recorder)


def main():
    print(f"Microseconds a message, the median of {ROUNDS} rounds of {MESSAGES}; bodies of {len(BODY)} bytes")
    print(f"{'':14}{'bare':>8}{'added CPU':>11}{'of limit':>10}{'added elapsed':>15}{'recorded':>10}")
    with HTTPServer(("127.0.0.1", 0), Counter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for way, label in [("api", "recorder API"), ("faststream", "FastStream"), ("stomp", "episoded run")]:
            server.sends = 0
            bare, cpu, elapsed = measure(way, f"http://127.0.0.1:{server.server_port}")
            print(
                f"{label:14}{bare:8.1f}{cpu:11.1f}{cpu / LIMIT_MICROSECONDS:10.2f}{elapsed:15.1f}"
                f"{server.sends / (ROUNDS * MESSAGES):10.0%}"
            )


if __name__ == "__main__":
    be_agent(*sys.argv[1:]) if sys.argv[1:] else main()
