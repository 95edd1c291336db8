"""Settings, from `episoded.toml` and from EPISODED_* variables, which override the file."""

import os
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import ByteSize, Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from episoded.capture.brokers.settings import KafkaSettings, StompSettings, stomp_from_environment
from episoded.capture.faststream.settings import NatsSettings, RabbitMQSettings
from episoded.capture.registry.settings import RegistrySettings, SchemaFile
from episoded.consumption.notify.routes import Route
from episoded.consumption.resend.settings import ResendSettings
from episoded.schemas.errors import InputError, describe_invalid
from episoded.schemas.profile import DEFAULT_PROFILE
from episoded.schemas.text import read_toml
from episoded.schemas.values import Duration

DEFAULT_FILE = Path("episoded.toml")
_SERVICE_LINK = re.compile(
    r"(?i)\w+_(PORT=(tcp|udp|sctp)://|(SERVICE_(HOST|PORT\w*)|PORT_\d+_(TCP|UDP|SCTP)\w*)=)"
)


def is_service_link(variable: str, value: str | None) -> bool:
    """Kubernetes sets such variables for every service, as in EPISODED_PORT=tcp://10.0.0.1:8642. None is a setting."""
    return bool(_SERVICE_LINK.match(f"{variable}={value}"))


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="EPISODED_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        coerce_numbers_to_str=True,
    )

    database_url: SecretStr | None = Field(
        None, description="A postgresql:// URL. With none, an embedded PostgreSQL is used."
    )
    data_dir: Path | None = Field(None, description="Where the embedded PostgreSQL keeps its data.")
    database_capacity: ByteSize | None = Field(
        None, description="The size that the database may reach, such as 500GB, for the forecast of `status`."
    )
    retain: Duration | None = Field(
        None,
        description="How long events stay in the database, such as 30d. The daemon archives older ones, and their "
        "episodes stay listed. With none, everything stays.",
    )
    archive_dir: Path = Field(
        Path("archive"), description="Where `retain` and `episoded archive` write their files."
    )
    profile: str = Field(DEFAULT_PROFILE, description="A built-in profile's name, or a TOML file.")
    host: str = Field("127.0.0.1", description="Where HTTP listens. Anywhere but loopback needs a token.")
    port: int = Field(8642, ge=0, le=65535, description="The HTTP port; 0 takes a free one.")
    token: SecretStr | None = Field(
        None, description="Required of HTTP clients, as a bearer token or a password."
    )
    write_token: SecretStr | None = Field(
        None,
        description="Required to acknowledge, mute and resend over HTTP. Without it, only this machine may do so.",
    )
    public_url: str | None = Field(
        None,
        pattern=r"^https?://\S+$",
        description="The address that people use, for links and behind a proxy.",
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="The lowest level to log."
    )
    monitor_url: SecretStr | None = Field(
        None, description="The monitor's database, as a postgresql:// URL. It is only read."
    )
    panda_url: SecretStr | None = Field(
        None, description="PanDA's database, as a postgresql:// URL. It is only read."
    )
    poll_seconds: float = Field(
        2, ge=0.05, le=3600, description="The pause between polls of the monitor and PanDA."
    )
    query_seconds: float = Field(
        15, ge=0.1, le=3600, description="The time limit for a query of the monitor or PanDA."
    )
    kafka: KafkaSettings | None = Field(None, description="Record from Kafka.")
    stomp: StompSettings | None = Field(
        None, description="Record over STOMP. The testbed's ACTIVEMQ_* variables turn this on too."
    )
    registry: RegistrySettings | None = Field(
        None, description="A Confluent-compatible schema registry, for Avro and Protobuf. It is only read."
    )
    schemas: list[SchemaFile] = Field([], description="A schema in a file. Repeat this table for each file.")
    resend: ResendSettings = Field(
        ResendSettings(), description="Publishing lost messages again. Off by default."
    )
    rabbitmq: RabbitMQSettings | None = Field(
        None, description="Record from RabbitMQ. It needs the extra rabbitmq."
    )
    nats: NatsSettings | None = Field(
        None, description="Record from NATS JetStream. It needs the extra nats."
    )
    notify: list[Route] = Field([], description="Where alerts are sent. Repeat this table for each route.")

    @field_validator("write_token")
    @classmethod
    def _is_not_the_read_token(cls, token: SecretStr | None, others: ValidationInfo) -> SecretStr | None:
        if token and token == others.data.get("token"):
            raise ValueError("it equals token, so every reader could write")
        return token

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        assert isinstance(env_settings, EnvSettingsSource)
        variables = env_settings.env_vars.items()
        env_settings.env_vars = {name: value for name, value in variables if not is_service_link(name, value)}
        return env_settings, init_settings


def load_settings() -> Settings:
    named = os.environ.get("EPISODED_CONFIG")
    path = Path(named).expanduser() if named else DEFAULT_FILE
    found = read_toml(path) if named or path.exists() else {}
    # An empty value counts as unset, as it does for a variable.
    from_file: dict[str, Any] = {key: value for key, value in found.items() if value != ""}
    _resolve_paths(from_file, path.parent)
    variables = {name: value for name, value in os.environ.items() if not is_service_link(name, value)}
    if (testbed := stomp_from_environment(variables)) and isinstance(from_file.get("stomp", {}), dict):
        from_file["stomp"] = testbed | from_file.get("stomp", {})
    try:
        if misplaced := [key for key in from_file if key.startswith("_")]:
            raise InputError(f"{path}: {misplaced[0]}: unknown key")
        return Settings(**from_file)
    except ValidationError as error:
        raise InputError(f"{describe_invalid(error)}; fix {path} or the EPISODED_* variable") from error
    except SettingsError as error:
        raise InputError(f"{error}; give that EPISODED_* variable as JSON") from error


def _resolve_paths(from_file: dict[str, Any], folder: Path) -> None:
    """A path in the file is relative to the file, wherever the command is run."""
    for key, value in from_file.items():
        if isinstance(value, dict):
            _resolve_paths(value, folder)
        elif key == "schemas" and isinstance(value, list):
            _resolve_paths({str(number): table for number, table in enumerate(value)}, folder)
        elif isinstance(value, str) and value:
            is_path = key.endswith(("_file", "_dir")) or (key == "profile" and value != DEFAULT_PROFILE)
            if is_path:
                from_file[key] = str(folder / Path(value).expanduser())
