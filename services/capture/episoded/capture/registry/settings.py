"""Where schemas come from."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from episoded.capture.brokers.settings import Names


class RegistrySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)

    url: str = Field(pattern=r"^https?://[^\s,]+$", description="Its address, such as http://localhost:8081.")
    user: str | None = Field(None, description="The login name, or an API key.")
    password: SecretStr | None = Field(None, description="The login's password, or the key's secret.")
    token: SecretStr | None = Field(None, description="A bearer token, in place of a login.")
    ca_file: Path | None = Field(None, description="Authorities to trust, as PEM; by default the system's.")
    cert_file: Path | None = Field(None, description="A client certificate, as PEM.")
    key_file: Path | None = Field(None, description="Its key, if that is not in the same file.")
    key_password: SecretStr | None = Field(None, description="The key's password.")
    check_hostname: bool = Field(True, description="Require the certificate to name the registry's host.")

    @property
    def tls(self) -> bool:
        return self.url.startswith("https:")

    @model_validator(mode="after")
    def _nothing_is_silently_unused(self) -> Self:
        if self.password and not self.user:
            raise ValueError("password is given without user")
        if self.token and self.user:
            raise ValueError("give user or token, not both")
        if (self.ca_file or self.cert_file) and not self.tls:
            raise ValueError("a certificate file is given, but url does not begin with https://")
        return self


class SchemaFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    schema_file: Path = Field(description="An .avsc or .proto file, or a Protobuf descriptor set.")
    topics: Names = Field([], description="The topics whose bodies it describes. Shell patterns work.")
    id: int | None = Field(None, ge=0, description="Or its id in a registry, for bodies that begin with one.")
    message: str | None = Field(
        None, description="For Protobuf with no registry prefix: the message type, if the file has several."
    )

    @model_validator(mode="after")
    def _applies_to_something(self) -> Self:
        if not self.topics and self.id is None:
            raise ValueError("give topics or id, to say which bodies the file is for")
        return self
