"""The string literals of source code. Comments, docstrings and identifiers are left behind.

Every pattern here is possessive or ends at the end of the text, so that malformed input takes linear time.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from episoded.analysis.duplication.reading.data_names import data_names_in
from episoded.analysis.duplication.reading.text import Unreadable

PLACEHOLDER = "{}"
"""Marks where a value is inserted into a string."""


class Fragment(NamedTuple):
    text: str
    line: int
    quoted: bool = True
    # True for a string that names a table, a column or a field, and so is neither a tab nor a label.
    names_data: bool = False


class Lines:
    """Line numbers for offsets that only grow."""

    def __init__(self, text: str, first: int = 1) -> None:
        self._text, self._line, self._offset = text, first, 0

    def at(self, offset: int) -> int:
        self._line += self._text.count("\n", self._offset, offset)
        self._offset = offset
        return self._line


_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_INSERT = r"\$\{(?:[^{}`]|`[^`]*+`|\{[^{}]*+\})*+\}"
_BACKTICKED = rf"`(?:[^`\\$]|\\.|{_INSERT}|\$)*+`"
_BLOCK_COMMENT = r"/\*.*?(?:\*/|\Z)"
_REGEX = (
    r"(?:[=(,:!&|?;\[]|\breturn)[ \t]*+/(?![/*>])(?:[^/\\\n\[]|\\.|\[(?:[^\]\\\n]|\\.){0,99}+\]){1,999}+/"
)
_JSX_TEXT = r">(?P<text>[^<>{}=;`\"]++)(?=</)"
_TRIPLE = r"""\"\"\".*?(?:\"\"\"|\Z)|'''.*?(?:'''|\Z)"""


def _syntax(skipped: str, strings: str, more: str = "(?!)") -> re.Pattern[str]:
    return re.compile(rf"\\.|{skipped}|(?P<string>{strings})|{more}", re.DOTALL)


SCRIPT = _syntax(rf"//[^\n]*+|{_BLOCK_COMMENT}|{_REGEX}", f"{_QUOTED}|{_BACKTICKED}", _JSX_TEXT)
BRACES = _syntax(rf"//[^\n]*+|{_BLOCK_COMMENT}", f"{_TRIPLE}|{_QUOTED}|`[^`]*+`")
HASHES = _syntax(r"(?<![$\w{])#[^\n]*+", f"{_TRIPLE}|{_QUOTED}")
SQL = _syntax(rf"--[^\n]*+|{_BLOCK_COMMENT}", "'(?:[^']|'')*+'")
EXPRESSION = _syntax("(?!)", _QUOTED)

_CONCATENATION = re.compile(r" *+\+ *+[\w.$()\[\]]++ *+\+ *+")
_ESCAPE = re.compile(r"""\\(?:u([0-9a-fA-F]{4})|(["'`/\\])|[nrt])""")
_SCALAR = re.compile(r"[ \t]*+(?:- ++)*+(?:[\w.-]++[ \t]*+(?::(?=\s|$)|=))?(.*)")


def string_literals(source: str, syntax: re.Pattern[str], first_line: int = 1) -> Iterator[Fragment]:
    lines = Lines(source, first_line)
    held: list[str] = []
    held_line = held_end = 0
    for token in syntax.finditer(source):
        if token.lastgroup == "text":
            yield Fragment(token["text"], lines.at(token.start()), quoted=False)
        if token.lastgroup != "string":
            continue
        line, literal = lines.at(token.start()), token[0]
        body = literal[3:-3] if literal.startswith(('"""', "'''")) else literal[1:-1]
        if literal[0] == "`":
            inner = Lines(body, line)
            for insert in re.finditer(_INSERT, body):
                yield from string_literals(insert[0], EXPRESSION, inner.at(insert.start()))
            body = re.sub(_INSERT, lambda insert: PLACEHOLDER + "\n" * insert[0].count("\n"), body)
        body = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else escape[2] or " ", body)
        # "/orders/" + id + "/review/" is one path.
        if held and held[-1].endswith("/") and _CONCATENATION.fullmatch(source, held_end, token.start()):
            held.append(body)
        else:
            if held:
                yield Fragment(PLACEHOLDER.join(held), held_line)
            held, held_line = [body], line
        held_end = token.end()
    if held:
        yield Fragment(PLACEHOLDER.join(held), held_line)


def setting_values(source: str) -> Iterator[Fragment]:
    """YAML and INI, where a value needs no quotes."""
    for number, line in enumerate(source.split("\n"), 1):
        yield from string_literals(line, HASHES, number)
        bare = _SCALAR.sub(r"\1", HASHES.sub("", line), count=1).strip()
        if not bare.startswith(";"):
            items = bare[1:-1].split(",") if bare.startswith(("[", "{")) else [bare]
            yield from (Fragment(item.rpartition(": ")[2].strip(), number) for item in items)


def python_literals(source: str) -> Iterator[Fragment]:
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[ast.AST] = [ast.parse(source)]
    except SyntaxError as error:
        raise Unreadable(f"does not parse (line {error.lineno}: {error.msg})") from error
    except (RecursionError, MemoryError) as error:
        raise Unreadable("does not parse (it is nested too deeply)") from error
    rows = source.split("\n")
    data_names: set[ast.AST] = set()
    while pending:
        node = pending.pop()
        data_names.update(data_names_in(node))
        match node:
            case ast.Expr(value=ast.Constant()):
                pass  # A docstring, or a string used as a comment.
            case ast.Constant(value=str(text)):
                parts = _with_line_numbers(text, node, rows)
                yield from (part._replace(names_data=node in data_names) for part in parts)
            case ast.Constant(value=bytes(data)):
                yield from _with_line_numbers(data.decode(errors="replace"), node, rows)
            case ast.JoinedStr(values=values):
                text = "".join(
                    str(part.value) if isinstance(part, ast.Constant) else PLACEHOLDER for part in values
                )
                yield from _with_line_numbers(text, node, rows)
                pending += (part for part in values if not isinstance(part, ast.Constant))
            case ast.BinOp(
                ast.BinOp(ast.Constant(str(head)), ast.Add(), middle), ast.Add(), ast.Constant(str(tail))
            ) if head.endswith("/"):
                yield from _with_line_numbers(head + PLACEHOLDER + tail, node, rows)
                pending.append(middle)
            case _:
                pending += ast.iter_child_nodes(node)


def _with_line_numbers(text: str, node: ast.expr, rows: list[str]) -> Iterator[Fragment]:
    """A literal with its line number. Escapes and joined literals make its lines differ from the source's."""
    spanned = rows[node.lineno - 1 : node.end_lineno]
    if text.count("\n") == len(spanned) - 1:
        yield Fragment(text, node.lineno)
    elif len(spanned) == 1:
        yield Fragment(text.replace("\n", " "), node.lineno)
    else:
        spanned[0] = spanned[0].encode()[node.col_offset :].decode()
        spanned[-1] = spanned[-1].encode()[: node.end_col_offset].decode()
        yield from string_literals("\n".join(spanned), HASHES, node.lineno)
