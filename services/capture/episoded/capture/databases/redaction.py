"""Takes credentials out of a row. The log never forgets, so this comes before the append."""

import re
from functools import lru_cache
from typing import Any

HIDDEN = "[redacted]"
_WORDS = r"pass(?:word|wd|phrase|code)|secret|token|credential|(?:api|access|private|secret|auth)[_ -]?key"
_SECRET_KEY = re.compile(rf"{_WORDS}|authorization|(?:^|[_.-])(?:pass|pwd|auth|cookie)$")
_ONLY_POINTS_TO_ONE = re.compile(r"[_.-](?:file|path|dir|env|url)$")
_WORTH_A_LOOK = re.compile(r"://|pass|secret|token|credential|key|pwd|sig|bearer|authorization")
_IN_TEXT = [
    # A password may itself hold an @ or a /; a port followed by a path is no password.
    re.compile(r"(://)(?:[^\s/@:]{0,200}:(?!\d+/)[^\s\"']{1,500}|[^\s/\"']{1,500})(?=@)"),
    re.compile(r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[\w\s+/=:,]+"),
    re.compile(
        r"(authorization[\"']?\s?[:=]\s?[\"']?(?:(?:bearer|token|basic) )?|\bbearer )[^\s\"',;]+", re.I
    ),
    re.compile(
        rf"((?:{_WORDS}|pwd|_pass|signature|[?&]sig)[\"']? ?[=:] ?|--[\w-]{{0,30}}(?:{_WORDS}) )"
        r"(?:\"[^\"]*\"|'[^']*'|[^\s&,;\"']+)",
        re.IGNORECASE,
    ),
]


def redact(value: Any) -> Any:
    if type(value) is str:
        if _WORTH_A_LOOK.search(value.lower()):
            for pattern in _IN_TEXT:
                value = pattern.sub(rf"\1{HIDDEN}", value)
        return value
    if type(value) is dict:
        return {
            key: HIDDEN if _names_a_secret(key) and item and item is not True else redact(item)
            for key, item in value.items()
        }
    if type(value) is list:
        return [redact(item) for item in value]
    return value


@lru_cache(4096)
def _names_a_secret(key: str) -> bool:
    return bool(_SECRET_KEY.search(key.lower())) and not _ONLY_POINTS_TO_ONE.search(key.lower())
