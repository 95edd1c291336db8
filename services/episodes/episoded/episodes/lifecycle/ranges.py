"""Which episode an execution id, or a run, means at each time. Pure, and blind to the order of arrival."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.capture.parsing.times import BEGINNING

# Traffic this long before an execution's first known start belongs to an earlier use of its id.
_LONGEST_PRELUDE = timedelta(minutes=10)
# A run's first owner also takes the messages that came this long before anything named it.
_EARLIEST_CLAIM = timedelta(hours=1)
# Mentions of a run this close together are not of a number that a reset monitor has given out again.
_SAME_USE = timedelta(days=1)
_SKEW = timedelta(minutes=1)


class Mark(NamedTuple):
    """A time at which an execution was named. '' stands for a missing namespace or run."""

    execution_id: str
    namespace: str
    run_id: str
    start: int  # the position of a start message, 0 for the first mention, or below 0 for the monitor's row
    at: datetime


class Tenure(NamedTuple):
    execution_id: str
    run_id: str
    namespace: str
    since: datetime
    episode_id: str


class Tenures:
    """The twin of the SQL function `episode_of`, for messages that are not stored yet."""

    def __init__(self, tenures: Iterable[Tenure]) -> None:
        self._by_name: dict[tuple[str, str | None, str], tuple[list[datetime], list[str]]] = {}
        for execution_id, run_id, namespace, since, episode_id in sorted(tenures):
            times, episodes = self._by_name.setdefault((execution_id, run_id, namespace), ([], []))
            times.append(since)
            episodes.append(episode_id)

    def episode_of(
        self, execution: str | None, namespace: str | None, run: str | None, at: datetime
    ) -> str | None:
        found = self._by_name.get((execution, "", "") if execution else ("", run, namespace or ""))
        index = bisect_right(found[0], at) if found else 0
        return (found[1][index - 1] or None) if found and index else None


def execution_tenures(marks: Iterable[Mark]) -> list[Tenure]:
    """An execution that starts again becomes `id~2`."""
    by_execution = defaultdict(list)
    for mark in marks:
        by_execution[mark.execution_id].append(mark)
    tenures = []
    for execution, own in by_execution.items():
        starts = _starts(own)
        if starts and starts[0] - min(mark.at for mark in own) <= _LONGEST_PRELUDE:
            del starts[0]
        tenures.append(Tenure(execution, "", "", BEGINNING, execution))
        tenures += [Tenure(execution, "", "", at, f"{execution}~{n}") for n, at in enumerate(starts, start=2)]
    return tenures


def _starts(marks: list[Mark]) -> list[datetime]:
    """The monitor's row and the start message that follows it are one start."""
    announced = sorted({mark.at for mark in marks if mark.start > 0})
    starts = set()
    for at in sorted({mark.at for mark in marks if mark.start < 0}):
        near = [other for other in announced if at - _SKEW <= other <= at + _LONGEST_PRELUDE]
        same = min(near, key=lambda other: abs(other - at), default=at)
        announced = [other for other in announced if other != same]
        starts.add(min(at, same))
    return sorted(starts.union(announced))


def run_tenures(marks: Iterable[Mark], runs: Collection[str], executions: Tenures) -> list[Tenure]:
    """A run belongs to the episode that last claimed it. A run that one namespace uses needs no namespace."""
    tenures = []
    for run, claims in _claims(marks, runs, executions).items():
        owners: dict[str, dict[datetime, str]] = defaultdict(dict)
        for mark, episode in claims:
            owners[mark.namespace][mark.at] = episode
            if mark.namespace:
                rivals = {other.namespace for other, _ in claims if abs(other.at - mark.at) < _SAME_USE}
                owners[""].setdefault(mark.at, "" if rivals - {"", mark.namespace} else episode)
        for namespace, owned in owners.items():
            previous = None
            for at, episode in sorted(owned.items()):
                if episode != previous:
                    since = at - _EARLIEST_CLAIM if previous is None else at
                    tenures.append(Tenure("", run, namespace, since, episode))
                previous = episode
    return tenures


def _claims(
    marks: Iterable[Mark], runs: Collection[str], executions: Tenures
) -> dict[str, list[tuple[Mark, str]]]:
    """An agent that serves two executions may name one's id with the other's run; that takes no run away."""
    first_runs: dict[str, str] = {}
    mentions = defaultdict(list)
    for mark in sorted(marks, key=lambda mark: (mark.at, mark)):
        if mark.run_id and (episode := executions.episode_of(mark.execution_id, None, None, mark.at)):
            first_runs.setdefault(episode, mark.run_id)
            if mark.run_id in runs:
                mentions[mark.run_id].append((mark, episode))
    claims = {}
    for run, mentioned in mentions.items():
        owned = [(mark, episode) for mark, episode in mentioned if first_runs[episode] == run]
        claims[run] = [
            (mark, episode)
            for mark, episode in mentioned
            if first_runs[episode] == run
            or not any(
                own.namespace == mark.namespace and abs(own.at - mark.at) < _SAME_USE for own, _ in owned
            )
        ]
    return claims
