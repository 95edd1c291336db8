"""When a destination is told of an incident as a whole, in place of each of its alerts."""

from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

FIRST_ALERTS = 3
"""An incident's alerts that are sent one by one."""
MOST_NOTICES = 10
"""In an incident's first day: those alerts, the updates and the closing notice."""
PAUSES = tuple(timedelta(seconds=each) for each in (5, 15, 60, 300, 1800, 7200))
"""Before each update."""
DAILY = timedelta(days=1)
SETTLING = timedelta(seconds=3)
"""The wait after a change, in which more usually follow."""
_LONGEST_BEFORE_REOPENING = timedelta(minutes=5)


class Told(StrEnum):
    NOTHING = "nothing"  # all its notices so far were held by a mute
    OPEN = "open"
    CLOSED = "closed"


class Thread(NamedTuple):
    """What one destination has been told of one incident."""

    state: str
    notices: int
    size: int
    since_told: timedelta


class Standing(NamedTuple):
    """The alerts of the incident that the destination takes."""

    size: int
    """Alerts and messages together, which grows when either does."""
    is_open: bool
    is_muted: bool
    is_acknowledged: bool


class Step(StrEnum):
    UPDATE = "incident"
    CLOSE = "incident_closed"


def next_step(thread: Thread, now: Standing) -> Step | timedelta | None:
    """The notice to send, or how long to wait before asking again, or None until something changes."""
    if not now.is_open:
        if thread.state != Told.OPEN:
            return None
        return SETTLING if now.is_muted else Step.CLOSE
    if now.is_acknowledged and thread.state != Told.CLOSED:
        return None
    if thread.state == Told.OPEN and now.size <= thread.size:
        return None
    if now.is_muted:
        return SETTLING
    pause = DAILY
    if thread.notices < MOST_NOTICES - 1:
        pause = PAUSES[min(max(0, thread.notices - FIRST_ALERTS), len(PAUSES) - 1)]
    if thread.state == Told.CLOSED:
        pause = min(pause, _LONGEST_BEFORE_REOPENING)
    return Step.UPDATE if thread.since_told >= pause else pause - thread.since_told
