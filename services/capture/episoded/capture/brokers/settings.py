"""The settings that all brokers share, and those of the Kafka and STOMP sources."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import NoDecode

DEFAULT_KAFKA_PATTERN = r"epictopic|panda\..*|episoded\.records"
SAFE_TOPICS = [
    "/topic/epictopic",
    "/topic/panda.slices",
    "/topic/panda.workers",
    "/topic/panda.results",
    "/topic/panda.transformer",
    "/topic/episoded.records",
]
_ADDRESS = re.compile(r"([\w.-]+|\[[\w:.%]+\])(?::(\d+))?")


def _names(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if re.match(r'\s*\[\s*["\]]', value):
        return json.loads(value)
    return [name.strip() for name in value.split(",") if name.strip()]


# A list, which an environment variable may give as JSON or separated by commas.
Names = Annotated[list[str], NoDecode, BeforeValidator(_names)]


class BrokerSettings(BaseModel):
    """The settings that every kind of broker has."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)

    user: str | None = Field(None, description="The login name.")
    password: SecretStr | None = Field(None, description="The login's password.")
    tls: bool = Field(False, description="Encrypt, and verify the broker's certificate.")
    ca_file: Path | None = Field(None, description="Authorities to trust, as PEM; by default the system's.")
    cert_file: Path | None = Field(None, description="A client certificate, as PEM.")
    key_file: Path | None = Field(None, description="Its key, if that is not in the same file.")
    key_password: SecretStr | None = Field(None, description="The key's password.")
    check_hostname: bool = Field(True, description="Require the certificate to name the broker's host.")

    @model_validator(mode="after")
    def _nothing_is_silently_unused(self) -> Self:
        if (self.ca_file or self.cert_file) and not self.tls:
            raise ValueError("a certificate file is given but tls is off; set tls = true")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file is given without cert_file")
        if self.password and not self.user:
            raise ValueError("password is given without user")
        return self


class KafkaSettings(BrokerSettings):
    bootstrap_servers: Names = Field(min_length=1, description="Brokers to start from, each as host:port.")
    topics: Names = Field([], description="Topics to record. They need not exist yet, and are never created.")
    pattern: str | None = Field(
        None,
        description="Also record topics whose whole name matches this regular expression. "
        "With neither topics nor pattern: epictopic, panda.* and episoded.records.",
    )
    group: str = Field(
        "episoded", min_length=1, description="The consumer group. Use one group for each database."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = Field(
        "PLAIN",
        description="How to log in, when a user is given. "
        "With OAUTHBEARER, user and password are the client's id and secret.",
    )
    token_url: str | None = Field(
        None, pattern=r"^https?://[^\s@]+$", description="For OAUTHBEARER: the endpoint that gives tokens."
    )
    token_ca_file: Path | None = Field(
        None, description="Authorities to trust for it; by default the system's."
    )
    scope: str | None = Field(None, description="The scope to ask it for.")
    sasl_extensions: Names = Field([], description="Sent with the token, each as name=value.")
    start_from: Literal["oldest", "now"] = Field(
        "oldest",
        description="With now, what a topic holds when it is first configured is passed over. A restart skips nothing.",
    )
    session_seconds: float = Field(
        6, ge=1, description="How long a silent process keeps its partitions; brokers allow 6 or more."
    )
    watch_groups: bool = Field(
        True,
        description="Record the committed offsets and members of the other groups that read these topics.",
    )

    @property
    def subscription(self) -> str:
        """One expression that matches the whole name of each topic to record."""
        choices = [*map(re.escape, self.topics), *filter(None, [self.pattern])]
        return f"(?:{'|'.join(choices) or DEFAULT_KAFKA_PATTERN})$"

    @field_validator("bootstrap_servers")
    @classmethod
    def _are_addresses(cls, servers: list[str]) -> list[str]:
        for server in servers:
            found = _ADDRESS.fullmatch(server)
            if not found or int(found[2] or 9092) > 65535:
                raise ValueError("write each server as host:port, with no scheme or login")
        return servers

    @field_validator("topics")
    @classmethod
    def _are_topics(cls, topics: list[str]) -> list[str]:
        for topic in topics:
            if not re.fullmatch(r"[A-Za-z0-9._-]+", topic):
                raise ValueError(f"{topic!r} is not a Kafka topic name; for wildcards, use pattern")
        return topics

    @model_validator(mode="after")
    def _oauth_is_whole(self) -> Self:
        if self.sasl_mechanism != "OAUTHBEARER":
            if self.token_url or self.token_ca_file or self.scope or self.sasl_extensions:
                raise ValueError('OAuth settings are given, but sasl_mechanism is not "OAUTHBEARER"')
        elif not (self.token_url and self.user):
            raise ValueError(
                "OAUTHBEARER needs token_url, and the client's id and secret as user and password"
            )
        if not all(re.fullmatch(r"[A-Za-z]+=[ -~]+", each) for each in self.sasl_extensions):
            raise ValueError("write each of sasl_extensions as name=value")
        return self

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.user and not self.password:
            raise ValueError("user is given without password")
        try:
            re.compile(self.pattern or "")
            re.compile(self.subscription)
        except re.error as error:
            raise ValueError(f"pattern is not a regular expression: {error.msg}") from None
        return self


def host_and_port(address: str, default_port: int) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(address)
    if not found or not 0 < (port := int(found[2] or default_port)) <= 65535:
        raise ValueError("write each as host or host:port, with no scheme or login")
    return found[1].strip("[]"), port


def _are_addresses(addresses: list[str]) -> list[str]:
    for each in addresses:
        host_and_port(each, 1)
    return addresses


Addresses = Annotated[Names, AfterValidator(_are_addresses)]


class StompSettings(BrokerSettings):
    host: str = Field("localhost", min_length=1, description="The broker's host.")
    port: int = Field(61613, ge=1, le=65535, description="Its STOMP port.")
    hosts: Addresses = Field(
        [],
        description="In place of host: a failover group, each as host or host:port. One is recorded at a time.",
    )
    destinations: Names = Field(SAFE_TOPICS, description="Topics to record, with or without /topic/.")
    dedicated_queues: Names = Field(
        [], description="Queues that the broker fills with copies for episoded alone. Reading empties them."
    )
    client_id: str = Field(
        "episoded",
        pattern=r"^[\w.@-]+$",
        description="Names the durable subscriptions. Keep it over moves, and use one for each database.",
    )
    durable: bool = Field(True, description="Have the broker keep messages while episoded is away.")
    notifications: bool = Field(
        True,
        description="Record the broker's announcements of subscribers, which show when agents come and go.",
    )
    heartbeat_seconds: float = Field(
        10, ge=0.5, description="The heartbeat each way. Three missed ones end the connection."
    )

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    def for_each_host(self) -> list[Self]:
        addresses = [host_and_port(each, self.port) for each in self.hosts] or [(self.host, self.port)]
        return [self.model_copy(update={"host": host, "port": port, "hosts": []}) for host, port in addresses]

    @field_validator("destinations")
    @classmethod
    def _are_topics(cls, destinations: list[str]) -> list[str]:
        for name in destinations:
            # Artemis's address::queue names a queue too, and so may any part of a composite name on Classic.
            if not re.fullmatch(r"(/topic/|(?!/))[^\s,\0?]+", name) or re.search(r"::|://|/queue/", name):
                raise ValueError(
                    f"{name!r} is not a plain topic, and reading a queue takes messages from its workers; "
                    "name a /topic/, or list a queue that holds copies for episoded alone in dedicated_queues"
                )
        return destinations

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if not (self.destinations or self.dedicated_queues):
            raise ValueError("there is nothing to record; give destinations")
        if re.search(
            r"[\r\n\0]", f"{self.host}{self.user}{self.password and self.password.get_secret_value()}"
        ):
            raise ValueError("host, user and password cannot hold a line break")
        return self


def stomp_from_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    """The fields of StompSettings that the testbed's own variables set."""

    def given(**variables: str) -> dict[str, Any]:
        values = {field: environ.get(f"ACTIVEMQ_{name}") for field, name in variables.items()}
        return {field: value for field, value in values.items() if value}

    fields = given(host="HOST", port="PORT", user="USER", password="PASSWORD")
    if environ.get("ACTIVEMQ_USE_SSL", "").strip().lower() in ("true", "1", "yes", "on"):
        fields |= given(ca_file="SSL_CA_CERTS", cert_file="SSL_CERT_FILE", key_file="SSL_KEY_FILE")
        fields["tls"] = True
    if not fields:
        return {}
    # Despite its name, this is the topic that the testbed's monitor records.
    topic = environ.get("ACTIVEMQ_HEARTBEAT_TOPIC")
    if topic and f"/topic/{topic.removeprefix('/topic/')}" not in SAFE_TOPICS:
        fields["destinations"] = [*SAFE_TOPICS, topic]
    # Where these are unset, the testbed's agents assume this port and a new broker's stock account.
    return {"port": 61612, "user": "admin", "password": "admin", **fields}
