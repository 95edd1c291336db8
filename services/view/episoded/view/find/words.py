"""Turns what a person typed into queries for the `words` columns. Pure."""

import re
import string
from collections.abc import Iterable

from episoded.episodes.word_indexes import SEPARATORS

_AS_INDEXED = str.maketrans(
    string.ascii_uppercase + SEPARATORS, string.ascii_lowercase + " " * len(SEPARATORS)
)
_SHORTEST_PREFIX = 3
_WIDEST_NUMBER = 8
_NUMBER = re.compile("[0-9]+").fullmatch


def words_in(text: str) -> list[str]:
    """The same as the database's `words_of`, in the order typed."""
    return list(dict.fromkeys(filter(None, text.translate(_AS_INDEXED).split(" "))))


def all_of(words: Iterable[str]) -> str:
    """A tsquery for names that have all these words."""
    return " & ".join(map(_quoted, words))


def loosely(words: list[str], every_prefix: bool) -> str:
    """A number may lack its leading zeros, and the last word, or every word, its end.

    The index must list every row that has a prefix, so only small tables can afford `every_prefix`.
    """
    terms = []
    for word in words:
        is_prefix = len(word) >= _SHORTEST_PREFIX and (every_prefix or word == words[-1])
        forms = [_quoted(word) + ":*" * is_prefix]
        if _NUMBER(word):
            forms += [_quoted(word.zfill(width)) for width in range(len(word) + 1, _WIDEST_NUMBER + 1)]
        terms.append(f"({' | '.join(forms)})")
    return " & ".join(terms)


def _quoted(word: str) -> str:
    return "'" + word.replace("\\", "\\\\").replace("'", "''") + "'"
