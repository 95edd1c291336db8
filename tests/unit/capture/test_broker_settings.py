import re

import pytest
import trustme
from pydantic import ValidationError

from episoded.capture.brokers.connections import tls_context
from episoded.capture.brokers.settings import (
    SAFE_TOPICS,
    KafkaSettings,
    StompSettings,
    stomp_from_environment,
)
from episoded.capture.faststream.settings import TRACE, NatsSettings, RabbitMQSettings
from episoded.schemas.errors import InputError


def recorded(names, **settings):
    subscription = KafkaSettings(bootstrap_servers="broker:9092", **settings).subscription
    return [name for name in names.split() if re.match(subscription, name)]


def test_kafka_records_the_testbeds_topics_unless_told_which():
    names = "epictopic epictopic2 panda.slices pandas episoded.records a.b axb orders-1"
    assert recorded(names) == ["epictopic", "panda.slices", "episoded.records"]
    assert recorded(names, topics="a.b") == ["a.b"]
    assert recorded(names, topics='["a.b"]', pattern=r"orders-\d|panda") == ["a.b", "orders-1"]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"bootstrap_servers": "kafka://me:hunter2@broker:9092"}, "host:port"),
        ({"bootstrap_servers": "broker:99999"}, "host:port"),
        ({"topics": "panda.*"}, "use pattern"),
        ({"pattern": "a)|(b"}, "not a regular expression"),
        ({"user": "me"}, "without password"),
        ({"password": "hunter2"}, "without user"),
        ({"ca_file": "ca.pem"}, "tls is off"),
        ({"topic": "x"}, "Extra inputs"),
        ({"sasl_mechanism": "OAUTHBEARER", "user": "me", "password": "hunter2"}, "needs token_url"),
        ({"token_url": "https://login.test/token"}, 'is not "OAUTHBEARER"'),
        ({"token_url": "https://me:hunter2@login.test/token"}, "token_url"),
        ({"start_from": "latest"}, "'oldest' or 'now'"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_repeated(mistake, cause):
    with pytest.raises(ValidationError, match=cause) as raised:
        KafkaSettings(**{"bootstrap_servers": "broker:9092", **mistake})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("model", "mistake", "cause"),
    [
        (RabbitMQSettings, {"exchanges": "orders", "queue": "billing"}, "would take its messages"),
        (RabbitMQSettings, {"exchanges": "amq.default"}, "turn tracing on"),
        (RabbitMQSettings, {"exchanges": f"orders,{TRACE}"}, "list it alone"),
        (RabbitMQSettings, {"exchanges": TRACE, "routing_keys": "deliver.#"}, "publish.EXCHANGE"),
        (RabbitMQSettings, {"exchanges": "orders", "host": "amqp://me:hunter2@rabbit"}, "host"),
        (NatsSettings, {"streams": "orders.>"}, "not its subjects"),
        (NatsSettings, {"streams": "orders", "servers": "nats://me:hunter2@nats"}, "no scheme or login"),
        (NatsSettings, {"streams": "orders", "token": "hunter2", "user": "me"}, "either token or user"),
    ],
)
def test_a_mistake_about_rabbitmq_or_nats_is_named(model, mistake, cause):
    with pytest.raises(ValidationError, match=cause) as raised:
        model(**mistake)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "queue", ["/queue/work", "/topic/a,/queue/work", "address::work", "queue://work", "/temp-queue/work"]
)
def test_every_spelling_of_a_queue_is_refused(queue):
    with pytest.raises(ValidationError, match="dedicated_queues"):
        StompSettings(destinations=[queue])


def test_the_testbeds_variables_configure_stomp():
    assert stomp_from_environment({"PATH": "/bin", "ACTIVEMQ_HOST": ""}) == {}
    environ = {
        "ACTIVEMQ_HOST": "bus.test",
        "ACTIVEMQ_USER": "me",
        "ACTIVEMQ_PASSWORD": "hunter2",
        "ACTIVEMQ_SSL_CA_CERTS": "ca.pem",
        "ACTIVEMQ_HEARTBEAT_TOPIC": "epictopic",
    }
    plain = StompSettings(**stomp_from_environment(environ))
    assert (plain.address, plain.user, plain.tls, plain.destinations) == (
        "bus.test:61612",
        "me",
        False,
        SAFE_TOPICS,
    )
    assert "hunter2" not in repr(plain)
    more = {"ACTIVEMQ_USE_SSL": "True", "ACTIVEMQ_HEARTBEAT_TOPIC": "/topic/other"}
    secured = StompSettings(**stomp_from_environment(environ | more))
    assert (secured.tls, str(secured.ca_file), secured.destinations[-1]) == (True, "ca.pem", "/topic/other")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_ca_file_is_read_however_it_was_saved(tmp_path, encoding):
    text = trustme.CA().cert_pem.bytes().decode() + "# Autorit\u00e9\n"
    (tmp_path / "ca.pem").write_text(text, encoding=encoding, newline="\r\n")
    context = tls_context(StompSettings(tls=True, ca_file=tmp_path / "ca.pem"), "stomp")
    assert len(context.get_ca_certs()) == 1


def test_an_empty_ca_file_does_not_mean_the_systems_authorities(tmp_path):
    (tmp_path / "ca.pem").touch()
    with pytest.raises(InputError, match="cannot read the CA file"):
        tls_context(StompSettings(tls=True, ca_file=tmp_path / "ca.pem"), "stomp")
