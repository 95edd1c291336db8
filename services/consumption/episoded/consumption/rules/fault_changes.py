"""What one batch did to the obligations that are at fault."""

from collections import Counter
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from episoded.consumption.rules.obligations import Obligation

# Beyond this, the episodes are counted again instead, so that one huge batch cannot fill the memory.
_MOST_FOLLOWED = 20_000


class Fault(NamedTuple):
    """All that the totals take from an obligation."""

    episode_id: str
    message: int
    expectation: int
    namespace: str
    verdict: str
    msg_type: str | None
    consumer: str
    live: bool
    received_at: datetime
    progress_at: datetime | None
    deadline: datetime | None
    sender: str | None
    error: str | None
    failed_by: str | None


_fields = attrgetter(*Fault._fields)


class FaultChanges:
    """A fault that is removed and saved again as it was is no change."""

    def __init__(self) -> None:
        self._balance: Counter[Fault] = Counter()
        self._not_followed: set[str] = set()

    def note(self, obligation: Obligation, saved: bool) -> None:
        if len(self._balance) < _MOST_FOLLOWED:
            self._balance[Fault._make(_fields(obligation))] += 1 if saved else -1
        else:
            self._not_followed.add(obligation.episode_id)

    def episodes_to_recount(self) -> set[str]:
        return self._not_followed | {
            fault.episode_id for fault, balance in self._balance.items() if balance < 0
        }

    def added(self) -> list[Fault]:
        return [fault for fault, balance in self._balance.items() if balance > 0]
