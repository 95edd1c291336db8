"""The obvious consumers: one message at a time, each an ORM object with its own commit."""

import asyncio
import json
import threading
from typing import Any

import stomp
from faststream.kafka import KafkaBroker
from sqlalchemy import BigInteger, create_engine
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from benchmarks._rig import Stopwatch
from tests.support.stomp_brokers import StompBroker


class Base(DeclarativeBase):
    pass


class Message(Base):
    __tablename__ = "baseline_messages"
    id: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    msg_type: Mapped[str]
    run_id: Mapped[str] = mapped_column(index=True)
    payload: Mapped[dict[str, Any]] = mapped_column(JSONB)


def _row(body: dict[str, Any]) -> Message:
    return Message(msg_type=body["msg_type"], run_id=body["run_id"], payload=body)


async def kafka_baseline(url: str, bootstrap: str, topic: str, count: int) -> float:
    """Timed from its first message. It commits offsets on a timer, which is FastStream's default and its quickest."""
    engine = create_async_engine(url.replace("postgresql:", "postgresql+asyncpg:"))
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    broker = KafkaBroker(bootstrap, logger=None)
    stored, watch = 0, Stopwatch()
    rate: asyncio.Future[float] = asyncio.Future()

    @broker.subscriber(topic, group_id="baseline", auto_offset_reset="earliest")
    async def store(body: dict[str, Any]) -> None:
        nonlocal stored, watch
        if stored == 0:
            watch = Stopwatch()
        async with AsyncSession(engine) as session, session.begin():
            session.add(_row(body))
        if (stored := stored + 1) == count:
            rate.set_result(watch.rate(count))

    await broker.start()
    await rate
    await broker.stop()
    await engine.dispose()
    return rate.result()


async def stomp_baseline(url: str, broker: StompBroker, bodies: list[str]) -> float:
    """Timed from its first message, once the broker holds them all."""
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    Base.metadata.create_all(engine)
    await broker.publish("/queue/baseline", bodies, {"destination-type": "ANYCAST"})
    connection = stomp.Connection11([(broker.host, broker.port)])
    done = threading.Event()

    class Listener(stomp.ConnectionListener):
        stored = 0

        def on_message(self, frame: Any) -> None:
            if self.stored == 0:
                self.watch = Stopwatch()
            with Session(engine) as session, session.begin():
                session.add(_row(json.loads(frame.body)))
            connection.ack(frame.headers["message-id"], "1")
            self.stored += 1
            if self.stored == len(bodies):
                self.rate = self.watch.rate(self.stored)
                done.set()

    connection.set_listener("", listener := Listener())
    connection.connect(broker.user, broker.password, wait=True)
    window = {"subscription-type": "ANYCAST", "consumer-window-size": str(2**20)}
    connection.subscribe("/queue/baseline", "1", ack="client-individual", headers=window)
    assert done.wait(300)
    connection.disconnect()
    engine.dispose()
    return listener.rate
