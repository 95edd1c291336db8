"""Values that tie messages together: under one name, under several, or through a second value."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from episoded.analysis.learning import words
from episoded.analysis.learning.traffic import Column, Traffic
from episoded.schemas.selectors import KEY

_SIGNATURE = 256
_MOST_TRIES = 8
_KNOWN_SHARE = 0.6


@dataclass
class Key:
    columns: list[Column]
    """The first that holds a value counts."""
    of_row: dict[int, int]
    links: dict[Column, int] = field(default_factory=dict)
    """Each with the number of messages that it joins."""
    linked: set[int] = field(default_factory=set)

    def groups(self, at: list[float]) -> list[list[int]]:
        """The rows of each value, in the order of time."""
        groups = defaultdict(list)
        for row in sorted(sorted(self.of_row), key=at.__getitem__):
            groups[self.of_row[row]].append(row)
        return list(groups.values())


class KeyFinder:
    def __init__(self, traffic: Traffic) -> None:
        self.columns = [
            column
            for column in traffic.in_messages()
            if column.may_identify and column.place.path and not words.names_a_type(column.words)
        ]
        self._signatures = {column: _signature(column) for column in self.columns}

    def sharing_values(self, column: Column) -> list[Column]:
        """Other columns that may hold the same thing, the fullest first."""
        found = [
            other
            for other in self.columns
            if other is not column
            and not self._signatures[column].isdisjoint(self._signatures[other])
            and (
                not other.is_small_number
                or words.are_alike(column.words, other.words)
                or _is_key_of(other, column)
            )
        ]
        return sorted(found, key=len, reverse=True)[:_MOST_TRIES]

    def key(self, column: Column, rows: set[int]) -> Key:
        """For these rows. One that lacks the column may have the same value under another name."""
        key = Key([column], {row: code for row, code in column if row in rows})
        if 0 < len(key.of_row) < len(rows):
            known = set(key.of_row.values())
            for other in self.sharing_values(column):
                added = {row: code for row, code in other if row in rows and row not in key.of_row}
                if _mostly(code in known for code in added.values()):
                    key.columns.append(other)
                    key.of_row |= added
                    known.update(added.values())
        return key

    def add_links(self, key: Key, rows: set[int]) -> None:
        """Joins rows that lack the key through a value that belongs to one episode only."""
        columns = sorted(self.columns, key=lambda column: not words.names_an_id(column.words))
        for _ in range(_MOST_TRIES):
            before = len(key.of_row)
            for column in columns:
                if len(key.of_row) < len(rows) and column not in (*key.columns, *key.links):
                    _link(key, column, rows)
            if len(key.of_row) == before:
                return


def _link(key: Key, column: Column, rows: set[int]) -> None:
    is_plausible = words.names_an_id(column.words) or not (column.is_small_number or len(column.texts) < 5)
    if not is_plausible or words.names_a_party(column.words):
        return
    lacking = {row: code for row, code in column if row in rows and row not in key.of_row}
    if not lacking:
        return
    owners: dict[int, int] = {}
    shared = set()
    for row, code in column:
        if row in key.of_row and owners.setdefault(code, key.of_row[row]) != key.of_row[row]:
            shared.add(code)
    if len(shared) <= 0.01 * len(owners) and _mostly(code in owners for code in lacking.values()):
        joined = {row: owners[code] for row, code in lacking.items() if code in owners}
        key.of_row |= joined
        key.links[column] = len(joined)
        key.linked.update(joined)


def _mostly(facts: Iterable[bool]) -> bool:
    found = list(facts)
    return bool(found) and sum(found) >= _KNOWN_SHARE * len(found)


def _signature(column: Column) -> set[int]:
    """The lowest codes. Two columns that share many values share some of these."""
    return set(heapq.nsmallest(_SIGNATURE, set(column.codes)))


def _is_key_of(other: Column, column: Column) -> bool:
    return KEY in (other.place.path, column.place.path)
