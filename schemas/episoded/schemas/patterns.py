"""Matches a profile's regular expressions within a time limit.

A pattern such as `(a|aa)+$` can take hours on a short text, and Python's `re` cannot be told to stop.
"""

from functools import lru_cache

import regex

# Processor time, so that a busy machine does not use it up. A sound pattern takes microseconds.
LIMIT_SECONDS = 0.25
_MOST_REMEMBERED = 10_000
_too_slow: set[tuple[str, str]] = set()
compiled = lru_cache(1024)(regex.compile)


class PatternTooSlow(Exception):
    def __init__(self, pattern: str, text: str) -> None:
        super().__init__(
            f"the pattern '{pattern}' took over {LIMIT_SECONDS} s on \"{text[:100]}\"; "
            "remove its nested repetition, then run `episoded rebuild --profile FILE`"
        )


def search(pattern: str, text: str) -> "regex.Match[str] | None":
    """Raises PatternTooSlow; at once for a text that was too slow before, because a failed batch is tried again."""
    if not _too_slow or (pattern, text) not in _too_slow:
        try:
            return compiled(pattern).search(text, timeout=LIMIT_SECONDS, concurrent=False)
        except TimeoutError:
            if len(_too_slow) >= _MOST_REMEMBERED:
                _too_slow.clear()
            _too_slow.add((pattern, text))
    raise PatternTooSlow(pattern, text)
