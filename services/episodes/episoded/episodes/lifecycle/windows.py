"""The periods of a run in which changed mentions can change its ranges. Pure.

A mention bears on the others within a day of it. But once its namespace owns the run just before a window and at
the window's end, those two mentions have all that effect already, and nothing outside the window changes.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from operator import attrgetter
from typing import NamedTuple

from episoded.episodes.lifecycle.ranges import SAME_USE, Mention, borrowed_runs

EVER = datetime(1900, 1, 1, tzinfo=UTC)


class Window(NamedTuple):
    """Both ends are included."""

    run_id: str
    since: datetime
    until: datetime


def merged_windows(windows: Iterable[Window]) -> list[Window]:
    """In order, with those that touch made one."""
    merged: list[Window] = []
    for each in sorted(windows):
        if merged and merged[-1].run_id == each.run_id and each.since <= merged[-1].until:
            merged[-1] = merged[-1]._replace(until=max(each.until, merged[-1].until))
        else:
            merged.append(each)
    return merged


def window_at(windows: list[Window], run_id: str, at: datetime) -> Window | None:
    """The windows must be in order."""
    index = bisect_right(windows, (run_id, at), key=attrgetter("run_id", "since"))
    found = windows[index - 1] if index else None
    return found if found and found.run_id == run_id and at <= found.until else None


def checked_windows(
    windows: list[Window], changes: Iterable[Mention], near: Collection[Mention], related: Collection[Mention]
) -> list[Window]:
    """Those of the runs for which they are enough.

    Each window reaches from a change to the next mention in its namespace. `near` has the mentions in the windows,
    and in each namespace those just before and just after.
    """
    times: dict[tuple[str, str], list[datetime]] = defaultdict(list)
    first_at: dict[str, datetime] = {}
    for each in sorted(near, key=attrgetter("at")):
        times[each.run_id, each.namespace].append(each.at)
        first_at.setdefault(each.run_id, each.at)

    def has_none_before(window: Window) -> bool:
        return first_at[window.run_id] >= window.since

    not_enough = borrowed_runs(near, related)
    for change in changes:
        window = window_at(windows, change.run_id, change.at)
        assert window
        own = times[change.run_id, change.namespace]
        earlier = bisect_left(own, window.since)
        if not (has_none_before(window) or (earlier and window.since - own[earlier - 1] < SAME_USE)):
            not_enough.add(change.run_id)
    return [
        each._replace(since=EVER) if has_none_before(each) else each
        for each in windows
        if each.run_id not in not_enough
    ]
