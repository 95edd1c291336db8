"""`episoded resend` on real brokers: a consumer is away, comes back, and is sent what it missed."""

import asyncio
import json
import signal
import subprocess
from contextlib import asynccontextmanager
from functools import partial

import pytest
import stomp
from aiokafka import AIOKafkaConsumer, TopicPartition

from tests.support.brokers import unique
from tests.support.daemon import PROGRAM, episoded
from tests.support.story import rows
from tests.support.waiting import until

PROFILE = """
[fields]
msg_type = "type"
execution_id = "order"

[episodes]
starts = ["placed"]
ends = { billed = "completed" }

[[expect]]
message = "placed"
consumer = "billing"
within = "3s"
required = true
followed_by = { message = "billed", match = { order = "order" } }
"""
ORDERS = ["o0", "o1", "o2"]


def placed(order):
    return f'{{ "type":"placed", "order":"{order}", "sender":"shop", "for":"Zoë" }}'.encode()


def billed(body):
    return json.dumps({"type": "billed", "order": json.loads(body)["order"], "sender": "billing"}).encode()


class OnKafka:
    HEADERS = (("twice", b"\xff\0"), ("twice", None), ("trace", b"7"))

    def __init__(self, broker):
        self.broker, self.topic, self.taken = broker, unique("orders"), []
        self.env = {
            "EPISODED_KAFKA__BOOTSTRAP_SERVERS": broker.bootstrap,
            "EPISODED_KAFKA__TOPICS": self.topic,
        }
        self.env["EPISODED_KAFKA__GROUP"] = unique("episoded")

    async def prepare(self):
        await self.broker.create_topic(self.topic, partitions=2)

    async def refusing_destination(self):
        await self.broker.create_topic(name := unique("tiny"), **{"max.message.bytes": "70"})
        return name

    async def place(self, body):
        await self.broker.publish(self.topic, [body], key=b"\xfe", partition=1, headers=list(self.HEADERS))

    @asynccontextmanager
    async def billing(self):
        """It starts at the end of the topic, and so never sees what came while it was away."""

        async def answer():
            async for record in consumer:
                if b"placed" in record.value:
                    assert (record.key, tuple(record.headers)) == (b"\xfe", self.HEADERS)
                    self.taken.append(record.value)
                    await producer.send_and_wait(self.topic, billed(record.value), partition=0)

        async with (
            AIOKafkaConsumer(bootstrap_servers=self.broker.bootstrap) as consumer,
            self.broker.producer() as producer,
        ):
            consumer.assign([partition := TopicPartition(self.topic, 1)])
            await consumer.position(partition)
            answering = asyncio.create_task(answer())
            yield
            assert answering.cancel(), answering.exception()


class OnStomp(stomp.ConnectionListener):
    def __init__(self, broker):
        self.broker, self.topic, self.taken, self.subscribed = broker, f"/topic/{unique('orders')}", [], False
        self.env = broker.environment | {"EPISODED_STOMP__DESTINATIONS": self.topic}
        self.env["EPISODED_STOMP__CLIENT_ID"] = unique("episoded")

    async def prepare(self):
        pass

    async def refusing_destination(self):
        return None

    async def place(self, body):
        await self.broker.publish(self.topic, [body], {"trace": "a\\cb", "persistent": "true"})

    @asynccontextmanager
    async def billing(self):
        self.connection = stomp.Connection11([(self.broker.host, self.broker.port)], auto_decode=False)
        self.connection.set_listener("", self)
        self.connection.connect(self.broker.user, self.broker.password, wait=True)
        self.connection.subscribe(self.topic, id="1", receipt="subscribed")
        await until(lambda: self.subscribed)
        yield
        self.connection.disconnect()

    def on_receipt(self, frame):
        self.subscribed = True

    def on_message(self, frame):
        if b"placed" in frame.body and (frame.headers["trace"], frame.headers["persistent"]) == (
            "a:b",
            "true",
        ):
            self.taken.append(frame.body)
            self.connection.send(self.topic, billed(frame.body))


class Site:
    def __init__(self, bus, pool, url, env):
        self.bus, self.rows = bus, partial(rows, pool)
        self.url, self.env = url, env | {"EPISODED_RESEND__ENABLED": "true"}

    async def lose_orders(self):
        for order in ORDERS:
            await self.bus.place(placed(order))
        ((incident,),) = await until(
            lambda: self.rows("select incident_id from incidents where message_count = 3")
        )
        return incident

    async def resend(self, *arguments):
        run = partial(
            episoded, "resend", *arguments, "--format", "json", url=self.url, env=self.env, check=False
        )
        done = await asyncio.to_thread(run)
        return done, [next(iter(row.values())) for row in json.loads(done.stdout or "[]")]


@pytest.fixture
async def site(request, pool, database_url, serve, tmp_path):
    bus = (OnKafka if request.param == "kafka" else OnStomp)(request.getfixturevalue(request.param))
    await bus.prepare()
    (tmp_path / "shop.toml").write_text(PROFILE)
    env = bus.env | {"EPISODED_PROFILE": str(tmp_path / "shop.toml")}
    serve(database_url, env=env)
    return Site(bus, pool, database_url, env)


@pytest.fixture(autouse=True)
def _broker(request):
    """A broker is started outside the test's event loop."""
    request.getfixturevalue(request.node.callspec.params["site"])


@pytest.mark.parametrize(
    "site", ["kafka", "artemis", pytest.param("classic", marks=pytest.mark.slow)], indirect=True
)
async def test_lost_messages_are_sent_as_they_were_and_their_episodes_end_intact(site):
    incident = await site.lose_orders()
    async with site.bus.billing():
        if refusing := await site.bus.refusing_destination():
            done, outcomes = await site.resend(incident, "--to", refusing, "--yes")
            assert (done.returncode, outcomes) == (1, ["not sent"] * 3), done.stderr
            assert "kafka refused" in done.stderr
        done, outcomes = await site.resend(incident, "--yes", "--who", "ann", "--why", "billing is back")
        assert (done.returncode, outcomes) == (0, ["sent"] * 3), done.stderr
        await until(lambda: site.rows("select from incidents where resolution = 'done'"))
    assert site.bus.taken == list(map(placed, ORDERS))
    assert await site.rows("select episode_id, integrity from episodes order by 1") == [
        (o, "intact") for o in ORDERS
    ]
    assert await site.rows("select kind, resolution from alerts") == [("unconsumed", "done")] * 3
    assert (
        await site.rows("select resent_by, reason from resends where outcome = 'sent'")
        == [("ann", "billing is back")] * 3
    )


@pytest.mark.slow
@pytest.mark.parametrize("site", ["artemis"], indirect=True)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
async def test_an_interrupted_resend_goes_on_with_the_rest(site, number):
    incident = await site.lose_orders()
    async with site.bus.billing():
        done, actions = await site.resend(incident)
        assert (actions, site.bus.taken) == (["send"] * 3, []), done.stderr
        env = site.env | {"EPISODED_DATABASE_URL": site.url, "EPISODED_RESEND__RATE": "0.01"}
        with subprocess.Popen(
            [*PROGRAM, "resend", incident, "--yes"], env=env, stdout=subprocess.PIPE
        ) as first:
            await until(lambda: site.rows("select from resends where outcome = 'sent'"))
            done, _ = await site.resend(incident, "--yes")
            assert (done.returncode, "another resend is under way" in done.stderr) == (2, True)
            first.send_signal(number)
            assert first.stdout.read().count(b"not sent") == (2 if number == signal.SIGINT else 0)
        done, outcomes = await site.resend(incident, "--yes")
        assert outcomes == ["sent", "sent", "skipped"], done.stderr
        await until(lambda: site.rows("select from incidents where resolution = 'done'"))
    assert site.bus.taken == list(map(placed, ORDERS))
