"""Who is notified of which alerts."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from episoded.consumption.rules.alerts import NOTICE_ONLY_KINDS, AlertKind

ALERT_KINDS = tuple(kind.value for kind in AlertKind)
_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Route(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)

    url: SecretStr = Field(
        description="An Apprise URL, such as mmosts://HOST/TOKEN, mailtos://… or, for a webhook, jsons://HOST/PATH."
    )
    name: str | None = Field(
        None,
        pattern=r"^[\w .-]+$",
        max_length=60,
        description="What logs, metrics and `status` call this route.",
    )
    namespaces: Annotated[list[str], _ONE_OR_MORE] = Field(
        [], description="Only alerts of these namespaces; * stands for any text. Default: all."
    )
    kinds: Annotated[list[AlertKind], _ONE_OR_MORE] = Field(
        [], description=f"Only alerts of these kinds: {', '.join(ALERT_KINDS)}. Default: all but idle_*."
    )
    every_alert: bool = Field(
        False,
        description="Send each alert, where an incident would otherwise stand for all but its first three.",
    )
    health: bool = Field(
        False, description="Also tell this route when episoded itself is unhealthy, and when it recovers."
    )
    summaries: bool = Field(
        False, description="Also send a closing summary of each live episode of its namespaces."
    )

    def accepts(self, namespace: str | None, kind: str) -> bool:
        if (self.kinds or kind in NOTICE_ONLY_KINDS) and kind not in self.kinds:
            return False
        return self.covers(namespace)

    def covers(self, namespace: str | None) -> bool:
        return not self.namespaces or any(fnmatchcase(namespace or "", each) for each in self.namespaces)
