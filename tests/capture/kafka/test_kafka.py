import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions
from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from structlog.testing import capture_logs

from episoded.capture.brokers.settings import KafkaSettings
from episoded.capture.kafka.source import KafkaSource
from episoded.schemas.errors import InputError
from tests.support.brokers import unique
from tests.support.jvm import HOST, free_ports
from tests.support.sources import bodies, gaps, kafka_settings, logged, running, settled, status
from tests.support.waiting import until


@pytest.fixture
async def topic(kafka):
    name = unique("topic")
    await kafka.create_topic(name)
    return name


async def test_odd_headers_and_a_tombstone_are_stored_as_sent_and_nothing_is_published(kafka, topic, pool):
    replies, absent = unique("replies"), unique("absent")
    headers = [("binary", b"\xff\0"), ("null", None), ("twice", b"1"), ("twice", b"2")]
    await kafka.publish(topic, [b"{}"], headers=[*headers, ("reply_to", replies.encode())], key=b"\xfe")
    await kafka.publish(topic, [None], key=b"gone")
    async with running(KafkaSource(kafka_settings(kafka, topic, absent), pool)) as source:
        first, tombstone = await logged(pool, 2)
        await settled(source)
    assert first["headers"] == {
        "binary": {"base64": "/wA="},
        "null": None,
        "twice": ["1", "2"],
        "reply_to": replies,
    }
    assert first["origin"] == {"partition": 0, "offset": 0, "key": {"base64": "/g=="}}
    assert (tombstone["body"], tombstone["origin"]) == (None, {"partition": 0, "offset": 1, "key": "gone"})
    async with kafka.admin() as admin:
        assert not {replies, absent} & set(await admin.list_topics())


async def test_a_header_name_that_is_not_utf8_does_not_stop_its_partition(kafka, topic, pool, monkeypatch):
    class Raw(str):
        def encode(self, *_):
            return b"na\xffme"

    monkeypatch.setattr(fetcher, "MemoryRecords", fetcher.MemoryRecords)
    await kafka.publish(topic, [b"before"])
    async with kafka.producer(enable_idempotence=False) as producer:
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, 0, 0, -1, -1, -1, 2**14)
        batch.append(timestamp=None, key=None, value=b"odd", headers=[(Raw("name"), b"v")])
        batch.append(timestamp=None, key=None, value=b"beside")
        await (await producer.send_batch(batch, topic, partition=0))
    await kafka.publish(topic, [b"after"])
    async with running(KafkaSource(kafka_settings(kafka, topic), pool)):
        rows = await logged(pool, 4)
    assert [row["body"] for row in rows] == [b"before", b"odd", b"beside", b"after"]
    assert rows[1]["headers"] == {"na\\xffme": "v"}


async def test_every_compression_and_any_timestamp_is_read(kafka, pool):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    topic = unique("topic")
    await kafka.create_topic(topic, **{"message.timestamp.after.max.ms": str(2**63 - 1)})
    for codec in codecs:
        async with kafka.producer(compression_type=codec) as producer:
            await producer.send(topic, codec.encode() * 100)
    await kafka.publish(topic, [b"from the year 146 million"], timestamp_ms=2**62)
    async with running(KafkaSource(kafka_settings(kafka, topic), pool)):
        *compressed, odd = await logged(pool, 5)
    assert [row["body"] for row in compressed] == [codec.encode() * 100 for codec in codecs]
    assert odd["broker_at"] is None


async def test_a_pattern_takes_whole_names_and_topics_and_partitions_that_appear_later(kafka, pool):
    stem = unique("daq")
    settings = kafka_settings(kafka, pattern=rf"{stem}\.[a-z]")
    await kafka.publish(f"{stem}.a", [b"early"])
    await kafka.publish(f"{stem}.a.not", [b"unwanted"])
    async with running(KafkaSource(settings, pool)) as source:
        await kafka.publish(f"{stem}.b", [b"new topic"])
        await settled(source)
        async with kafka.admin() as admin:
            await admin.create_partitions({f"{stem}.a": NewPartitions(2)})
        await kafka.publish(f"{stem}.a", [b"new partition"], partition=1)
        await settled(source)
    assert await bodies(pool) == [b"early", b"new topic", b"new partition"]
    assert await gaps(pool) == []
    async with kafka.admin() as admin:
        offsets = await admin.list_consumer_group_offsets(settings.group)
    assert offsets[TopicPartition(f"{stem}.a", 1)].offset == 1


async def test_starting_from_now_passes_over_history_once_and_a_restart_skips_nothing(kafka, topic, pool):
    later, added = unique("later"), unique("added")
    settings = kafka_settings(kafka, topic, later, start_from="now")
    await kafka.publish(topic, [b"history"])
    async with running(KafkaSource(settings, pool)) as source:
        await settled(source)
    for name in (later, added):
        await kafka.create_topic(name)
    for name in (topic, later, added):
        await kafka.publish(name, [name])
    settings.topics.append(added)
    async with running(KafkaSource(settings, pool)) as source:
        await kafka.publish(added, [b"new"])
        await settled(source)
    assert sorted(await bodies(pool)) == [later.encode(), b"new", topic.encode()]
    assert await gaps(pool) == []


def secured(kafka, how):
    login = {"user": kafka.user, "password": kafka.password}
    tls = {"tls": True, "ca_file": kafka.ca_file}
    certificate = {"cert_file": kafka.client_cert_file, "key_file": kafka.client_key_file}
    return {
        "plain login": {"bootstrap_servers": kafka.sasl_bootstrap, **login},
        "scram over tls": {
            "bootstrap_servers": kafka.sasl_tls_bootstrap,
            "sasl_mechanism": "SCRAM-SHA-512",
            **login,
            **tls,
        },
        "client certificate": {"bootstrap_servers": kafka.tls_bootstrap, **tls, **certificate},
    }[how]


@pytest.mark.parametrize("how", ["plain login", "scram over tls", "client certificate"])
async def test_sasl_and_tls_are_spoken(kafka, topic, pool, how):
    await kafka.publish(topic, [b"secured"])
    source = KafkaSource(kafka_settings(kafka, topic, **secured(kafka, how)), pool)
    assert [passed for passed, _ in await source.check()] == [True, True]
    async with running(source):
        await settled(source)
    assert await bodies(pool) == [b"secured"]


@pytest.mark.parametrize(
    ("how", "mistake", "cause"),
    [
        ("plain login", {"password": "hunter2"}, "wrong name or password"),
        ("scram over tls", {"password": "hunter2"}, "wrong name or password"),
        ("plain login", {"sasl_mechanism": "SCRAM-SHA-256"}, "does not offer that mechanism"),
        ("scram over tls", {"ca_file": None}, "is not trusted"),
        ("scram over tls", {"ca_file": "no-such.pem"}, "cannot read the CA file no-such.pem: no such file"),
        ("scram over tls", {"ca_file": __file__}, "cannot read the CA file"),
        ("client certificate", {"key_file": __file__}, "cannot read the client certificate"),
    ],
)
async def test_a_wrong_setting_is_one_line_without_the_password(kafka, pool, how, mistake, cause):
    source = KafkaSource(kafka_settings(kafka, "any", **secured(kafka, how) | mistake), pool)
    with pytest.raises(InputError, match=cause) as raised:
        async with running(source):
            pass
    assert "hunter2" not in str(raised.value)
    assert "\n" not in str(raised.value)
    assert await source.check() == [(False, str(raised.value))]


async def test_a_session_that_the_broker_does_not_allow_is_a_wrong_setting(kafka, topic, pool):
    with pytest.raises(InputError, match="session_seconds"):
        async with running(KafkaSource(kafka_settings(kafka, topic, session_seconds=10_000), pool)):
            pass


async def test_the_check_names_a_topic_that_is_missing(kafka, topic, pool):
    *_, (passed, advice) = await KafkaSource(kafka_settings(kafka, topic, "mistyped"), pool).check()
    assert not passed
    assert "no topic mistyped" in advice


async def test_an_unreachable_broker_is_one_log_line_and_the_source_is_not_ready(pool, caplog):
    address = f"{HOST}:{free_ports(1)[0]}"
    with capture_logs() as lines:
        async with running(
            KafkaSource(KafkaSettings(bootstrap_servers=address), pool), ready=False
        ) as source:
            row = await until(lambda: status(pool))
            assert not source.ready
    assert (row["state"], row["detail"]) == ("down", f"cannot reach Kafka at {address}: connection refused")
    assert [line["detail"] for line in lines] == [row["detail"]]
    assert not caplog.records
