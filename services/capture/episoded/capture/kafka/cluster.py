"""Asks a Kafka cluster for its partitions and offsets, on separate connections so that no fetch delays the answer."""

import asyncio
import re
import ssl
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.conn import collect_hosts
from aiokafka.errors import (
    IllegalSaslStateError,
    IncompatibleBrokerVersion,
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.api import Request
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from episoded.capture.brokers.connections import cause_of, one_line, tls_context, untrusted
from episoded.capture.brokers.settings import KafkaSettings
from episoded.capture.kafka.oauth import Connection, TokenError, TokenProvider, TokenRefused
from episoded.capture.kafka.protocol import AllTopicsRequest
from episoded.schemas.errors import InputError

Address = tuple[str, int]
ANSWER_SECONDS = 4
OWN_NAME = "episoded"
"""Our client id, and the metadata of the offsets that we commit. One episoded does not take another for a consumer."""
_LATEST, _EARLIEST = -1, -2


class UnsupportedRequest(ConnectionError):
    """The broker and aiokafka have no version of the request in common."""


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
        self._connections: dict[Address, Connection] = {}
        self._lock = asyncio.Lock()
        context = tls_context(settings, "kafka")
        self._tokens = TokenProvider(settings) if settings.token_url else None
        self.client_options: dict[str, Any] = {
            "client_id": OWN_NAME,
            "security_protocol": ("SASL_" if settings.user else "") + ("SSL" if context else "PLAINTEXT"),
            "ssl_context": context,
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.user,
            "sasl_plain_password": settings.password and settings.password.get_secret_value(),
            "sasl_oauth_token_provider": self._tokens,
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

    async def brokers(self) -> list[Address]:
        """Those that are alive."""
        metadata = await self._ask_any(MetadataRequest([]))
        self._brokers = {node: (host, port) for node, host, port, *_ in metadata.brokers}
        return list(self._brokers.values())

    async def coordinator(self, group: str) -> tuple[int, Address]:
        """Kafka's error code, which is 0 for none, and the broker that coordinates the consumer group."""
        answer = await self._ask_any(FindCoordinatorRequest(group, 0))
        return answer.error_code, (answer.host, answer.port)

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
                return (await self.ask(address, OffsetRequest(-1, 0, list(by_topic.items())))).topics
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
                return await self.ask(address, request)
            except ConnectionError:
                continue
        return await self.ask(last, request)

    async def ask(self, address: Address, request: Request) -> Any:
        (answer,) = await self.ask_all(address, [request])
        return answer

    async def ask_all(self, address: Address, requests: Sequence[Request]) -> list[Any]:
        """Sends them all before it waits for the first answer."""
        where = "{}:{}".format(*address)
        try:
            if (connection := self._connections.get(address)) and connection.connected():
                # Kafka closes a connection when it is next used after its login has expired.
                with suppress(KafkaConnectionError):
                    return await asyncio.gather(*map(connection.send, requests))
                connection.close()
            connection = self._connections[address] = await self._connect(address)
            return await asyncio.gather(*map(connection.send, requests))
        except TokenRefused as error:
            raise InputError(str(error)) from None
        except TokenError:
            raise
        except (NotImplementedError, IncompatibleBrokerVersion):
            raise UnsupportedRequest(
                f"Kafka at {where} does not take a {type(requests[0]).__name__}"
            ) from None
        except (SaslAuthenticationFailed, UnsupportedSaslMechanismError, IllegalSaslStateError) as error:
            if self._tokens and isinstance(error, SaslAuthenticationFailed):
                self._tokens.forget()
                raise InputError(
                    f"Kafka at {where} refused the token of {self._settings.user} "
                    f"({one_line(str(error.args[0]), self._settings)}); check kafka.token_url and scope"
                ) from None
            raise InputError(
                f"Kafka at {where} refused the login of {self._settings.user} ({_LOGIN_ERRORS[type(error)]}); "
                "check kafka.user, password and sasl_mechanism"
            ) from None
        except ssl.SSLCertVerificationError as error:
            raise untrusted(error, where, "kafka") from None
        except (OSError, KafkaError) as error:
            if connection := self._connections.pop(address, None):
                connection.close()
            cause = one_line(cause_of(error), self._settings)
            if isinstance(error, KafkaError):
                cause = "it closed the connection; if that lasts, check kafka.tls, cert_file and user"
            raise ConnectionError(f"cannot reach Kafka at {where}: {cause}") from None

    async def _connect(self, address: Address) -> Connection:
        connection = Connection(*address, request_timeout_ms=ANSWER_SECONDS * 1000, **self.client_options)
        try:
            await connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection


_LOGIN_ERRORS = {
    SaslAuthenticationFailed: "wrong name or password",
    UnsupportedSaslMechanismError: "it does not offer that mechanism",
    IllegalSaslStateError: "that port takes no login",
}
