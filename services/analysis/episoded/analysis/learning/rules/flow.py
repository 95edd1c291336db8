"""Traffic whose types, episodes and senders are known."""

from collections import Counter, defaultdict
from collections.abc import Container

from episoded.analysis.learning.fields.keys import Key
from episoded.analysis.learning.support import FEWEST_CASES, Support, support_of
from episoded.analysis.learning.traffic import Traffic


class Flow:
    def __init__(
        self,
        traffic: Traffic,
        types: list[str | None],
        keys: list[Key],
        senders: list[str | None],
        dead: set[int],
    ) -> None:
        self.traffic, self.at, self.keys, self.senders = traffic, traffic.at, keys, senders
        self.types = [name or "" for name in types]
        self.episodes = [
            rows for key in keys for group in key.groups(self.at) if (rows := self._unique(group))
        ]
        """The rows of each, in the order of time."""
        self.episode_of = {row: number for number, rows in enumerate(self.episodes) for row in rows}
        self.rows_of: dict[str, list[int]] = defaultdict(list)
        """By type, in the order of time. Only messages in episodes."""
        for row in sorted(sorted(self.episode_of), key=self.at.__getitem__):
            self.rows_of[self.types[row]].append(row)
        self.episodes_with = Counter(
            name for rows in self.episodes for name in {self.types[row] for row in rows}
        )
        self.repeated = {
            name for name, rows in self.rows_of.items() if len(rows) > 1.02 * self.episodes_with[name]
        }
        """The types that an episode may have more than once."""
        self._dead = dead

    def _unique(self, rows: list[int]) -> list[int]:
        """Equal bodies are attempts at one piece of work."""
        first: dict[tuple[str, int], int] = {}
        for row in rows:
            if self.types[row]:
                first.setdefault((self.types[row], self.traffic.digests[row]), row)
        return list(first.values())

    def has_failed(self, row: int) -> bool:
        """Whether it was dead-lettered."""
        return self.traffic.digests[row] in self._dead

    def is_recent(self, row: int, wait: float) -> bool:
        """Whether its recording ended less than `wait` seconds later."""
        return self.traffic.recorded_until[row] - self.at[row] < wait

    def support(
        self, rows: list[int], met: Container[int], wait: float, fewest: int = FEWEST_CASES
    ) -> Support:
        """What is due within `wait` may be yet to come for the last rows, if the earlier ones bear the rule out.

        Leaving out just those that were not met would make any rule hold in a short recording.
        """
        of_all = support_of([row in met for row in rows], fewest)
        earlier = support_of([row in met for row in rows if not self.is_recent(row, wait)], fewest)
        if earlier.doubt:
            return of_all
        return Support(of_all.held, of_all.held + earlier.cases - earlier.held)
