"""The ways in which code fails without raising: a silent `except`, `suppress`, or an early return."""

import ast
import re

from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import (
    end,
    ends_in_exit,
    is_constant,
    is_exit,
    is_negative,
    last_name,
    stems,
    walk_all,
)
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.failures.dropped_results import CLEANUP_WORDS

_EFFECT = re.compile(
    "_?(send|publish|produce|write|dump|save|post|put|patch|upload|commit|run|check_call|copy)(_|$)"
)
_EXPECTED_ERROR = re.compile("Exists|Duplicate|Interrupt|Cancelled")


def skips_work(project: Project, choice: ast.If) -> bool:
    """Work that is done only if a state key is there, or whose `else` does no more than complain."""
    if (
        not effects_in(project, choice.body)
        or effects_in(project, choice.orelse)
        or ends_in_exit(choice.orelse)
    ):
        return False
    code, test = project.code, choice.test
    bindings = code.owner[choice].bindings.get(test.id, []) if isinstance(test, ast.Name) else []
    origins = [test, *(getattr(code.parent[binding], "value", test) for binding in bindings)]
    needs_state = any(last_name(node) in project.conventions.state_readers for node in origins)
    said = (project.log_calls.get(node) for node in walk_all(choice.orelse))
    return not ends_in_exit(choice.body) and (
        needs_state or any(log and log.reports_failure and log.level != "debug" for log in said)
    )


def effects_in(project: Project, block: list[ast.stmt]) -> list[ast.Call]:
    calls = (node for node in walk_all(block) if isinstance(node, ast.Call) and node not in project.log_calls)
    return [
        call
        for call in calls
        if _EFFECT.match(last_name(call)) or last_name(call) in project.conventions.state_writers
    ]


def swallowing_handler(project: Project, attempt: ast.Try) -> ast.ExceptHandler | None:
    if not effects_in(project, attempt.body):
        return None
    for handler in attempt.handlers:
        inside = walk_all(handler.body)
        stops = any(isinstance(n, ast.Raise) or (isinstance(n, ast.Expr) and is_exit(n)) for n in inside)
        is_expected = _EXPECTED_ERROR.search(ast.dump(handler.type or ast.Pass()))
        # A handler that does the work another way is a fallback, unless that is only tried on a condition.
        recovers = any(
            project.code.branch_around(call) is handler for call in effects_in(project, handler.body)
        )
        if not stops and not is_expected and not recovers:
            return handler
    return None


def suppressed_effects(project: Project, block: ast.With) -> list[ast.Call]:
    managers = [item.context_expr for item in block.items]
    hides = any(
        last_name(one) == "suppress" and not _EXPECTED_ERROR.search(ast.dump(one)) for one in managers
    )
    return effects_in(project, block.body) if hides else []


def _has_nothing_to_do(function: Function, guard: ast.AST) -> bool:
    """Whether the guard tests the list that the function goes on to loop over."""
    looped = {last_name(node.iter) for node in function.nodes if isinstance(node, ast.For)} - {""}
    match guard:
        case ast.If(test=ast.UnaryOp(operand=ast.Name(id=name))):
            return name in looped
    return False


def hidden_failure(project: Project, function: Function, depth: int = 2) -> ast.AST | None:
    """The handler or the early return by which the function fails without raising."""
    code = project.code
    if stems(function.short_name) & CLEANUP_WORDS:
        return None
    for node in function.nodes:
        # An attempt in a branch or a loop is a part of the work at most, and may be an optional one.
        is_main_attempt = isinstance(node, ast.Try) and not code.branch_around(node)
        if isinstance(node, ast.Try) and is_main_attempt and (handler := swallowing_handler(project, node)):
            later = [call for call in effects_in(project, function.node.body) if end(call) > end(node)]
            if not later or any(map(is_exit, handler.body)):
                return handler
    effects = effects_in(project, function.node.body)
    for block in function.node.body:
        if isinstance(block, ast.With) and effects and suppressed_effects(project, block) == effects:
            return block
    for returned in function.returns:
        guard = code.parent[returned]
        gives_up = returned.value is None or is_constant(returned.value, None, False)
        is_guard = isinstance(guard, ast.If) and returned in guard.body and is_negative(guard.test)
        is_early = bool(effects) and end(returned) < min(map(end, effects))
        if gives_up and is_guard and is_early and not _has_nothing_to_do(function, guard):
            return guard
    if isinstance(ending := function.node.body[-1], ast.If) and skips_work(project, ending):
        return ending
    last = getattr(function.node.body[-1], "value", None)
    inner = code.target(last) if last and depth and len(effects) == 1 else None
    return hidden_failure(project, inner, depth - 1) if inner else None
