"""Finds the workflow's values in a fragment of text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from episoded.analysis.duplication.matching.labels import Labels
from episoded.analysis.duplication.matching.routes import PATH, Routes, with_plain_ids
from episoded.analysis.duplication.model import Kind
from episoded.analysis.duplication.reading.literals import Fragment, Lines

_QUOTED = re.compile(r"""(["'`])([^"'`\\\n]++)(?=\\?\1)""")
_QUERY_PARAMETER = re.compile(r"(?:^|[?&#]|&amp;)([\w-]++)=([\w.-]++)")
_SELECTS_A_TAB = re.compile(
    "(^|[_-]|active|current|sub)(tab|step|stage|view|page|panel?|section)([_-]?(id|name))?$", re.I
)
_SQL_OR_CODE_WORD = re.compile(r"(?:\b(?:case|return|when|then|else|is|in|like|and|or)|\W|^) ?\Z", re.I)


class Hit(NamedTuple):
    kind: Kind
    value: str
    line: int
    # How a label is written here, if that is in another letter case.
    other_spelling: str = ""


class Matcher:
    """Labels count as whole words. Tab ids and message types must be a whole string or query parameter."""

    def __init__(self, labels: Iterable[str], keys: Mapping[str, Kind], routes: Routes) -> None:
        labels = set(labels)
        self._keys = {key: kind for key, kind in keys.items() if key not in labels}
        self._labels = Labels(labels)
        self._routes = routes

    def __bool__(self) -> bool:
        return bool(self._labels or self._keys or self._routes)

    def hits(self, fragment: Fragment) -> Iterator[Hit]:
        text = fragment.text
        if fragment.quoted and text in self._keys:
            if not (fragment.names_data and self._keys[text] is Kind.TAB_ID):
                yield Hit(self._keys[text], text, fragment.line)
            return
        yield from self._keys_within(fragment)
        if self._routes and "/" in text:
            plain = with_plain_ids(text)
            lines = Lines(plain, fragment.line)
            for found in PATH.finditer(plain):
                if route := self._routes.recognise(found[0]):
                    yield Hit(Kind.ROUTE, route, lines.at(found.start()))
        lines = Lines(text, fragment.line)
        for label, spelling, offset in () if fragment.names_data else self._labels.find(fragment):
            yield Hit(Kind.LABEL, label, lines.at(offset), "" if spelling == label else spelling)

    def _keys_within(self, fragment: Fragment) -> Iterator[Hit]:
        text = fragment.text
        lines = Lines(text, fragment.line)
        for found in _QUOTED.finditer(text):
            kind = self._keys.get(found[2])
            # After a plain word, as in `FROM "orders"` or `no "orders" yet`, it is a table or prose.
            if kind and (
                kind is not Kind.TAB_ID
                or _SQL_OR_CODE_WORD.search(text[max(found.start() - 10, 0) : found.start()].rstrip(" "))
            ):
                yield Hit(kind, found[2], lines.at(found.start()))
        lines = Lines(text, fragment.line)
        for found in _QUERY_PARAMETER.finditer(text):
            if self._keys.get(found[2]) is Kind.TAB_ID and _SELECTS_A_TAB.search(found[1]):
                yield Hit(Kind.TAB_ID, found[2], lines.at(found.start()))
