"""Asks a Kafka cluster for its partitions and offsets, on separate connections so that no fetch delays the answer."""

import asyncio
import re
import ssl
from collections import defaultdict
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.conn import AIOKafkaConnection, collect_hosts, create_conn
from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.api import Request
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.offset import OffsetRequest

from episoded.capture.brokers.connections import cause_of, one_line, tls_context, untrusted
from episoded.capture.brokers.settings import KafkaSettings
from episoded.capture.kafka.metadata import AllTopicsRequest
from episoded.schemas.errors import InputError

Address = tuple[str, int]
ANSWER_SECONDS = 4
_LATEST, _EARLIEST = -1, -2


class PartitionInfo(NamedTuple):
    """A partition. Its offsets are None while it has no leader, or if they were not asked for."""

    topic_id: str  # empty before Kafka 2.8
    first: int | None
    end: int | None


ClusterSnapshot = dict[TopicPartition, PartitionInfo]


class Cluster:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._wanted = re.compile(settings.subscription)
        self._bootstrap: list[Address] = [host[:2] for host in collect_hosts(settings.bootstrap_servers)]
        self._brokers: dict[int, Address] = {}
        self._connections: dict[Address, AIOKafkaConnection] = {}
        self._lock = asyncio.Lock()
        context = tls_context(settings, "kafka")
        self.client_options: dict[str, Any] = {
            "client_id": "episoded",
            "security_protocol": ("SASL_" if settings.user else "") + ("SSL" if context else "PLAINTEXT"),
            "ssl_context": context,
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.user,
            "sasl_plain_password": settings.password and settings.password.get_secret_value(),
        }

    def wants(self, topic: str) -> bool:
        return self._wanted.match(topic) is not None

    async def snapshot(self, with_first: bool = False) -> ClusterSnapshot:
        """Every partition to record. End offsets include transaction markers and open transactions."""
        async with self._lock:
            metadata = await self._ask_any(AllTopicsRequest())
            self._brokers = {node: (host, port) for node, host, port, *_ in metadata.brokers}
            ids: dict[TopicPartition, str] = {}
            by_leader: dict[int, list[TopicPartition]] = defaultdict(list)
            for row in metadata.topics:
                topic = dict(zip(metadata.SCHEMA.fields[4].array_of.names, row, strict=True))
                if self.wants(topic["topic"]) and not topic["is_internal"]:
                    for _, number, leader, *_ in topic["partitions"]:
                        partition = TopicPartition(topic["topic"], number)
                        ids[partition] = topic.get("topic_id", "")
                        by_leader[leader].append(partition)
            firsts = await self._offsets(by_leader, _EARLIEST) if with_first else {}
            ends = await self._offsets(by_leader, _LATEST)
        return {
            each: PartitionInfo(topic_id, firsts.get(each), ends.get(each)) for each, topic_id in ids.items()
        }

    async def group_error(self) -> int:
        """Kafka's error code for finding the coordinator of the consumer group; 0 for none."""
        code: int = (await self._ask_any(FindCoordinatorRequest(self._settings.group, 0))).error_code
        return code

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    async def _offsets(
        self, by_leader: dict[int, list[TopicPartition]], which: int
    ) -> dict[TopicPartition, int]:
        async def ask(address: Address, partitions: list[TopicPartition]) -> Any:
            by_topic = defaultdict(list)
            for topic, number in partitions:
                by_topic[topic].append((number, which))
            try:
                return (await self._ask(address, OffsetRequest(-1, 0, list(by_topic.items())))).topics
            except ConnectionError:
                return []  # the partitions of the other leaders can still be read

        answers = await asyncio.gather(
            *(ask(at, by_leader[node]) for node, at in self._brokers.items() if node in by_leader)
        )
        return {
            TopicPartition(topic, number): offset
            for answer in answers
            for topic, partitions in answer
            for number, error, _, offset in partitions
            if not error and offset >= 0
        }

    async def _ask_any(self, request: Request) -> Any:
        *others, last = dict.fromkeys([*self._connections, *self._brokers.values(), *self._bootstrap])
        for address in others:
            try:
                return await self._ask(address, request)
            except ConnectionError:
                continue
        return await self._ask(last, request)

    async def _ask(self, address: Address, request: Request) -> Any:
        where = "{}:{}".format(*address)
        try:
            if address not in self._connections or not self._connections[address].connected():
                self._connections[address] = await create_conn(
                    *address, request_timeout_ms=ANSWER_SECONDS * 1000, **self.client_options
                )
            return await self._connections[address].send(request)
        except (SaslAuthenticationFailed, UnsupportedSaslMechanismError, IllegalSaslStateError) as error:
            raise InputError(
                f"Kafka at {where} refused the login of {self._settings.user} ({_LOGIN_ERRORS[type(error)]}); "
                "check kafka.user, password and sasl_mechanism"
            ) from None
        except ssl.SSLCertVerificationError as error:
            raise untrusted(error, where, "kafka") from None
        except (OSError, KafkaError, NotImplementedError) as error:
            if connection := self._connections.pop(address, None):
                connection.close()
            cause = one_line(cause_of(error), self._settings)
            if isinstance(error, KafkaError):
                cause = "it closed the connection; if that lasts, check kafka.tls, cert_file and user"
            raise ConnectionError(f"cannot reach Kafka at {where}: {cause}") from None


_LOGIN_ERRORS = {
    SaslAuthenticationFailed: "wrong name or password",
    UnsupportedSaslMechanismError: "it does not offer that mechanism",
    IllegalSaslStateError: "that port takes no login",
}
