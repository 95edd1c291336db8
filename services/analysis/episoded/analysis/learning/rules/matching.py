"""Which follow-up answers which message: by their episode, by a value that they share, or in turn."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from episoded.analysis.learning import words
from episoded.analysis.learning.fields.keys import KeyFinder
from episoded.analysis.learning.rules.flow import Flow
from episoded.analysis.learning.traffic import Column
from episoded.capture.parsing.times import REORDERING

_MOST_COLUMNS = 4
_SKEW = REORDERING.total_seconds()


class Shared(NamedTuple):
    """Where a message and its follow-up have the same value."""

    original: Column
    follow_up: Column


class Matcher:
    def __init__(self, flow: Flow, finder: KeyFinder) -> None:
        self._flow = flow
        self.shared: dict[tuple[str, str], Shared] = {}
        """By the types of a message that repeats and of a later one that refers to it."""
        self.originals: dict[tuple[str, str], dict[int, int]] = {}
        """For each such pair, the original of each later message."""
        merits: dict[tuple[str, str], tuple[object, ...]] = {}
        for column, types in self._identifying(finder).items():
            known: dict[tuple[int, int], list[int]] = defaultdict(list)
            for row, code in column:
                if flow.types[row] in types and row in flow.episode_of:
                    known[flow.episode_of[row], code].append(row)
            for other in (column, *finder.sharing_values(column)):
                for pair, found in self._references(known, other) if other.can_match else ():
                    merit = (len(set(found.values())), not column.is_small_number, other is column)
                    if pair not in merits or merit > merits[pair]:
                        merits[pair], self.shared[pair], self.originals[pair] = (
                            merit,
                            Shared(column, other),
                            found,
                        )

    def _identifying(self, finder: KeyFinder) -> dict[Column, set[str]]:
        """The columns that tell an episode's messages of one type apart, each with those types."""
        flow = self._flow
        found: dict[Column, set[str]] = defaultdict(set)
        taken: Counter[str] = Counter()
        columns = [column for column in finder.columns if column.can_match and len(column.texts) > 1]
        columns.sort(
            key=lambda each: (words.names_a_message_id(each.words), not words.names_an_id(each.words))
        )
        for column in columns if flow.repeated else ():
            if not any(taken[name] < _MOST_COLUMNS for name in flow.repeated):
                break
            values = {
                (flow.types[row], flow.episode_of[row], code)
                for row, code in column
                if flow.types[row] in flow.repeated and row in flow.episode_of
            }
            is_shared = len(set(column.codes)) < len(column) or finder.sharing_values(column)
            for name, count in Counter(name for name, _, _ in values).items() if is_shared else ():
                messages, episodes = len(flow.rows_of[name]), flow.episodes_with[name]
                if count - episodes >= 0.9 * (messages - episodes) and taken[name] < _MOST_COLUMNS:
                    found[column].add(name)
                    taken[name] += 1
        return found

    def _references(
        self, known: dict[tuple[int, int], list[int]], column: Column
    ) -> Iterator[tuple[tuple[str, str], dict[int, int]]]:
        flow = self._flow
        found: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
        for row, code in column:
            for original in known.get((flow.episode_of.get(row, -1), code), ())[:20]:
                if flow.types[original] != flow.types[row]:
                    found[flow.types[original], flow.types[row]].setdefault(row, original)
        for (first, second), originals in found.items():
            is_usual = len(originals) >= 0.8 * min(len(flow.rows_of[first]), len(flow.rows_of[second]))
            later = sum(flow.at[row] >= flow.at[original] for row, original in originals.items())
            tied = sum(
                flow.at[row] == flow.at[original] and row < original for row, original in originals.items()
            )
            if is_usual and later >= 0.95 * len(originals) and tied < 0.5 * len(originals):
                yield (first, second), originals

    def shared_by_all(self, message: str, follow_ups: Sequence[str]) -> Shared | None:
        found = {self.shared.get((message, name)) for name in follow_ups}
        return found.pop() if len(found) == 1 else None

    def waits(self, message: str, follow_ups: Sequence[str], sender: str | None = None) -> dict[int, float]:
        """For each answered message, the seconds until its answer, as the verdicts would pair them."""
        flow = self._flow
        rows = [
            row for name in follow_ups for row in flow.rows_of[name] if sender in (None, flow.senders[row])
        ]
        rows.sort(key=flow.at.__getitem__)
        waits: dict[int, float] = {}
        if self.shared_by_all(message, follow_ups):
            for row in rows:
                if (original := self.originals[message, flow.types[row]].get(row)) is not None:
                    waits.setdefault(original, flow.at[row] - flow.at[original])
            return waits
        open_rows: dict[int, deque[int]] = defaultdict(deque)
        for row in flow.rows_of[message]:
            open_rows[flow.episode_of[row]].append(row)
        in_turn = message in flow.repeated
        for row in rows:
            waiting = open_rows.get(flow.episode_of[row])
            skew = 0 if in_turn or flow.types[row] in flow.repeated else _SKEW
            while waiting and flow.at[waiting[0]] <= flow.at[row] + skew:
                original = waiting.popleft()
                waits[original] = flow.at[row] - flow.at[original]
                if in_turn:
                    break
        return waits
