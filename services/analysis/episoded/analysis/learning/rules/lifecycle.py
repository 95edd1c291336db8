"""What starts and ends an episode, and how long it may be silent."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from episoded.analysis.learning.rules.flow import Flow
from episoded.analysis.learning.rules.follow_ups import FollowUp
from episoded.analysis.learning.support import SHORTEST_WAIT, Support, allowance, support_of, usual_longest

_FEWEST_EPISODES = 3
_SHORTEST_STALE = 300


class Lifecycle(NamedTuple):
    starts: list[str]
    start_support: Support
    ends: list[str]
    end_support: Support
    drain: int
    longest_silence: float
    stale_after: int


def find_lifecycle(flow: Flow, follow_ups: list[FollowUp]) -> Lifecycle:
    types, at = flow.types, flow.at
    first = Counter(types[rows[0]] for rows in flow.episodes)
    # A second start begins a new episode, so a type that ever repeats is none.
    starts = [
        name
        for name, count in first.most_common()
        if count >= 0.8 * flow.episodes_with[name]
        and len(flow.rows_of[name]) <= 1.005 * flow.episodes_with[name]
    ]
    begun = [types[rows[0]] in starts for rows in flow.episodes]
    start_support = Support(sum(begun), len(begun), support_of([True] * sum(begun), _FEWEST_EPISODES).doubt)
    silences = [max((at[b] - at[a] for a, b in pairwise(rows)), default=0) for rows in flow.episodes]
    longest = usual_longest(silences)

    sure = [each for each in follow_ups if not each.support.doubt]
    ends, tails = _ends(flow, {*starts, *(each.message for each in sure)})
    lossy = {flow.episode_of[row] for each in sure for row in each.unanswered}
    ended = {rows[-1] for rows in flow.episodes if any(types[row] in ends for row in rows)}
    last_rows = [
        rows[-1]
        for number, rows in enumerate(flow.episodes)
        if rows[-1] in ended or not (number in lossy or any(map(flow.has_failed, rows)))
    ]
    end_support = flow.support(last_rows, ended, 1.5 * longest, _FEWEST_EPISODES)
    stale_after = allowance([*silences, *(allowance(each.waits) / 2 for each in sure)], _SHORTEST_STALE)
    return Lifecycle(starts, start_support, ends, end_support, allowance(tails), longest, stale_after)


def _ends(flow: Flow, unfit: set[str]) -> tuple[list[str], list[float]]:
    """The types that come once, with little after them; and the longest silences after them."""
    types, at = flow.types, flow.at
    last: Counter[str] = Counter()
    tails: dict[str, list[float]] = defaultdict(list)
    is_short: Counter[str] = Counter()
    for rows in flow.episodes:
        once = [row for row in rows if types[row] not in flow.repeated]
        last.update(types[row] for row in once[-1:])
        silence, later = 0.0, at[rows[-1]]
        for row in reversed(rows):
            silence, later = max(silence, later - at[row]), at[row]
            if types[row] not in flow.repeated:
                tails[types[row]].append(silence)
                is_short[types[row]] += at[rows[-1]] - at[row] <= max(SHORTEST_WAIT, at[row] - at[rows[0]])
    ends = [
        name
        for name, count in last.most_common()
        if name not in unfit and count >= 0.2 * len(tails[name]) and is_short[name] >= 0.9 * len(tails[name])
    ]
    return ends, [tail for name in ends for tail in tails[name]]
