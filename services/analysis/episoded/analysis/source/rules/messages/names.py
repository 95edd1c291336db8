"""Whether two message types or destinations are probably meant to be the same."""

import re
from difflib import SequenceMatcher

from episoded.analysis.source.code.syntax import words

# Words of different groups name different events, however alike the rest of the names is.
_STAGES = (
    "start started starting begin begun open opened resume resumed enable enabled up on connect connected",
    "stop stopped end ended close closed pause paused disable disabled down off disconnect disconnected",
    "create created add added",
    "update updated",
    "delete deleted remove removed cancel cancelled canceled",
    "fail failed failure error rejected timeout",
    "request requests requested command commands in",
    "response responses reply replies result results ack out",
)
_STAGE_OF = {word: number for number, stage in enumerate(_STAGES) for word in stage.split()}
_SUCCESS_WORDS = {"done", "complete", "completed", "finished", "succeeded", "success", "ready"}


def is_misspelling(one: str, other: str) -> bool:
    """The same name in another letter case, number or word order, or with a letter or two changed."""
    if _are_different_events(one, other) or re.findall(r"\d+", one) != re.findall(r"\d+", other):
        return False
    first, second = words(one), words(other)
    return (
        sorted(first) == sorted(second)
        or SequenceMatcher(None, "".join(first), "".join(second)).ratio() >= 0.85
    )


def is_similar(one: str, other: str) -> bool:
    """A misspelling, or a name in which one word is changed, added or left out."""
    first, second = set(words(one)), set(words(other))
    one_word_apart = bool(first & second) and len(first - second) <= 1 and len(second - first) <= 1
    return is_misspelling(one, other) or (one_word_apart and not _are_different_events(one, other))


def _are_different_events(one: str, other: str) -> bool:
    def stages(own: str, without: str) -> set[int]:
        differing = set(words(own)) - set(words(without))
        return {_STAGE_OF.get(word, -1) for word in differing if word in _STAGE_OF or word in _SUCCESS_WORDS}

    first, second = stages(one, other), stages(other, one)
    return bool(first and second) and first != second
