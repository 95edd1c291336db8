"""Which episode an execution id, or a run, means at each time. Pure, and independent of the order of arrival."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from episoded.capture.parsing.times import BEGINNING

# Traffic longer than this before an execution's first known start belongs to an earlier use of its id.
_LONGEST_LEAD_IN = timedelta(minutes=10)
# A run's first episode also takes the messages that came this long before anything named it.
_EARLIEST_RUN_MESSAGE = timedelta(hours=1)
# A monitor that is reset gives run numbers out again. Mentions this close together are taken for one use.
_SAME_USE = timedelta(days=1)
_CLOCK_SKEW = timedelta(minutes=1)


class MentionKind(StrEnum):
    FIRST = "first"  # the earliest message that names the execution with this namespace and run
    START = "start"  # a start message; its `occurrence` is its position
    MONITOR = "monitor"  # the monitor's row; its `occurrence` is its start time, in milliseconds


class Mention(NamedTuple):
    """A time at which an execution was named. '' stands for a missing namespace or run."""

    execution_id: str
    namespace: str
    run_id: str
    kind: str
    occurrence: int
    at: datetime

    @property
    def key(self) -> tuple[str, str, str, str, int]:
        return self.execution_id, self.namespace, self.run_id, self.kind, self.occurrence


class EpisodeRange(NamedTuple):
    """Either the execution id or the run is ''. So is the episode, where a run could mean two."""

    execution_id: str
    run_id: str
    namespace: str
    since: datetime
    episode_id: str

    @property
    def name(self) -> tuple[str, str, str]:
        return self.execution_id, self.run_id, self.namespace


class EpisodeRanges:
    """Assigns messages, the monitor's executions and PanDA's tasks to episodes."""

    def __init__(self, ranges: Iterable[EpisodeRange]) -> None:
        self._starts: dict[tuple[str, str | None, str], list[datetime]] = defaultdict(list)
        self._episodes: dict[tuple[str, str | None, str], list[str]] = defaultdict(list)
        self._by_run: dict[str, list[EpisodeRange]] = defaultdict(list)
        for each in sorted(ranges):
            self._starts[each.name].append(each.since)
            self._episodes[each.name].append(each.episode_id)
            self._by_run[each.run_id].append(each)

    def episode_of(
        self, execution_id: str | None, namespace: str | None, run_id: str | None, at: datetime
    ) -> str | None:
        """By the execution id if there is one, and otherwise by the namespace and run."""
        name = (execution_id, "", "") if execution_id else ("", run_id, namespace or "")
        index = bisect_right(self._starts.get(name, ()), at)
        return (self._episodes[name][index - 1] or None) if index else None

    def latest_episode_of_run(self, run_id: str, at: datetime) -> str | None:
        """For PanDA, which knows no namespaces: the episode that last took this run number, in any of them."""
        taken = [
            each for each in self._by_run.get(run_id, ()) if run_id and each.episode_id and each.since <= at
        ]
        return min(taken, key=lambda each: (at - each.since, each.episode_id)).episode_id if taken else None


def execution_ranges(mentions: Iterable[Mention]) -> list[EpisodeRange]:
    """An execution that starts again becomes `id~2`."""
    by_execution = defaultdict(list)
    for mention in mentions:
        by_execution[mention.execution_id].append(mention)
    ranges = []
    for execution, own in by_execution.items():
        starts = _starts(own)
        if starts and starts[0] - min(mention.at for mention in own) <= _LONGEST_LEAD_IN:
            del starts[0]
        ranges.append(EpisodeRange(execution, "", "", BEGINNING, execution))
        ranges += [
            EpisodeRange(execution, "", "", at, f"{execution}~{n}") for n, at in enumerate(starts, start=2)
        ]
    return ranges


def _starts(mentions: list[Mention]) -> list[datetime]:
    """The monitor's row and the start message that follows it are one start."""
    announced = sorted({each.at for each in mentions if each.kind == MentionKind.START})
    starts = set()
    for at in sorted({each.at for each in mentions if each.kind == MentionKind.MONITOR}):
        near = [other for other in announced if at - _CLOCK_SKEW <= other <= at + _LONGEST_LEAD_IN]
        same = min(near, key=lambda other: abs(other - at), default=at)
        announced = [other for other in announced if other != same]
        starts.add(min(at, same))
    return sorted(starts.union(announced))


def run_ranges(
    mentions: Iterable[Mention], runs: Collection[str], executions: EpisodeRanges
) -> list[EpisodeRange]:
    """A run belongs to the episode that named it last. A run that only one namespace uses needs no namespace."""
    ranges = []
    for run, uses in _uses_of_runs(mentions, runs, executions).items():
        owners: dict[str, dict[datetime, str]] = defaultdict(dict)
        for mention, episode in uses:
            owners[mention.namespace][mention.at] = episode
            if mention.namespace:
                namespaces = {other.namespace for other, _ in uses if abs(other.at - mention.at) < _SAME_USE}
                owners[""].setdefault(mention.at, "" if namespaces - {"", mention.namespace} else episode)
        for namespace, owned in owners.items():
            previous = None
            for at, episode in sorted(owned.items()):
                if episode != previous:
                    since = at - _EARLIEST_RUN_MESSAGE if previous is None else at
                    ranges.append(EpisodeRange("", run, namespace, since, episode))
                previous = episode
    return ranges


def _uses_of_runs(
    mentions: Iterable[Mention], runs: Collection[str], executions: EpisodeRanges
) -> dict[str, list[tuple[Mention, str]]]:
    """For each run, the mentions that take it for an episode, each with that episode.

    An agent that serves two executions may name one's id with the other's run. Such a mention is left out.
    """
    first_runs: dict[str, str] = {}
    by_run = defaultdict(list)
    for mention in sorted(mentions, key=lambda mention: (mention.at, mention)):
        if mention.run_id and (
            episode := executions.episode_of(mention.execution_id, None, None, mention.at)
        ):
            first_runs.setdefault(episode, mention.run_id)
            if mention.run_id in runs:
                by_run[mention.run_id].append((mention, episode))
    uses = {}
    for run, mentioned in by_run.items():
        by_owners = [mention for mention, episode in mentioned if first_runs[episode] == run]
        uses[run] = [
            (mention, episode)
            for mention, episode in mentioned
            if first_runs[episode] == run
            or not any(
                own.namespace == mention.namespace and abs(own.at - mention.at) < _SAME_USE
                for own in by_owners
            )
        ]
    return uses
