"""The text, attribute values and inline scripts of a template, without its comments and variable names."""

import html
import re
from collections.abc import Iterator

from episoded.analysis.duplication.reading.literals import (
    EXPRESSION,
    PLACEHOLDER,
    SCRIPT,
    Fragment,
    Lines,
    string_literals,
)


def _between(opening: str, closing: str) -> str:
    return rf"{opening}(?:(?!{opening}|{closing}).)*+{closing}"


_COMMENT = re.compile(
    "|".join(
        (
            r"<!--.*?(?:-->|\Z)",
            r"\{%-?\s*+comment\b.*?(?:\{%-?\s*+endcomment\s*+-?%\}|\Z)",
            _between(r"\{#", r"#\}"),
            _between(r"\{\{!", r"\}\}"),
            _between("<%#", "%>"),
        )
    ),
    re.DOTALL,
)
_DIRECTIVE = re.compile(
    "|".join((_between(r"\{\{", r"\}\}"), _between(r"\{%", r"%\}"), _between("<%", "%>"))), re.DOTALL
)
_ATTRIBUTES = r"""(?:[^<>"']|"[^"]*+"|'[^']*+')*+"""
_TOKEN = re.compile(
    rf"<(?P<raw>script|style)\b(?P<raw_attributes>{_ATTRIBUTES})>(?P<body>.*?)(?:</(?P=raw)|\Z)"
    rf"|</?[a-z!](?P<attributes>{_ATTRIBUTES})>|(?P<text>[^<]++)",
    re.DOTALL | re.IGNORECASE,
)
_VALUE = re.compile(r"""=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s"']++))""")
_REFERENCE = re.compile(r"""\{%-?\s*+(?:extends|include)\s++["']([^"'\n]++)["']""")


def _breaks(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")


def template_fragments(source: str) -> Iterator[Fragment]:
    source = _COMMENT.sub(_breaks, source)
    lines = Lines(source)
    for directive in _DIRECTIVE.finditer(source):
        yield from string_literals(directive[0], EXPRESSION, lines.at(directive.start()))
    source = _DIRECTIVE.sub(
        lambda found: ("" if found[0][:2] == "{%" else PLACEHOLDER) + _breaks(found), source
    )

    lines = Lines(source)
    for token in _TOKEN.finditer(source):
        if token["text"]:
            yield Fragment(_unescaped(token["text"]), lines.at(token.start()), quoted=False)
            continue
        for value in _VALUE.finditer(source, *token.span("raw_attributes" if token["raw"] else "attributes")):
            yield Fragment(_unescaped(value[1] or value[2] or value[3] or ""), lines.at(value.start()))
        if (token["raw"] or "").lower() == "script":
            yield from string_literals(token["body"], SCRIPT, lines.at(token.start("body")))


def _unescaped(text: str) -> str:
    try:
        return html.unescape(text)
    except ValueError:  # A character number of thousands of digits.
        return text


def included_templates(source: str) -> list[str]:
    """The names after `extends` and `include`."""
    return _REFERENCE.findall(_COMMENT.sub("", source))
