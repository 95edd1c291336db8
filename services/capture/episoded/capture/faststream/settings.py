"""The settings of the RabbitMQ and NATS sources."""

import itertools
import re
from typing import ClassVar, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from episoded.capture.brokers.settings import Addresses, BrokerSettings, Names

ALL_KEYS = ["#"]
TRACE = "amq.rabbitmq.trace"
"""While tracing is on, RabbitMQ copies every message to this exchange, as it is published and as it is delivered."""


class RabbitMQSettings(BrokerSettings):
    source: ClassVar[str] = "rabbitmq"
    product: ClassVar[str] = "RabbitMQ"

    host: str = Field(
        "localhost",
        pattern=r"^([\w.-]+|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:]*)$",
        description="The broker's host.",
    )
    port: int | None = Field(
        None, ge=1, le=65535, description="Its AMQP port; by default 5672, or 5671 with tls."
    )
    virtual_host: str = Field("/", min_length=1, description="The virtual host.")
    exchanges: Names = Field(
        min_length=1,
        description=f"Exchanges to record. They are never created. With tracing on, {TRACE} has the messages of all.",
    )
    routing_keys: Names = Field(
        ALL_KEYS,
        min_length=1,
        description="Each is bound on every exchange. # takes all, except from a direct exchange: list its keys.",
    )
    queue: str = Field(
        "episoded",
        description="The queue that episoded makes for its copies. Its name begins with episoded. "
        "Use one for each database.",
    )

    @property
    def amqp_port(self) -> int:
        return self.port or (5671 if self.tls else 5672)

    @property
    def address(self) -> str:
        return f"{self.host}:{self.amqp_port}"

    @property
    def bindings(self) -> set[tuple[str, str]]:
        """Each exchange with each key."""
        if self.exchanges == [TRACE] and self.routing_keys == ALL_KEYS:
            return {(TRACE, "publish.#")}
        return set(itertools.product(self.exchanges, self.routing_keys))

    @field_validator("exchanges", "routing_keys")
    @classmethod
    def _fit_amqp(cls, names: list[str]) -> list[str]:
        if any(len(name.encode()) > 255 for name in names):
            raise ValueError("a name may have at most 255 bytes")
        return names

    @field_validator("exchanges")
    @classmethod
    def _can_be_bound(cls, exchanges: list[str]) -> list[str]:
        if {"", "amq.default"} & set(exchanges):
            raise ValueError(
                f"no queue can be bound to the default exchange; turn tracing on, and record {TRACE}"
            )
        return list(dict.fromkeys(exchanges))

    @model_validator(mode="after")
    def _traces_each_message_once(self) -> Self:
        if TRACE in self.exchanges and len(self.exchanges) > 1:
            raise ValueError(f"{TRACE} has the messages of every exchange; list it alone")
        if not all(key.startswith("publish.") for exchange, key in self.bindings if exchange == TRACE):
            raise ValueError(f"for {TRACE}, write each routing key as publish.EXCHANGE")
        return self

    @field_validator("queue")
    @classmethod
    def _is_our_own(cls, queue: str) -> str:
        if not re.fullmatch(r"episoded[\w.-]{0,200}", queue, re.ASCII):
            raise ValueError(
                "reading another program's queue would take its messages; begin the name with episoded, "
                "and use only letters, digits, dots and dashes"
            )
        return queue


class NatsSettings(BrokerSettings):
    source: ClassVar[str] = "nats"
    product: ClassVar[str] = "NATS"

    servers: Addresses = Field(
        ["localhost:4222"], min_length=1, description="Servers, each as host or host:port."
    )
    token: SecretStr | None = Field(None, description="A login token, in place of user and password.")
    streams: Names = Field(min_length=1, description="JetStream streams to record. They are never created.")
    start_from: Literal["oldest", "now"] = Field(
        "oldest",
        description="With now, what a stream holds when it is first recorded is passed over. A restart skips nothing.",
    )

    @property
    def address(self) -> str:
        return ", ".join(self.servers)

    @field_validator("streams")
    @classmethod
    def _are_streams(cls, streams: list[str]) -> list[str]:
        for name in streams:
            if not re.fullmatch(r"[^\s.*>/\\]+", name):
                raise ValueError(f"{name!r} is not the name of a stream; give the stream, not its subjects")
        return list(dict.fromkeys(streams))

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if self.token and self.user:
            raise ValueError("give either token or user")
        if self.user and not self.password:
            raise ValueError("user is given without password")
        return self


FastStreamSettings = RabbitMQSettings | NatsSettings
