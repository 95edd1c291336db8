"""Finds the statements that claim success after a piece of work."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from episoded.analysis.source.code.syntax import (
    is_constant,
    is_exit,
    last_name,
    literal_text,
    stems,
    walk_all,
    words,
)
from episoded.analysis.source.facts.logs.calls import LogCall
from episoded.analysis.source.project import Project

_LINES_APART = 40
_SYNONYMS = (
    {"send", "publ", "broa", "deli"},
    {"writ", "save", "stor", "dump", "inje", "crea", "conf"},
    {"star", "boot", "laun", "spaw"},
)
_OVERALL_WORDS = stems("success complete finished done ready")
_VERIFYING_WORDS = {"verify", "check", "wait", "is", "exists", "confirm", "validate", "test", "status"}
_FLAG_KEYS, _STATUS_KEYS = ("ok", "success"), ("status", "result", "state")
_GOOD_STATUSES = ("ok", "success", "succeeded", "done", "completed")
_BAD_STATUSES = ("error", "failed", "failure")


@dataclass(frozen=True)
class Claim:
    node: ast.AST
    # None if success is returned or sent, and not logged.
    log: LogCall | None


def outcome_of(value: ast.AST | None) -> bool | None:
    """True for `True`, `(True, x)` and `{"status": "ok"}`, False for their opposites, and otherwise None."""
    match value:
        case ast.Constant(value=bool(flag)) | ast.Tuple(elts=[ast.Constant(value=bool(flag)), *_]):
            return flag
        case ast.Dict(keys=keys, values=values):
            fields = dict(zip(map(literal_text, keys), values, strict=True))
        case ast.Call(args=[ast.Dict() as body, *_]):
            return outcome_of(body)
        case ast.Call(keywords=keywords):
            fields = {given.arg: given.value for given in keywords}
        case _:
            return None
    for key, field in fields.items():
        if key in _FLAG_KEYS and is_constant(field, True, False):
            return is_constant(field, True)
        if (
            key in _STATUS_KEYS
            and (status := (literal_text(field) or "").lower()) in _GOOD_STATUSES + _BAD_STATUSES
        ):
            return status in _GOOD_STATUSES
    return None


def is_about(log: LogCall, name: str) -> bool:
    """Whether the line speaks of the work that has this name.

    It does if it has the same verb or a synonym, or two of the name's words. One noun is enough only if
    the line names no other action: "Watcher of config stopped" is not about `load_config`.
    """
    said, named = stems(log.template), stems(name)
    actions = stems(log.actions)
    if actions & named or any(family & actions and family & named for family in _SYNONYMS):
        return True
    is_short_verb = any(action.startswith(word) for action in words(log.actions) for word in words(name)[:1])
    return is_short_verb or len(said & named) >= (2 if actions else 1)


def claims_after(project: Project, work: ast.AST, name: str) -> Iterator[Claim]:
    """The claims that the work called `name` succeeded, or that its whole function did, in order."""
    code = project.code
    function = code.owner[work]
    # The calls in between. A claim that names one of them is about that call.
    others: list[str] = []
    for statement, is_optional in _statements_after(project, work):
        value = getattr(statement, "value", None)
        value = value.value if isinstance(value, ast.Await) else value
        if value and (log := project.log_calls.get(value)):
            is_overall = bool(stems(log.template) & _OVERALL_WORDS) or is_about(log, function.short_name)
            is_overall &= not is_optional and not any(is_about(log, other) for other in others)
            if log.claims_action_done and log.level != "debug" and (is_about(log, name) or is_overall):
                yield Claim(log.call, log)
        elif value and _states_success(project, statement, value):
            if not is_optional:
                yield Claim(statement, None)
        elif _verifies(statement):
            return
        else:
            others += [last_name(node) for node in ast.walk(statement) if code.target(node)]


def _states_success(project: Project, statement: ast.stmt, value: ast.AST) -> bool:
    if isinstance(statement, ast.Return):
        return bool(outcome_of(value.elts[0] if isinstance(value, ast.Tuple) and value.elts else value))
    return any(
        isinstance(s.payload.node, ast.Dict) and outcome_of(s.payload.node)
        for s in project.sends_at.get(value, ())
    )


def _verifies(statement: ast.stmt) -> bool:
    """Whether the statement checks the state of things, and so may catch the failure another way."""
    tests = [node.test for node in ast.walk(statement) if isinstance(node, ast.If | ast.While | ast.Assert)]
    tested = {
        word for node in walk_all(tests) if isinstance(node, ast.Call) for word in words(last_name(node))
    }
    first_word = words(last_name(getattr(statement, "value", statement)))[:1]
    return bool(tested & _VERIFYING_WORDS) or first_word in (["verify"], ["wait"], ["confirm"])


def _statements_after(project: Project, work: ast.AST) -> Iterator[tuple[ast.stmt, bool]]:
    """What runs next, out through loops and blocks. The flag is true once an `if` around the work is left."""
    code = project.code
    is_optional = False
    for parent, child in code.enclosing(work):
        if isinstance(parent, ast.ExceptHandler | ast.Lambda) or child in getattr(parent, "finalbody", ()):
            return
        if not isinstance(child, ast.stmt):
            continue
        block, index = code.block(child)
        following = block[index + 1 :]
        following += parent.orelse if isinstance(parent, ast.Try) and block is parent.body else []
        for statement in _flattened(following):
            if statement.lineno - getattr(work, "end_lineno", 0) > _LINES_APART:
                return
            yield statement, is_optional
            if is_exit(statement):
                return
        is_optional |= isinstance(parent, ast.If | ast.match_case)


def _flattened(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in block:
        if isinstance(statement, ast.With | ast.AsyncWith | ast.Try):
            yield from _flattened(statement.body)
        elif not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield statement
