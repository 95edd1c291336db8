"""Retry and dead-letter destinations. Equal bodies alone do not show one: `{"order": 7}` may mean anything."""

import glob
import re
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from typing import NamedTuple

from episoded.analysis.learning import words
from episoded.analysis.learning.traffic import Column, Traffic

_DEAD_LETTER = re.compile(r"(?i)(?<![a-z])(dlq|dlt|dlx|dead[-_.]?letters?|parking[-_.]?lot|poison)(?![a-z])")
_RETRY = re.compile(r"(?i)(?<![a-z])(retry|retries|redeliver\w*|delayed|backoff)(?![a-z])")
_FAILURE = re.compile(r"(?i)(?<![a-z])(errors?|failed|failures?|dead)(?![a-z])")
_USUAL_RETRIES = ("*.retry", "*-retry")
_USUAL_DEAD_LETTERS = ("*.dlq", "*-dlq", "*.DLQ", "*.DLT", "*-dlt")
_DELAY = re.compile(r"\d+[a-z]{0,3}")


class CopyDestination(NamedTuple):
    pattern: str
    is_dead_letter: bool
    messages: int
    copies: int
    """Those whose body was seen before, on another destination."""


class Redelivery(NamedTuple):
    destinations: list[CopyDestination]
    error: Column | None
    rows: set[int]
    dead: set[int]
    """The digests of the bodies that were dead-lettered."""


def find_redelivery(traffic: Traffic) -> Redelivery:
    rows: dict[str, list[int]] = defaultdict(list)
    copies: Counter[str] = Counter()
    first_seen: dict[int, str] = {}
    for row in sorted(range(len(traffic)), key=traffic.at.__getitem__):
        if destination := traffic.destinations[row]:
            rows[destination].append(row)
            copies[destination] += first_seen.setdefault(traffic.digests[row], destination) != destination
    found: dict[str, CopyDestination] = {}
    all_rows: set[int] = set()
    dead: set[int] = set()
    for name, own in sorted(rows.items()):
        is_dead_letter = bool(_DEAD_LETTER.search(name))
        holds_copies = copies[name] >= 0.5 * len(own)
        if not (is_dead_letter or _RETRY.search(name)):
            # A topic such as `payment.failed` may be an answer. A copy of a failure says why beside its body.
            is_dead_letter = bool(holds_copies and _FAILURE.search(name) and _error(traffic, {*own}, "$"))
            if not is_dead_letter:
                continue
        stem = _stem(name, list(rows))
        if not (holds_copies or stem or is_dead_letter):
            continue
        before, _, after = name.partition(stem) if stem else (name, "", "")
        pattern = _DELAY.sub("*", glob.escape(before) + "*" * bool(stem) + glob.escape(after))
        so_far = found.get(pattern) or CopyDestination(pattern, is_dead_letter, 0, 0)
        found[pattern] = so_far._replace(
            messages=so_far.messages + len(own), copies=so_far.copies + copies[name]
        )
        all_rows.update(own)
        dead.update(traffic.digests[row] for row in own if is_dead_letter)
    return Redelivery(list(found.values()), _error(traffic, all_rows) if all_rows else None, all_rows, dead)


def usual_patterns(traffic: Traffic, is_dead_letter: bool) -> list[str]:
    """For traffic with no such copy, as healthy traffic is. The first would otherwise count as new work."""
    seen = set(filter(None, traffic.destinations))
    usual = _USUAL_DEAD_LETTERS if is_dead_letter else _USUAL_RETRIES
    return [each for each in usual if not any(fnmatchcase(name, each) for name in seen)]


def _stem(name: str, destinations: list[str]) -> str | None:
    """The destination after which this one is named."""
    originals = (each for each in destinations if not (_DEAD_LETTER.search(each) or _RETRY.search(each)))
    stems = [each for each in originals if each != name and (name.startswith(each) or name.endswith(each))]
    return max(stems, key=len, default=None)


def _error(traffic: Traffic, rows: set[int], prefix: str = "") -> Column | None:
    """Of several, such as an exception's class, message and stack trace, the message."""
    found = [
        column
        for column in traffic.in_messages()
        if words.names_an_error(column.words)
        and column.place.path.startswith(prefix)
        and not column.is_numeric
        and not rows.isdisjoint(column.rows)
    ]
    return min(found, key=lambda column: ("message" not in column.words, len(column.words)), default=None)
