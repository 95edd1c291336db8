"""Finds the workflow's values in a fragment of text."""

import re
from collections.abc import Iterable, Iterator, Mapping

from episoded.analysis.duplication.matching.routes import PATH, Routes, with_plain_ids
from episoded.analysis.duplication.model import Kind
from episoded.analysis.duplication.reading.literals import Fragment, Lines


def _any_of(values: Iterable[str]) -> str:
    """Longest first, so that `Publish Draft` is not also `Publish`."""
    ordered = sorted(values, key=lambda value: (-len(value), value))
    return "|".join(r"\s++".join(map(re.escape, value.split())) for value in ordered) or "(?!)"


class Matcher:
    """Labels count as whole words. Tab ids and message types must be a whole string."""

    def __init__(self, labels: Iterable[str], keys: Mapping[str, Kind], routes: Routes) -> None:
        labels = set(labels)
        self._keys = {key: kind for key, kind in keys.items() if key not in labels}
        self._routes = routes
        self._label = re.compile(rf"(?<!\w)(?:{_any_of(labels)})(?!\w)") if labels else None
        self._quoted_key = re.compile(r"""(["'`])([^"'`\\\n]++)(?=\\?\1)""")

    def __bool__(self) -> bool:
        return bool(self._label or self._keys or self._routes)

    def hits(self, fragment: Fragment) -> Iterator[tuple[Kind, str, int]]:
        """The kind, value and line of each hit."""
        text = fragment.text
        if fragment.quoted and text in self._keys:
            yield self._keys[text], text, fragment.line
            return
        lines = Lines(text, fragment.line)
        for found in self._quoted_key.finditer(text):
            if found[2] in self._keys:
                yield self._keys[found[2]], found[2], lines.at(found.start())
        if self._routes and "/" in text:
            plain = with_plain_ids(text)
            lines = Lines(plain, fragment.line)
            for found in PATH.finditer(plain):
                if route := self._routes.recognise(found[0]):
                    yield Kind.ROUTE, route, lines.at(found.start())
        if self._label:
            lines = Lines(text, fragment.line)
            for found in self._label.finditer(text):
                if not _in_path(text, *found.span()):
                    yield Kind.LABEL, " ".join(found[0].split()), lines.at(found.start())


def _in_path(text: str, start: int, end: int) -> bool:
    return text[start - 1 : start] == "/" and text[end : end + 1] in ("/", ".")
