"""The roster: the agents that a run's own parameters enable."""

from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta

# Agents that are launched together with a run need a moment to register.
START_UP_TIME = timedelta(seconds=5)


def absent_kinds(
    roster: Iterable[Collection[str]], present: Collection[str], expected: Collection[str]
) -> Iterator[str]:
    """Each entry of the roster lists the kinds that its agent may be of.

    Only a kind of which something is `expected` is reported: without the others, nothing is lost.
    """
    for kinds in roster:
        if not any(kind in present for kind in kinds):
            yield from (kind for kind in kinds if kind in expected)
