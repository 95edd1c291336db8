"""What a profile's shell patterns say of a destination: who sends there, and whether it holds copies. Pure."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from episoded.schemas.profile import Redelivery

_PREFIX = re.compile("^/(?:topic|queue)/")
_WILDCARD = re.compile(r"\[.+?\]|[*?]")


class Copy(NamedTuple):
    """What a message on a retry or dead-letter destination is."""

    is_dead_letter: bool
    original_destination: str | None
    """What the pattern's first `*` stands for: `orders` in `orders.retry`. None where it has no star."""


def sender_of(senders: dict[str, str], msg_type: str | None, destination: str | None) -> str | None:
    """The pattern with the most plain characters wins, because a stored table keeps no order. Then a type does."""
    matches = [
        (-len(_WILDCARD.sub("", pattern)), rank, pattern)
        for rank, name in enumerate((msg_type, *_spellings(destination)))
        for pattern in senders
        if name and _matches(name, pattern)
    ]
    return senders[min(matches)[2]] if matches else None


def copy_at(redelivery: Redelivery, destination: str | None) -> Copy | None:
    """Dead letters come first, because their destination may be named after a retry's: `orders.retry.dlq`."""
    for is_dead_letter, patterns in ((True, redelivery.dead_letters), (False, redelivery.retries)):
        for name in _spellings(destination):
            for pattern in patterns:
                if _matches(name, pattern):
                    original = _first_star(name, pattern)
                    # The stem is shorter each time, so this ends.
                    inner = copy_at(redelivery, original) if original and original != name else None
                    return Copy(is_dead_letter, inner.original_destination if inner else original)
    return None


def _spellings(destination: str | None) -> list[str]:
    """A STOMP destination, with and without its prefix."""
    return list(dict.fromkeys((destination, _PREFIX.sub("", destination)))) if destination else []


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _first_star(name: str, pattern: str) -> str | None:
    before, star, after = pattern.partition("*")
    if not star:
        return None
    start = len(_WILDCARD.sub("?", before))
    ends = (end for end in range(start + 1, len(name) + 1) if fnmatchcase(name[end:], after))
    return name[start : next(ends, start)] or None
