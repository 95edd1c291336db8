"""Replaces masked values with tokens, in a JSON value or in text. Pure."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import orjson

from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.payloads import Unreadable, parse
from episoded.schemas import patterns
from episoded.schemas.masks import Mask, paths_in
from episoded.schemas.selectors import Place

# A token has no digits, so that a pattern for numbers never matches within one.
_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_IS_TOKEN = re.compile("masked_[a-p]{16}").fullmatch
_IS_FIELD_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]*\d{0,2}").fullmatch
# `mask_text`, in views/private.sql, splits text in the same way.
_WORDS = re.compile(r"[0-9A-Za-z\x80-\U0010ffff]+").findall
_FIRST_WORDS = 3
# A shorter value turns up in other text by chance, as 2026 does in a date.
_SHORTEST_WITH_LETTERS, _SHORTEST, _LONGEST = 4, 6, 500
_VALUE_IN_TEXT = r"""(?:"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[\[{].*|[^\s,;&)}\]]+)"""

Found = dict[str, set[str]]
"""The values of masked fields, by their first words."""


class Masker:
    """Equal values get equal tokens. Without the store's `key`, nobody can work out the token of a guess."""

    def __init__(self, mask: Mask, key: bytes = b"") -> None:
        self.mask, self._key = mask, key
        self._covers = lru_cache(4096)(mask.covers)
        names = {field.rstrip(".*").rpartition(".")[2] for field in mask.fields} - {"", "$header", "$key"}
        either = "|".join(r"[\w-]{0,50}".join(map(re.escape, name.split("*"))) for name in sorted(names))
        self._named = either and re.compile(
            rf"""(?i)((?<![\w-])(?:{either})["']?\s{{0,3}}[:=]\s{{0,3}})({_VALUE_IN_TEXT})"""
        )

    def __bool__(self) -> bool:
        return bool(self.mask)

    def token(self, value: object) -> str:
        """A number has the token of its digits, because it matches them."""
        text = value if isinstance(value, str) else as_name(value) or repr(value)
        if _IS_TOKEN(text):
            return text
        return "masked_" + blake2b(text.encode(), key=self._key, digest_size=8).hexdigest().translate(
            _LETTERS
        )

    def hides(self, places: Iterable[Place | None]) -> bool:
        return any(self._covers(path) for place in places for path in paths_in(place))

    def find(self, value: Any, path: str, found: Found) -> None:
        """Adds the values of the masked fields in it to `found`."""
        if isinstance(value, dict):
            for key, item in value.items():
                self.find(item, f"{path}.{key}", found)
        elif isinstance(value, list):
            for item in value:
                self.find(item, path, found)
        elif self._covers(path):
            text = value if isinstance(value, str) else as_name(value)
            if text and _is_recognisable(text):
                found.setdefault(" ".join(_WORDS(text)[:_FIRST_WORDS]), set()).add(text)
        elif inner := _json_in(value):
            self.find(inner, path, found)

    def value(self, value: Any, path: str, found: Found) -> Any:
        """A copy of the same shape. What was `found` is masked wherever else it turns up."""
        if isinstance(value, dict):
            return {
                self._key_of(key, path, found): self.value(item, f"{path}.{key}", found)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.value(item, path, found) for item in value]
        if value is None or value == "":
            return value
        if self._covers(path):
            return self.token(value)
        if inner := _json_in(value):
            masked = self.value(inner, path, found)
            return value if masked == inner else orjson.dumps(masked).decode()
        if isinstance(value, str):
            return self.text(value, found)
        digits = as_name(value)
        return self.token(value) if digits and self.text(digits, found) != digits else value

    def text(self, text: str, found: Found | None = None) -> str:
        """Masks what was found, what the patterns match, and what follows a masked name, as in `card=…`."""
        if _IS_TOKEN(text):
            return text
        if found:
            for value in sorted(set(_candidates(text, found)), key=lambda each: (-len(each), each)):
                text = text.replace(value, self.token(value))
        if self._named:
            text = self._named.sub(self._mask_named, text)
        for pattern in self.mask.patterns:
            try:
                text = patterns.compiled(pattern).sub(
                    lambda match: match[0] and self.token(match[0]), text, timeout=patterns.LIMIT_SECONDS
                )
            except TimeoutError:
                return self.token(text)
        return text

    def _mask_named(self, match: re.Match[str]) -> str:
        quote = match[2][0] if match[2][0] in "\"'" else ""
        return f"{match[1]}{quote}{self.token(match[2].strip(quote))}{quote}"

    def _key_of(self, key: str, path: str, found: Found) -> str:
        """The keys of a masked object may be data, such as addresses."""
        if self._covers(path):
            return key if _IS_FIELD_NAME(key) else self.token(key)
        return key if _IS_FIELD_NAME(key) else self.text(key, found)


NO_MASKS = Masker(Mask())


def _is_recognisable(text: str) -> bool:
    shortest = _SHORTEST_WITH_LETTERS if any(map(str.isalpha, text)) else _SHORTEST
    return shortest <= len(text) <= _LONGEST and not _IS_TOKEN(text)


def _candidates(text: str, found: Found) -> Iterator[str]:
    words = _WORDS(text)
    for start in range(len(words)):
        for end in range(start + 1, min(start + _FIRST_WORDS, len(words)) + 1):
            yield from found.get(" ".join(words[start:end]), ())


def _json_in(value: object) -> Any:
    """The object or list that a string holds as JSON, if any."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(Unreadable):
            inner = parse(b'{"": %s}' % value.encode())[0]
            return inner[""] if len(inner) == 1 else inner
    return None
