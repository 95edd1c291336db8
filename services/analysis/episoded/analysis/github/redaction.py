"""Evidence quotes logs and code, which may hold credentials. An issue may be public."""

import re
from collections.abc import Iterable, Mapping

HIDDEN = "[hidden]"

_NAME = (
    r"(?:pass(?:word|wd|code|phrase)|[_-]pass|[_-]pwd|secret|token|credentials?"
    r"|(?:api|access|private|secret|account)[_-]?key)"
)
_VALUE = r"""(?:\\"[^"\n]*+"|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[^\s&]++)"""

# What a pattern's first group holds is kept, and the rest of the match is hidden.
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"()-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?s:.*?)(?:-----END [A-Z ]{0,40}-----|\Z)",
        r"(://[^\s:/]{0,200}+:)(?!\d++/)\S{1,300}(?=@)",
        r"(https?://)[\w-]{20,}+(?=@)",
        r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)\S++",
        r"""(authorization\\?["']?[ \t]*+[:=][ \t]*+\\?["']?(?:(?:bearer|token|basic)[ \t]++)?)[^\s"']++""",
        r"(\bbearer[ \t]++)[\w.~+/=-]{16,}+",
        r"(\b(?:set-)?cookie:[ \t]*+)[^\n]++",
        rf"""({_NAME}\\?["']?\]?[ \t]*+(?:=>|=(?!=)|:)[ \t]*+){_VALUE}""",
        rf"(--[\w-]{{0,30}}?{_NAME}[ \t]++)(?!-){_VALUE}",
        r"([?&](?:sig|signature|x-amz-signature|key)=)[^\s&]++",
        r"()(?<![\w-])(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|sk-|[sr]k_live_|pypi-AgE|AIza)[\w-]{16,}+",
        r"()\b(?-i:(?:AKIA|ASIA)[A-Z0-9]{16})\b",
        r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
    )
]


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The values of variables with a secret's name. Short ones would hide ordinary words."""
    named = re.compile(f"{_NAME}$", re.IGNORECASE)
    values = (value.strip() for name, value in environment.items() if named.search(name))
    return [value for value in values if len(value) >= 8]


def hide_secrets(text: str, known: Iterable[str] = ()) -> str:
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text
