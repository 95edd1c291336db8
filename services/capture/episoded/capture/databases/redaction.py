"""Takes credentials out of a row. The log never forgets, so this comes before the append."""

import re
from typing import Any

HIDDEN = "[redacted]"
_WORDS = r"pass(?:word|wd|phrase|code)|secret|token|credential|(?:api|access|private|secret|auth)[_ -]?key"
_SECRET_KEY = re.compile(
    rf"(?:{_WORDS})s?(?:[_.-]?(?:key|value|hash|\d+))?$|authorization$|(?:^|[_.-])(?:pass|pwd|auth|cookie)$",
    re.IGNORECASE,
)
_WORTH_A_LOOK = re.compile(rf"://|{_WORDS}|pwd|pass=|sig|bearer|authorization|private key", re.IGNORECASE)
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
    if isinstance(value, str):
        if _WORTH_A_LOOK.search(value):
            for pattern in _IN_TEXT:
                value = pattern.sub(rf"\1{HIDDEN}", value)
        return value
    if isinstance(value, dict):
        return {key: HIDDEN if _is_secret(key, item) else redact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact(item) for item in value]
    return value


def _is_secret(key: str, value: Any) -> bool:
    return value not in (None, "") and not isinstance(value, bool) and bool(_SECRET_KEY.search(key))
