"""Which earlier message each message most likely answers. A rule for every earlier one would alert many times over."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from statistics import median

from episoded.analysis.learning.rules.flow import Flow
from episoded.analysis.learning.rules.matching import Matcher
from episoded.analysis.learning.words import stems_of

_MOST_RECENT = 10
_FEWEST_FOR_SPREAD = 12
# Independent waits differ from one to the next by about a third of their spread.
_LONGEST_STEP_IN_A_QUEUE = 0.15
_Pair = tuple[str, str]


class Causes:
    def __init__(self, flow: Flow, matcher: Matcher) -> None:
        self._flow, self._matcher = flow, matcher
        self._referring: dict[str, list[dict[int, int]]] = defaultdict(list)
        for (_, later), originals in matcher.originals.items():
            self._referring[later].append(originals)
        waits: dict[_Pair, list[float]] = defaultdict(list)
        for row, earlier in self._walk(()):
            for each in earlier:
                waits[flow.types[each], flow.types[row]].append(flow.at[row] - flow.at[each])
        self._counts = Counter({pair: len(each) for pair, each in waits.items()})
        self._spreads = {
            pair: _spread(each) for pair, each in waits.items() if len(each) >= _FEWEST_FOR_SPREAD
        }
        self._queued = {pair for pair in self._spreads if _drifts(waits[pair])}
        stems = {name: stems_of(name) for name in flow.rows_of}
        uses = Counter(stem for each in stems.values() for stem in each)
        common = {stem for stem, count in uses.items() if count > max(2, len(stems) / 2)}
        self._related = {pair for pair in waits if (stems[pair[0]] & stems[pair[1]]) - common}
        self._requests = {first for first, _ in self._related}
        self._racing = {name for pair in waits if self._race(*pair) for name in pair}

    def effects(self, bystanders: Collection[str] = ()) -> dict[str, Counter[str]]:
        """For each type, how many messages of each other type it caused. `bystanders` cause nothing."""
        types = self._flow.types
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for row, earlier in self._walk(bystanders):
            if earlier:
                found[self._cause(types[row], [types[each] for each in earlier])][types[row]] += 1
        return found

    def _walk(self, bystanders: Collection[str]) -> Iterator[tuple[int, list[int]]]:
        """Each message, with those that it may answer, the latest first."""
        flow, shared = self._flow, self._matcher.shared
        answered: set[tuple[int, str]] = set()
        for rows in flow.episodes:
            latest: dict[str, int] = {}
            answered.clear()
            for row in rows:
                name = flow.types[row]
                earlier = [each[row] for each in self._referring.get(name, ()) if row in each]
                earlier.sort(key=lambda each: (flow.at[each], each), reverse=True)
                if not earlier:
                    earlier = [
                        each
                        for other, each in reversed(latest.items())
                        if other != name and (name, other) not in shared and (other, name) not in shared
                    ]
                yield row, [each for each in earlier if (each, name) not in answered]
                answered.update((each, name) for each in earlier)
                if name not in bystanders:
                    latest.pop(name, None)
                    latest[name] = row
                    if len(latest) > _MOST_RECENT:
                        del latest[next(iter(latest))]

    def _cause(self, name: str, earlier: list[str]) -> str:
        """The latest, unless it only runs beside this message."""
        earlier = [each for each in earlier if not self._race(each, name)] or earlier
        # Of several requests that are sent together, an answer belongs to the one that it is named after.
        for each in earlier if name in self._racing else ():
            if (each, name) in self._related:
                earlier = earlier[earlier.index(each) :]
                break
            if each not in self._requests:
                break
        # The wait since a message's cause varies less than the wait since another effect of that cause.
        # A wait in a queue says nothing: it varies with the queue's length, whatever the cause.
        cause = earlier[0]
        for each in earlier[1:]:
            if (cause, name) in self._queued:
                break
            near, far = (self._spreads.get((one, name)) for one in (cause, each))
            if near is not None and far is not None and far < 0.7 * near - 0.002:
                cause = each
        return cause

    def _race(self, one: str, other: str) -> bool:
        """Whether they come in either order."""
        is_once = one not in self._flow.repeated and other not in self._flow.repeated
        return is_once and self._counts[other, one] > 0.02 * self._counts[one, other]


def _spread(waits: list[float]) -> float:
    ordered = sorted(waits)
    return ordered[len(waits) * 9 // 10] - ordered[len(waits) // 10]


def _drifts(waits: list[float]) -> bool:
    """Whether each wait is close to the one before, as in a queue that grows or shrinks."""
    return median(abs(b - a) for a, b in pairwise(waits)) < _LONGEST_STEP_IN_A_QUEUE * _spread(waits)
