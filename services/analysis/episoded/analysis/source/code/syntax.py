"""Small questions about single nodes."""

import ast
import re
from collections.abc import Iterable, Sequence

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
_EXITS = ast.Return | ast.Raise | ast.Continue | ast.Break


def last_name(node: ast.AST) -> str:
    """`c` for each of `c`, `a.b.c` and `a.b.c(...)`."""
    if isinstance(node, ast.Call):
        node = node.func
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def receiver(call: ast.Call) -> ast.expr | None:
    return call.func.value if isinstance(call.func, ast.Attribute) else None


def keyword(call: ast.Call, *names: str) -> ast.expr | None:
    return next((given.value for given in call.keywords if given.arg in names), None)


def argument(call: ast.Call, position: int, *names: str) -> ast.expr | None:
    return keyword(call, *names) or (call.args[position] if position < len(call.args) else None)


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(given.value for given in call.keywords)]


def has_unpacking(call: ast.Call) -> bool:
    return any(k.arg is None for k in call.keywords) or any(isinstance(a, ast.Starred) for a in call.args)


def literal_text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def is_constant(node: ast.AST | None, *values: object) -> bool:
    return isinstance(node, ast.Constant) and any(node.value is value for value in values)


def key_read(node: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    """The mapping and the key of `m[k]` and `m.get(k)`."""
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        return node.value, node.slice
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:
        return (node.func.value, node.args[0]) if node.func.attr == "get" else None
    return None


def is_exit(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return last_name(statement.value) in ("exit", "_exit", "abort")
    return isinstance(statement, _EXITS)


def ends_in_exit(block: Sequence[ast.stmt]) -> bool:
    return bool(block) and is_exit(block[-1])


def is_negative(test: ast.expr) -> bool:
    """Whether the test asks if something is missing or has failed."""
    if isinstance(test, ast.BoolOp):
        return any(is_negative(part) for part in test.values)
    if isinstance(test, ast.Compare):
        return isinstance(test.ops[0], ast.NotIn | ast.NotEq) or (
            isinstance(test.ops[0], ast.Is | ast.Eq) and is_constant(test.comparators[0], None, False)
        )
    return isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)


def walk_all(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    return [inner for node in nodes for inner in ast.walk(node)]


def start(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 1), getattr(node, "col_offset", 0)


def end(node: ast.AST) -> tuple[int, int]:
    """A sort key that puts nodes in the order in which they finish running."""
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def words(text: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())


def stems(text: str) -> set[str]:
    """Approximate word stems, so that `send_report` matches "Report sent"."""
    irregular = {"sent": "send", "wrote": "writ", "built": "buil"}
    return {irregular.get(word, word[:4]) for word in words(text) if len(word) > 3} - {"with", "from", "self"}
