"""What the source needs of each kind of broker."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from faststream import AckPolicy
from faststream.message import StreamMessage

from episoded.capture.live.intake import SourceState

UNACKNOWLEDGED = 2_000
"""How many messages a broker may send before we acknowledge any."""


async def _unparsed(raw: Any) -> StreamMessage[Any]:
    return StreamMessage(raw, b"")


async def _raw(message: StreamMessage[Any]) -> Any:
    return message.raw_message


# By default FastStream would acknowledge before our commit, answer a `reply_to`, and drop what it cannot parse.
AS_RECEIVED: dict[str, Any] = {
    "ack_policy": AckPolicy.MANUAL,
    "no_reply": True,
    "parser": _unparsed,
    "decoder": _raw,
}


class Look(NamedTuple):
    """What a subscription found when it asked the broker how much it holds."""

    has_arrived: Callable[[], bool]
    """Whether all that the broker held then has since been added to a batch. Later looks keep it up to date."""
    loss: str | None = None
    """Why messages may have been lost since the previous look."""


class Subscription(Protocol):
    """One connection's reading. It adds events to the batches, and acknowledges them once they are committed.

    Its methods raise ConnectionError or InputError.
    """

    detail: str
    """For `status`."""

    async def look(self) -> Look: ...

    def bookmarks(self) -> SourceState:
        """What the next connection needs to know, once all that has been added so far is committed."""


class Transport(Protocol):
    outage_is_a_gap: bool
    """True if the broker may drop messages while we are away, without our being able to tell."""

    def subscribe(self, on_close: Callable[[], object]) -> AbstractAsyncContextManager[Subscription]: ...

    async def check(self) -> list[tuple[bool, str]]: ...
