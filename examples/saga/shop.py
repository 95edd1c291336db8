"""A shop's services, as a saga on Kafka. They know nothing of episoded, and one has a bug."""

import asyncio
import os

from faststream import FastStream
from faststream.kafka import KafkaBroker
from pydantic import BaseModel

EUROS_PER_UNIT = {"EUR": 1.0, "USD": 0.9}
CARD_LIMIT = 200
TOPICS = ["shop.placed", "shop.reserved", "shop.paid", "shop.declined", "shop.released", "shop.shipped"]

broker = KafkaBroker(os.environ.get("SAGA_KAFKA", "localhost:9092"))


class Order(BaseModel):
    order_id: str
    amount: float
    currency: str


def on(topic: str, group: str):
    return broker.subscriber(topic, group_id=group, auto_offset_reset="earliest", auto_commit_interval_ms=200)


@on("shop.placed", "shop-stock")
async def reserve(order: Order) -> None:
    await broker.publish(order, "shop.reserved")


@on("shop.reserved", "shop-payment")
async def charge(order: Order) -> None:
    # The bug: another currency raises KeyError. FastStream logs it and commits the offset, so the order is lost.
    euros = order.amount * EUROS_PER_UNIT[order.currency]
    topic = "shop.paid" if euros <= CARD_LIMIT else "shop.declined"
    await broker.publish({"order_id": order.order_id, "euros": euros}, topic)


@on("shop.declined", "shop-restock")
async def release(order_id: str, euros: float) -> None:
    await broker.publish({"order_id": order_id}, "shop.released")


@on("shop.paid", "shop-shipping")
async def ship(order_id: str, euros: float) -> None:
    await broker.publish({"order_id": order_id, "carrier": "post"}, "shop.shipped")


if __name__ == "__main__":
    asyncio.run(FastStream(broker).run())
