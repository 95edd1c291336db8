"""Types whose messages are numbered within an episode, or whose total is announced."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from episoded.analysis.learning import words
from episoded.analysis.learning.rules.flow import Flow
from episoded.analysis.learning.rules.follow_ups import FollowUp
from episoded.analysis.learning.support import Support, allowance, support_of
from episoded.analysis.learning.traffic import Column

_FEWEST_EPISODES = 3
_SHORTEST_WAIT = 30
_Numbers = dict[int, list[int]]
"""By episode."""


class Total(NamedTuple):
    message: str
    column: Column
    support: Support


class Count(NamedTuple):
    message: str
    sequence: Column | None
    support: Support
    """Of the sequence in messages, or else of the total in episodes."""
    total: Total | None
    within: int


def find_counts(flow: Flow, follow_ups: list[FollowUp]) -> Iterator[Count]:
    # An answer repeats its original's number. Counting both would report each loss twice.
    answers = {
        name
        for each in follow_ups
        if each.message in flow.repeated and not each.support.doubt
        for name in each.types
    }
    counted = [name for name in flow.rows_of if name in flow.repeated - answers]
    if not counted:
        return
    columns = [each for each in flow.traffic.in_messages() if each.is_small_number and each.can_match]
    sequences: dict[str, tuple[Column, Support, _Numbers]] = {}
    announced: list[tuple[str, Column, dict[int, int]]] = []
    for column in columns:
        for name, numbers in _numbers_by_type(flow, column).items():
            if name not in flow.repeated:
                announced.append((name, column, {episode: each[0] for episode, each in numbers.items()}))
            elif name in counted and name not in sequences and (support := _as_sequence(flow, name, numbers)):
                sequences[name] = column, support, numbers
    for name in counted:
        column_of_name, support, numbers = sequences.get(name, (None, None, {}))
        sizes = Counter(flow.episode_of[row] for row in flow.rows_of[name])
        totals = filter(None, (_as_total(flow, sizes, numbers, *each) for each in announced))
        total = max(totals, key=lambda each: (not each.support.doubt, each.support.held), default=None)
        if support and total and total.support.doubt and not support.doubt:
            total = None
        if support := support or (total and total.support):
            yield Count(name, column_of_name, support, total, _within(flow, name, total))


def _numbers_by_type(flow: Flow, column: Column) -> dict[str, _Numbers]:
    found: dict[str, _Numbers] = defaultdict(lambda: defaultdict(list))
    for row, number in column:
        if row in flow.episode_of:
            found[flow.types[row]][flow.episode_of[row]].append(number)
    return found


def _as_sequence(flow: Flow, name: str, numbers: _Numbers) -> Support | None:
    seen = sum(map(len, numbers.values()))
    if seen < len(flow.rows_of[name]) or any(len(set(each)) < len(each) for each in numbers.values()):
        return None
    from_the_first = [each for each in numbers.values() if min(each) <= 1]
    span = sum(max(each) - min(each) + 1 for each in numbers.values())
    if len(from_the_first) < 0.7 * len(numbers) or seen < 0.8 * span:
        return None
    outcomes = []
    for each in numbers.values():
        present = set(each)
        outcomes += [number in present for number in range(min(each), max(each) + 1)]
    return support_of(outcomes)


def _as_total(
    flow: Flow, sizes: Counter[int], numbers: _Numbers, message: str, column: Column, values: dict[int, int]
) -> Total | None:
    def expected(episode: int) -> int:
        own = numbers.get(episode)
        return max(own) + (min(own) == 0) if own else sizes[episode]

    is_named = words.names_a_total(column.words)
    # A total in the first message is ahead of an episode that the recording cuts off.
    cases = [
        expected(episode) == total
        for episode, total in values.items()
        if expected(episode) >= total or not flow.is_recent(flow.episodes[episode][-1], _SHORTEST_WAIT)
    ]
    if sum(cases) < max(1, 0.5 * len(cases)) or not (is_named or len(set(values.values())) > 2):
        return None
    return Total(message, column, support_of(cases, 1 if is_named and numbers else _FEWEST_EPISODES))


def _within(flow: Flow, name: str, total: Total | None) -> int:
    """A total may be announced long before the last message that it counts."""
    last = {flow.episode_of[row]: flow.at[row] for row in flow.rows_of[name]}
    rows = flow.rows_of[total.message] if total else ()
    return allowance([last.get(flow.episode_of[row], 0) - flow.at[row] for row in rows], _SHORTEST_WAIT)
