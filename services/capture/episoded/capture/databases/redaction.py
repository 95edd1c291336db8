"""Removes credentials from a row. This happens before the append, because the log cannot be changed."""

import re
from functools import lru_cache
from typing import Any

HIDDEN = "[redacted]"
_KEYS = "api|access|private|secret|auth|ssh|signing|encryption|master|session|client|account"
_WORDS = rf"pass(?:word|wd|phrase|code)|secret|token|credential|jwt|(?:{_KEYS})[_ -]?key"
_SECRET_KEY = re.compile(rf"{_WORDS}|authorization|(?:^|[_.-])(?:pass|pwd|auth|cookies?)$")
_NAMES_A_LOCATION = re.compile(r"[_.-](?:file|path|dir|env|url)$")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_OPTION = re.compile(r"--[\w-]{1,60}")
_MAY_HOLD_A_SECRET = re.compile(r"://|@|pass|secret|token|credential|key|pwd|sig|bearer|auth|jwt|cookie|curl")
_IN_TEXT = [
    # A password may itself hold an @ or a /; a port followed by a path is no password.
    re.compile(r"(://)(?:[^\s/@:]{0,200}:(?!\d+/)[^\s\"']{1,500}|[^\s/\"']{1,500})(?=@)"),
    re.compile(r"((?<![\w.:/-])(?!mailto:)[\w.-]{1,100}:)[^\s/@\"']{1,200}(?=@(?!sha256:)\w)"),
    re.compile(r"(\bcurl [^\n]{0,500}?(?:-u|--user) [\"']?[^\s:]{1,100}:)[^\s\"']+"),
    # The URL of a chat webhook is itself a secret.
    re.compile(r"(://hooks\.slack\.com/services/|://[^\s/]{1,200}/hooks/(?=\w{20}))[\w/-]+"),
    re.compile(r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[\w\s+/=:,]+"),
    re.compile(
        r"(authorization\\?[\"']?\s?[:=]\s?\\?[\"']?(?:(?:bearer|token|basic) )?|\bbearer "
        r"|\btoken (?=[\w.-]{20})(?=[\w.-]{0,40}\d))[^\s\"',;]+",
        re.IGNORECASE,
    ),
    re.compile(r"(\bcookie[\"']?: ?[\"']?)[^\r\n\"']+", re.IGNORECASE),
    re.compile(
        rf"((?:{_WORDS}|pwd|_pass|\bpass(?==)|signature|[?&](?:sig|key|auth))\\?[\"']? {{0,20}}[=:] {{0,20}}"
        rf"|--[\w-]{{0,30}}(?:{_WORDS})(?: |[\"'], ?))"
        r"(?:\\?\"[^\"]*\"|'[^']*'|[^\s&,;\"']+)",
        re.IGNORECASE,
    ),
]


def redact(value: Any) -> Any:
    if type(value) is str:
        if _MAY_HOLD_A_SECRET.search(value.lower()):
            for pattern in _IN_TEXT:
                value = pattern.sub(rf"\1{HIDDEN}", value)
        return value
    if type(value) is dict:
        # As in {"name": "DB_PASSWORD", "value": ...}.
        label = (value.get("name") or value.get("key")) if "value" in value else None
        return {
            redact(key) if ":" in key else key: (
                _redact_named(label if key == "value" and type(label) is str else key, item)
            )
            for key, item in value.items()
        }
    if type(value) is list:
        # As in ["--password", ...].
        return [
            _redact_named(before, item) if type(before) is str and _OPTION.fullmatch(before) else redact(item)
            for before, item in zip([None, *value], value, strict=False)
        ]
    return value


def _redact_named(name: str, value: Any) -> Any:
    return HIDDEN if value and value is not True and _names_a_secret(name) else redact(value)


@lru_cache(4096)
def _names_a_secret(name: str) -> bool:
    spellings = (name.lower(), _CAMEL_HUMP.sub("_", name).lower())
    return any(map(_SECRET_KEY.search, spellings)) and not _NAMES_A_LOCATION.search(spellings[1])
