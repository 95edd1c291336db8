"""Finds results that are thrown away, and the log lines that follow them."""

import ast
from itertools import takewhile

from episoded.analysis.source.code.syntax import (
    stems,
)
from episoded.analysis.source.facts.logs.calls import LogCall
from episoded.analysis.source.project import Project

CLEANUP_WORDS = stems("clean cleanup teardown close heartbeat notify")


def dropped_value(project: Project, node: ast.AST) -> ast.expr | None:
    """A value that is thrown away, or kept in a variable that is at most logged for debugging."""
    code = project.code

    def is_traced(use: ast.AST) -> bool:
        statement = next((up for up, _ in code.enclosing(use) if isinstance(up, ast.stmt)), None)
        log = project.log_calls.get(statement.value) if isinstance(statement, ast.Expr) else None
        return log is not None and log.level == "debug"

    match node:
        case ast.Expr():
            return node.value
        case ast.Assign(targets=[ast.Name(id=name)]) if code.owner[node].outer:
            return node.value if all(map(is_traced, code.owner[node].uses.get(name, []))) else None
    return None


def logs_after(project: Project, node: ast.AST) -> list[LogCall]:
    """The log calls that follow, up to the next compound statement or call to project code."""

    def is_light(statement: ast.stmt) -> bool:
        calls = [inner for inner in ast.walk(statement) if isinstance(inner, ast.Call)]
        is_log = isinstance(statement, ast.Expr) and statement.value in project.log_calls
        return is_log or (not hasattr(statement, "body") and not any(map(project.code.target, calls)))

    block, index = project.code.block(node)
    following = block[index + 1 : index + 5]
    if block and not following and isinstance(up := project.code.parent[block[index]], ast.Try):
        following = up.orelse if block is up.body else []
    found = (project.log_calls.get(getattr(s, "value", s)) for s in takewhile(is_light, following))
    return [log for log in found if log]
