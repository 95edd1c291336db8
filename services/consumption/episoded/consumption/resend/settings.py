"""What a resend may do."""

from fnmatch import fnmatchcase
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from episoded.capture.brokers.settings import Names


class ResendSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)

    enabled: bool = Field(False, description="Allow `episoded resend --yes`, and the button in the browser.")
    destinations: Names = Field([], description="Only to these; * stands for any text. Default: any.")
    rate: float = Field(20, gt=0, le=1_000, description="The most messages a second.")
    max_messages: int = Field(10_000, ge=1, description="The most messages in one resend.")
    broker: Literal["kafka", "stomp", "rabbitmq", "nats"] | None = Field(
        None,
        description="Where to publish. Default: the broker that a message came from, or else the only one.",
    )
    user: str | None = Field(None, description="A login that may publish, if the broker's own may only read.")
    password: SecretStr | None = Field(None, description="That login's password.")

    def allows(self, destination: str) -> bool:
        return not self.destinations or any(fnmatchcase(destination, each) for each in self.destinations)
