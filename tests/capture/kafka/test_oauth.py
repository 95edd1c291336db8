"""The OAuth login, on a real broker that checks each token's signature, audience and expiry."""

import pytest

from episoded.capture.kafka.source import KafkaSource
from episoded.schemas.errors import InputError
from tests.support.brokers import unique
from tests.support.oauth import SigningKey, TokenEndpoint
from tests.support.sources import bodies, gaps, kafka_settings, running, settled, why_down
from tests.support.waiting import until


@pytest.fixture
def endpoint(kafka):
    with TokenEndpoint(kafka.signing_key) as endpoint:
        yield endpoint


def logging_in(kafka, endpoint, topic, **settings):
    login = {
        "user": endpoint.client,
        "password": endpoint.secret,
        "token_url": endpoint.url,
        "scope": "kafka",
    }
    return kafka_settings(
        kafka, topic, bootstrap_servers=kafka.sasl_bootstrap, sasl_mechanism="OAUTHBEARER", **login | settings
    )


async def test_recording_waits_for_the_endpoint_and_goes_on_after_its_token_expires(kafka, endpoint, pool):
    topic = unique("topic")
    await kafka.publish(topic, [b"before"])
    endpoint.lifetime, endpoint.is_down = 1, True
    settings = logging_in(kafka, endpoint, topic, sasl_extensions="logicalCluster=lkc-1")
    async with running(KafkaSource(settings, pool), ready=False) as source:
        assert "answers 503" in await why_down(pool)
        endpoint.is_down = False
        await settled(source)
        given = endpoint.given
        await until(lambda: endpoint.given >= given + 3)
        await kafka.publish(topic, [b"after"])
        await settled(source)
    assert await bodies(pool) == [b"before", b"after"]
    assert await gaps(pool) == []


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"password": "hunter2"}, r"refused the client flight recorder \(401 invalid_client\)"),
        ({"scope": "mail"}, "refused the token of flight recorder"),
        ({}, "refused the token of flight recorder"),
    ],
    ids=["secret", "audience", "signature"],
)
async def test_a_refusal_is_one_line_without_the_secret(kafka, endpoint, pool, mistake, cause):
    if not mistake:
        endpoint.key = SigningKey()
    source = KafkaSource(logging_in(kafka, endpoint, "any", **mistake), pool)
    with pytest.raises(InputError, match=cause) as raised:
        async with running(source):
            pass
    assert "hunter2" not in str(raised.value)
    assert await source.check() == [(False, str(raised.value))]
