import asyncio
import random

import pytest

from tests.support.brokers import unique
from tests.support.sources import (
    bodies,
    in_a_process,
    kafka_settings,
    logged,
    nats_settings,
    numbered,
    rabbitmq_settings,
    stomp_settings,
)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kafka", "artemis", "classic", "rabbitmq", "nats"])
async def test_kills_at_random_moments_under_load_leave_each_message_once(request, name, pool, database_url):
    broker, destination = request.getfixturevalue(name), unique("topic")
    if name == "kafka":
        await broker.create_topic(destination, partitions=3)
        settings = kafka_settings(broker, destination)
    elif name in ("rabbitmq", "nats"):
        await broker.create(destination)
        settings = (nats_settings if name == "nats" else rabbitmq_settings)(broker, destination)
    else:
        destination = f"/topic/{destination}"
        settings = stomp_settings(broker, destination)
    chance, sent = random.Random(1), []
    for _ in range(8):
        async with in_a_process(settings, database_url) as process:
            batch = numbered(3000, start=len(sent))
            sending = asyncio.create_task(broker.publish(destination, batch))
            await logged(pool, len(sent) + chance.randrange(1, 2000))
            process.kill()
            await sending
            sent += batch
    async with in_a_process(settings, database_url):
        await broker.publish(destination, [b"last"])
        await logged(pool, len(sent) + 1)
    assert sorted(await bodies(pool)) == sorted([*sent, b"last"])
