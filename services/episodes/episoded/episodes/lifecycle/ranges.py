"""Which episode an execution id, or a run, means at each time. Pure, and independent of the order of arrival."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from episoded.capture.parsing.times import BEGINNING

# Traffic longer than this before an execution's first known start belongs to an earlier use of its id.
_LONGEST_LEAD_IN = timedelta(minutes=10)
# A run's first episode also takes the messages that came this long before anything named it.
_EARLIEST_RUN_MESSAGE = timedelta(hours=1)
# A monitor that is reset gives run numbers out again. Mentions this close together are taken for one use.
SAME_USE = timedelta(days=1)
_CLOCK_SKEW = timedelta(minutes=1)
_SINCE = attrgetter("since")


class MentionKind(StrEnum):
    FIRST = "first"  # the earliest message that names the execution with this namespace and run
    START = "start"  # a start message; its `occurrence` is a hash of its content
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
            if each.run_id and each.episode_id:
                self._by_run[each.run_id].append(each)
        for own in self._by_run.values():
            own.sort(key=attrgetter("since", "episode_id"))

    def episode_of(
        self, execution_id: str | None, namespace: str | None, run_id: str | None, at: datetime
    ) -> str | None:
        """By the execution id if there is one, and otherwise by the namespace and run."""
        name = (execution_id, "", "") if execution_id else ("", run_id, namespace or "")
        index = bisect_right(self._starts.get(name, ()), at)
        return (self._episodes[name][index - 1] or None) if index else None

    def latest_episode_of_run(self, run_id: str, at: datetime) -> str | None:
        """For PanDA, which knows no namespaces: the episode that last took this run number, in any of them."""
        taken = self._by_run.get(run_id, [])
        index = bisect_right(taken, at, key=_SINCE)
        return taken[bisect_left(taken, taken[index - 1].since, key=_SINCE)].episode_id if index else None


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
    latest_first = sorted(mentions, key=attrgetter("at"), reverse=True)
    by_content = {each.occurrence: each.at for each in latest_first if each.kind == MentionKind.START}
    announced = sorted(set(by_content.values()))
    starts = set()
    for at in sorted({each.at for each in mentions if each.kind == MentionKind.MONITOR}):
        near = announced[
            bisect_left(announced, at - _CLOCK_SKEW) : bisect_right(announced, at + _LONGEST_LEAD_IN)
        ]
        same = min(near, key=lambda other: abs(other - at), default=at)
        if near:
            del announced[bisect_left(announced, same)]
        starts.add(min(at, same))
    return sorted(starts.union(announced))


def run_ranges(
    mentions: Iterable[Mention], runs: Collection[str], executions: EpisodeRanges
) -> list[EpisodeRange]:
    """A run belongs to the episode that named it last. A run that only one namespace uses needs no namespace."""
    ranges = []
    for run, uses in _uses_of_runs(mentions, runs, executions).items():
        owners: dict[str, dict[datetime, str]] = defaultdict(dict)
        shared = _shared_with_other_namespaces([mention for mention, _ in uses if mention.namespace])
        for mention, episode in uses:
            owners[mention.namespace][mention.at] = episode
            if mention.namespace:
                owners[""].setdefault(mention.at, "" if mention in shared else episode)
        for namespace, owned in owners.items():
            previous = None
            for at, episode in sorted(owned.items()):
                if episode != previous:
                    since = at - _EARLIEST_RUN_MESSAGE if previous is None else at
                    ranges.append(EpisodeRange("", run, namespace, since, episode))
                previous = episode
    return ranges


def _shared_with_other_namespaces(mentions: Sequence[Mention]) -> set[Mention]:
    """Of one run's mentions, given in order of time: those near which another namespace uses the run."""
    shared = set()
    for ordered in (mentions, mentions[::-1]):
        nearest_other = None
        for previous, mention in pairwise(ordered):
            if previous.namespace != mention.namespace:
                nearest_other = previous
            if nearest_other and abs(nearest_other.at - mention.at) < SAME_USE:
                shared.add(mention)
    return shared


def _uses_of_runs(
    mentions: Iterable[Mention], runs: Collection[str], executions: EpisodeRanges
) -> dict[str, list[tuple[Mention, str]]]:
    """For each run, the mentions that take it for an episode, each with that episode.

    An agent that serves two executions may name one's id with the other's run. Such a mention is left out.
    """
    placed = _with_episodes(mentions, executions)
    first_runs = _first_runs(placed)
    owned_at: dict[tuple[str, str], list[datetime]] = defaultdict(list)
    for mention, episode in placed:
        if first_runs[episode] == mention.run_id:
            owned_at[mention.run_id, mention.namespace].append(mention.at)
    uses = defaultdict(list)
    for mention, episode in placed:
        if mention.run_id in runs:
            times = owned_at[mention.run_id, mention.namespace]
            has_owner = bisect_right(times, mention.at - SAME_USE) < bisect_left(times, mention.at + SAME_USE)
            if first_runs[episode] == mention.run_id or not has_owner:
                uses[mention.run_id].append((mention, episode))
    return uses


def runs_settled_before(
    since: Mapping[str, datetime],
    latest_before: Collection[Mention],
    changed: Collection[Mention],
    related: Collection[Mention],
) -> set[str]:
    """The runs whose ranges before `since` stay as they are, and whose later ones need only `latest_before` of them.

    `latest_before` has each run's last mentions before `since` in each namespace. A changed mention bears on
    those up to a day before it, but only if its namespace did not own the run already in that day.
    """
    if not latest_before:
        return set()
    settled = set(since) - borrowed_runs(latest_before, related)
    owned_lately = {
        (each.run_id, each.namespace) for each in latest_before if since[each.run_id] - each.at < SAME_USE
    }
    return settled - {each.run_id for each in changed if (each.run_id, each.namespace) not in owned_lately}


def borrowed_runs(some: Collection[Mention], related: Collection[Mention]) -> set[str]:
    """The runs that any of these mentions names, although its episode had named another run first."""
    executions = EpisodeRanges(execution_ranges(related))
    first_runs = _first_runs(_with_episodes(related, executions))
    return {
        each.run_id
        for each, episode in _with_episodes(some, executions)
        if first_runs[episode] != each.run_id
    }


def _with_episodes(mentions: Iterable[Mention], executions: EpisodeRanges) -> list[tuple[Mention, str]]:
    """Those that name a run, in order of time."""
    return [
        (mention, episode)
        for mention in sorted(mentions, key=lambda mention: (mention.at, mention))
        if mention.run_id and (episode := executions.episode_of(mention.execution_id, None, None, mention.at))
    ]


def _first_runs(placed: Sequence[tuple[Mention, str]]) -> dict[str, str]:
    return {episode: mention.run_id for mention, episode in reversed(placed)}
