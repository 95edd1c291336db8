"""Real brokers on loopback, one of each a run. Tests share them, so each takes topics and groups of its own.

Outside pytest: `with Kafka(folder) as kafka: ...`.
"""

import uuid

import pytest

from tests.support.kafka_broker import Kafka
from tests.support.native_brokers import Nats, RabbitMQ
from tests.support.stomp_brokers import Artemis, Classic


def unique(stem):
    """A name for a topic, group or client that no other test has."""
    return f"{stem}-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="session")
def artemis(tmp_path_factory):
    with Artemis(tmp_path_factory.mktemp("artemis")) as broker:
        yield broker


@pytest.fixture(scope="session")
def classic(tmp_path_factory):
    with Classic(tmp_path_factory.mktemp("classic")) as broker:
        yield broker


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as broker:
        yield broker


@pytest.fixture(scope="session")
def nats(tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats")) as broker:
        yield broker
