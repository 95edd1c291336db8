"""The time that capture gives to events and watermarks. It does not jump when the system's clock is set.

A jump ahead would pass every deadline at once, and after a jump back no deadline would mean anything.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

STEP_SECONDS = 2.0
"""A smaller change of the system's clock is followed."""
_AGREEMENT_SECONDS = 5.0
_LASTING_SECONDS = 600.0
# Unlike the monotonic clock, Linux's boot time also runs while the machine is suspended.
_elapsed = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class SteadyClock:
    def __init__(
        self, system: Callable[[], float] = time.time, elapsed: Callable[[], float] = _elapsed
    ) -> None:
        self._system, self._elapsed = system, elapsed
        self._offset = system() - elapsed()

    def now(self) -> datetime:
        elapsed, system = self._elapsed(), self._system()
        if abs(system - elapsed - self._offset) <= STEP_SECONDS:
            self._offset = system - elapsed
        return datetime.fromtimestamp(elapsed + self._offset, UTC)

    def step(self) -> float:
        """By how many seconds the system's clock is ahead of this one; 0 unless it has been set."""
        self.now()
        seconds = self._system() - self._elapsed() - self._offset
        return seconds if abs(seconds) > STEP_SECONDS else 0

    def follow_system(self) -> None:
        self._offset = self._system() - self._elapsed()


def is_a_correction(
    step: float, lasted_seconds: float, database_ahead: float, database_was_ahead: float
) -> bool:
    """Whether to follow a step. The database's clock is compared with the steady one, now and before the step."""
    if abs(database_ahead) < min(_AGREEMENT_SECONDS, abs(step) / 2):
        return False
    # A database on the same machine steps too, and so says nothing.
    is_independent = abs(database_ahead - database_was_ahead) < abs(step) / 2
    return lasted_seconds >= _LASTING_SECONDS or (
        is_independent and abs(database_ahead - step) < _AGREEMENT_SECONDS
    )


CLOCK = SteadyClock()
