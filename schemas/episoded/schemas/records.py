"""Records: what agents report of themselves. Unknown fields are allowed, and stay in the log."""

from datetime import datetime
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)


def _plausible(moment: datetime) -> datetime:
    if not 1970 < moment.year < 2200:
        raise ValueError("the year must lie between 1970 and 2200")
    return moment


Moment = Annotated[AwareDatetime, AfterValidator(_plausible)]
Identifier = Annotated[
    str, Field(min_length=1), WithJsonSchema({"type": ["string", "integer"], "minLength": 1})
]
Sha256 = Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]
Count = Annotated[int, Field(ge=0, lt=2**63)]


def _one_required(*fields: str) -> ConfigDict:
    """Tells JSON Schema what a model's validator enforces."""
    return ConfigDict(json_schema_extra={"anyOf": [{"required": [field]} for field in fields]})


class Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    sender: Identifier
    namespace: str | None = None
    timestamp: Moment = Field(description="With an offset.")


class MessageConsumed(Record):
    """A receipt. `timestamp` is when the handling began."""

    model_config = _one_required("consumed_id", "consumed_sha256", "body")

    msg_type: Literal["message_consumed"]
    consumed_id: Identifier | None = Field(None, description="The message's own `message_id`.")
    consumed_sha256: Sha256 | None = Field(None, description="Of the body's bytes.")
    outcome: Literal["received", "handled", "failed"]
    finished_at: Moment | None = None
    error: str | None = None
    receipt_id: Identifier | None = Field(
        None, description="A later record with the same one updates this receipt."
    )
    destination: str | None = None
    body: str | None = Field(None, description="For a message from a queue, which nobody else sees.")

    @model_validator(mode="after")
    def _names_a_message(self) -> Self:
        if not (self.consumed_id or self.consumed_sha256 or self.body):
            raise ValueError("consumed_id or consumed_sha256 is required")
        return self


class MessageSent(Record):
    model_config = _one_required("sent_sha256", "body")

    msg_type: Literal["message_sent"]
    destination: Identifier
    sent_sha256: Sha256 | None = None
    body: str | None = Field(None, description="For a message to a queue, which nobody else sees.")
    caused_by_id: Identifier | None = None
    caused_by_sha256: Sha256 | None = None
    outcome: Literal["sent", "failed"] = Field(
        "sent", description="A send that failed put no message on the bus."
    )
    error: str | None = None

    @model_validator(mode="after")
    def _names_a_message(self) -> Self:
        if not self.sent_sha256 and self.body is None:
            raise ValueError("sent_sha256 or body is required")
        return self


class AgentStarted(Record):
    msg_type: Literal["agent_started"]
    kind: Identifier | None = Field(
        None, description="Overrides the kind that the profile reads from the name."
    )
    pid: Count | None = None
    hostname: str | None = None
    subscriptions: list[str] | None = None
    heartbeat_seconds: Annotated[float, Field(gt=0, le=7 * 86400)] | None = Field(
        None, description="Promises heartbeats. After three are missed, the agent counts as lost."
    )


class AgentHeartbeat(Record):
    msg_type: Literal["agent_heartbeat"]
    connected: bool | None = Field(None, description="Whether the agent is connected to the bus.")
    dropped_records: Count | None = Field(None, description="The total since the agent started.")
    subscriptions: list[str] | None = None


class AgentExited(Record):
    msg_type: Literal["agent_exited"]
    exit_code: Annotated[int, Field(ge=-(2**31), lt=2**32)] | None = None
    signal: str | None = Field(None, description="A name such as SIGKILL, or its number.")
    reason: str | None = None


class TaskSubmitted(Record):
    model_config = _one_required("run_id", "execution_id")

    msg_type: Literal["task_submitted"]
    task_id: Identifier
    run_id: Identifier | None = None
    execution_id: Identifier | None = None
    task_name: str | None = None
    site: str | None = None

    @model_validator(mode="after")
    def _names_an_episode(self) -> Self:
        if not (self.run_id or self.execution_id):
            raise ValueError("run_id or execution_id is required")
        return self


RECORDS: dict[str, type[Record]] = {
    get_args(model.model_fields["msg_type"].annotation)[0]: model for model in Record.__subclasses__()
}
