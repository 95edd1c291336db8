"""Runs the shop with episoded beside it, and prints each episoded command as it runs it. See README.md."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import httpx
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError
from faststream.kafka import KafkaBroker

from examples.saga.shop import TOPICS, Order

T = TypeVar("T")
FOLDER = Path("saga-run")
ORDERS, IN_FRANCS = 40, 7
# Each order makes four messages, and the lost one two.
MESSAGES = 4 * ORDERS - 2
SETTINGS = """\
data_dir = "store"

[kafka]
bootstrap_servers = ["{kafka}"]
pattern = 'shop\\..*'
group = "episoded-saga"
"""
# A user's own variables may name a real store or broker, which this must not touch.
VARIABLES = {
    name: value for name, value in os.environ.items() if not name.startswith(("EPISODED_", "ACTIVEMQ_"))
}
EPISODED = [sys.executable, "-m", "episoded.daemon"]


def main() -> None:
    if FOLDER.exists():
        sys.exit(f"{FOLDER} is left from an earlier run; delete it to start again")
    with ExitStack() as running:
        kafka = VARIABLES["SAGA_KAFKA"] = os.environ.get("SAGA_KAFKA") or running.enter_context(own_kafka())
        asyncio.run(create_topics(kafka))
        FOLDER.mkdir()
        (FOLDER / "episoded.toml").write_text(SETTINGS.format(kafka=kafka))
        print("$ python shop.py &\n$ episoded serve &", flush=True)
        running.enter_context(in_background("shop.log", sys.executable, Path(__file__).with_name("shop.py")))
        daemon = running.enter_context(in_background("episoded.log", *EPISODED, "serve", "--port", "0"))
        lost = asyncio.run(place_orders(kafka))
        print(f"Placed {ORDERS} orders. {lost} is in Swiss francs.", flush=True)

        def wait_for(what: str, condition: Callable[[], T | None]) -> T:
            give_up = time.monotonic() + 120
            while not (result := condition()):
                if daemon.poll() is not None or time.monotonic() > give_up:
                    sys.exit(f"gave up waiting for {what}; see the logs in {FOLDER}")
                time.sleep(0.2)
            return result

        address = wait_for(
            "episoded", lambda: re.search(r"http://[\d.:]+", (FOLDER / "episoded.log").read_text())
        )

        def has(path: str) -> bool:
            answer = httpx.get(f"{address[0]}/api/{path}", timeout=60, trust_env=False)
            return answer.is_success and bool(answer.json())

        wait_for("the shop", lambda: has(f"messages?offset={MESSAGES - 1}"))
        episoded("learn", "-o", "learned.toml")
        episoded("rebuild", "--profile", "learned.toml")
        wait_for("the alert", lambda: has(f"alerts?episode_id={lost}"))
        print(f"An alert has opened. The store, the learned profile and the logs are in {FOLDER}.")


def episoded(*arguments: str) -> None:
    print("$ episoded", *arguments, flush=True)
    if subprocess.run([*EPISODED, *arguments], cwd=FOLDER, env=VARIABLES).returncode:
        sys.exit(1)


@contextmanager
def in_background(log: str, *command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        (FOLDER / log).open("w") as file,
        subprocess.Popen(command, cwd=FOLDER, env=VARIABLES, stdout=file, stderr=file) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def own_kafka() -> Iterator[str]:
    """The tests' broker, on loopback."""
    from tests.support.kafka_broker import Kafka

    if not (shutil.which("javac") and shutil.which("mvn")):
        sys.exit(
            "starting Kafka needs a JDK (17 or later) and Maven; or name a broker in SAGA_KAFKA, as host:port"
        )
    print("Starting Kafka. The first time, Maven downloads it.", flush=True)
    with TemporaryDirectory() as folder, Kafka(folder) as kafka:
        yield kafka.bootstrap


async def create_topics(kafka: str) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
    try:
        await admin.start()
        await admin.create_topics([NewTopic(topic, 1, 1) for topic in TOPICS])
    except (KafkaError, ValueError) as error:
        sys.exit(f"cannot use Kafka at {kafka}: {error}")
    finally:
        await admin.close()


async def place_orders(kafka: str) -> str:
    """Returns the id of the one that the shop will lose."""
    run = uuid.uuid4().hex[:4]
    orders = [
        Order(order_id=f"order-{run}-{n}", amount=19.5 + 90 * (n % 4), currency="EUR" if n % 3 else "USD")
        for n in range(ORDERS)
    ]
    orders[IN_FRANCS].currency = "CHF"
    async with KafkaBroker(kafka, logger=None) as broker:
        for order in orders:
            await broker.publish(order, "shop.placed")
    return orders[IN_FRANCS].order_id


if __name__ == "__main__":
    main()
