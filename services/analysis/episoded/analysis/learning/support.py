"""When the traffic bears a rule out, and how long a rule allows."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

FEWEST_CASES = 5
SHORTEST_WAIT = 10
_MARGIN = 3
_ROUND_SECONDS = (10, 15, 30, 60, 120, 300, 600, 900, 1800, *(3600 * hours for hours in (1, 2, 4, 8, 12, 24)))
_DAY, _LONGEST = 86400, 3650 * 86400


class Support(NamedTuple):
    held: int
    cases: int
    doubt: str | None = None
    """Why it is commented out."""

    @property
    def share(self) -> float:
        return self.held / self.cases if self.cases else 0

    def doubted(self, reason: str) -> "Support":
        return self._replace(doubt=self.doubt or reason)


def support_of(outcomes: Sequence[bool], fewest: int = FEWEST_CASES) -> Support:
    """`outcomes` are in the order of time. A few exceptions are taken for losses, and many for a branch.

    Exceptions in a row are one outage, and count as one.
    """
    held, cases = sum(outcomes), len(outcomes)
    outages = sum(not outcome for outcome, _ in groupby(outcomes))
    is_rare = outages <= max(0.05 * cases, min(5, 0.15 * cases), 1) and held >= 0.75 * cases
    if held < fewest and (is_rare or cases < fewest):
        return Support(held, cases, f"it takes {fewest} cases to be sure")
    return Support(held, cases, None if is_rare else "there are too many exceptions to take them for losses")


def usual_longest(seconds: Sequence[float]) -> float:
    """The longest, but for a few that are far beyond the rest, as after an outage."""
    ordered = sorted(seconds) or [0.0]
    bound = 10 * ordered[int(0.97 * len(ordered))] + SHORTEST_WAIT
    return max(0.0, *(each for each in ordered if each <= bound))


def allowance(seconds: Sequence[float], shortest: int = SHORTEST_WAIT) -> int:
    """A round number of seconds that is well beyond these."""
    needed = max(shortest, _MARGIN * usual_longest(seconds))
    whole_days = min(_LONGEST, _DAY * (int(needed // _DAY) + 1))
    return next((each for each in _ROUND_SECONDS if each >= needed), whole_days)
