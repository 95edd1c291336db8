"""Shapes of traffic: how the numbered jobs are divided among episodes."""

from typing import NamedTuple


class Place(NamedTuple):
    episode: int
    is_first: bool
    is_last: bool


class Batches:
    """Episodes of up to 2,000 jobs, one after another."""

    faulty_every = 4
    """One episode in so many has planted faults. The others show that no false alert hides in a true one."""

    def __init__(self, total):
        self._total, self._size = total, min(2000, max(10, total // 24))

    def place(self, number):
        episode, place = divmod(number, self._size)
        return Place(episode, place == 0, place == self._size - 1 or number == self._total - 1)

    def fields(self, _number):
        """What its messages carry besides the usual."""
        return {}


class Tiny(Batches):
    """Episodes of three messages, all with the same run number."""

    def __init__(self, total):
        self._total, self._size = total, 1
        self.faulty_every = max(4, total // 60)

    def fields(self, _number):
        return {"run_id": "1"}


class Interleaved(Batches):
    """Twenty-four episodes that all last for the whole run. Every 200th body has 50 kB."""

    _AT_ONCE = 24

    def place(self, number):
        return Place(number % self._AT_ONCE, number < self._AT_ONCE, number >= self._total - self._AT_ONCE)

    def fields(self, number):
        return {"padding": "x" * 50_000} if number % 200 == 199 else {}


SHAPES = {"batches": Batches, "tiny": Tiny, "interleaved": Interleaved}
