"""A synthetic shop on a real broker, with a daemon. Its billing agent is a process, which can be killed."""

import ast
import asyncio
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support.brokers import unique
from tests.support.daemon import episoded
from tests.support.story import rows
from tests.support.waiting import until

PROFILE = """
[fields]
msg_type = "type"
execution_id = "order"

[agents]
kinds = ['(.+)-agent-.*']

[episodes]
starts = ["placed"]
ends = { billed = "completed" }
drain = "1s"

[[expect]]
message = "placed"
consumer = "billing"
within = "3s"
required = true
followed_by = { message = "billed", match = { order = "order" } }
"""
ORDERS = ["o0", "o1", "o2"]


def placed(order):
    """No JSON library would write these bytes again."""
    return f'{{ "type":"placed", "order":"{order}", "sender":"shop", "for":"Zoë" }}'.encode()


class OnKafka:
    kind = "kafka"
    HEADERS = (("twice", b"\xff\0"), ("twice", None), ("trace", b"7"))
    as_taken = (b"\xfe", *HEADERS)

    def __init__(self, broker):
        self.broker, self.name, self.address = broker, unique("orders"), broker.bootstrap
        self.env = {
            "EPISODED_KAFKA__BOOTSTRAP_SERVERS": broker.bootstrap,
            "EPISODED_KAFKA__TOPICS": self.name,
            "EPISODED_KAFKA__GROUP": unique("episoded"),
        }

    async def prepare(self):
        await self.broker.create_topic(self.name, partitions=2)

    async def refusing_destination(self):
        await self.broker.create_topic(name := unique("tiny"), **{"max.message.bytes": "70"})
        return name

    async def place(self, *bodies):
        await self.broker.publish(self.name, bodies, key=b"\xfe", partition=1, headers=list(self.HEADERS))


class OnStomp:
    kind = "stomp"
    as_taken = ("a:b", "true")

    def __init__(self, broker):
        self.broker, self.name = broker, f"/topic/{unique('orders')}"
        self.address = f"{broker.host}:{broker.port}"
        self.env = broker.environment | {
            "EPISODED_STOMP__DESTINATIONS": self.name,
            "EPISODED_STOMP__CLIENT_ID": unique("episoded"),
        }

    async def prepare(self):
        pass

    async def refusing_destination(self):
        return None

    async def place(self, *bodies):
        await self.broker.publish(self.name, bodies, {"trace": "a\\cb", "persistent": "true"})


class _OnFastStream:
    """The exchange and the routing key, or the stream and its subject, have one name."""

    def __init__(self, broker):
        self.broker, self.name, self.address = broker, unique("orders"), f"{broker.host}:{broker.port}"
        settings = {"USER": broker.user, "PASSWORD": broker.password} | self.settings()
        self.env = {f"EPISODED_{self.kind.upper()}__{key}": str(value) for key, value in settings.items()}

    async def prepare(self):
        await self.broker.create(self.name)


class OnRabbitMQ(_OnFastStream):
    kind = "rabbitmq"
    HEADERS = (("none", None), ("path", ["a"]), ("raw", bytearray(b"\xff")), ("trace", "7"), ("tries", 2))
    as_taken = (dict(HEADERS), "order", "c7", 3, 1)

    def settings(self):
        own = {"EXCHANGES": self.name, "QUEUE": unique("episoded")}
        return own | {"HOST": self.broker.host, "PORT": self.broker.port}

    async def refusing_destination(self):
        return f"/queue/{unique('absent')}"

    async def place(self, *bodies):
        properties = {"type": "order", "correlation_id": "c7", "priority": 3, "delivery_mode": 1}
        await self.broker.publish(self.name, bodies, headers=dict(self.HEADERS), **properties)


class OnNats(_OnFastStream):
    kind = "nats"
    as_taken = ("7",)

    def settings(self):
        return {"SERVERS": self.address, "STREAMS": self.name}

    async def refusing_destination(self):
        return unique("absent")

    async def place(self, *bodies):
        for body in bodies:  # the stream would drop a copy with the same id
            await self.broker.publish(self.name, [body], {"trace": "7", "Nats-Msg-Id": unique("id")})


BUSES = {"kafka": OnKafka, "artemis": OnStomp, "classic": OnStomp, "rabbitmq": OnRabbitMQ, "nats": OnNats}


class Outage:
    def __init__(self, bus, pool, url, env, folder):
        self.bus, self.rows, self.url, self.env = bus, partial(rows, pool), url, env
        self.daemon = self.agent = None
        self._printed = folder / "taken"

    @property
    def taken(self):
        """The bodies and headers of what the agent took since it was last started."""
        return self._lines()[1:]

    def _lines(self):
        return [ast.literal_eval(line) for line in self._printed.read_text().split("\n")[:-1]]

    async def start_billing(self):
        script, bus = Path(__file__).with_name("billing_agent.py"), self.bus
        command = [sys.executable, "-P", script, bus.kind, *bus.address.split(":"), bus.name]
        with self._printed.open("w") as printed:
            self.agent = subprocess.Popen(command, stdout=printed)
        await until(self._lines)

    def kill_billing(self):
        if self.agent:
            self.agent.kill()
            self.agent.wait()

    async def lose_orders(self):
        """Billing answers one order, is killed, misses `ORDERS`, and is started again. Returns the incident."""
        await self.start_billing()
        await self.bus.place(placed("before"))
        await until(lambda: self.rows("select from episodes where status = 'completed'"))
        self.kill_billing()
        if self.bus.kind == "stomp":  # or the broker's word of it could arrive during the next order
            await until(lambda: self.rows("select from agents where kind = 'billing' and state = 'gone'"))
        for order in ORDERS:
            await self.bus.place(placed(order))
        query = "select incident_id from alerts where kind = 'unconsumed' group by 1 having count(*) = 3"
        ((incident,),) = await until(lambda: self.rows(query))
        await self.start_billing()
        return incident

    async def settle(self):
        await until(lambda: self.rows("select from episodes having bool_and(status = 'completed')"))

    async def resend(self, *arguments):
        """The finished command, and the first column of its rows."""
        run = partial(
            episoded, "resend", *arguments, "--format", "json", url=self.url, env=self.env, check=False
        )
        done = await asyncio.to_thread(run)
        return done, [next(iter(row.values())) for row in json.loads(done.stdout or "[]")]


@pytest.fixture
def outage_bus(request):
    """Parametrize this, indirectly, with the name of a broker's fixture."""
    return BUSES[request.param](request.getfixturevalue(request.param))


@pytest.fixture
async def outage(outage_bus, pool, database_url, serve, tmp_path):
    bus = outage_bus
    await bus.prepare()
    (tmp_path / "shop.toml").write_text(PROFILE)
    env = bus.env | {"EPISODED_PROFILE": str(tmp_path / "shop.toml"), "EPISODED_RESEND__ENABLED": "true"}
    outage = Outage(bus, pool, database_url, env, tmp_path)
    outage.daemon = serve(database_url, env=env)
    yield outage
    outage.kill_billing()
