"""The rule on success that is claimed after a failure was dropped."""

import ast
import re
from collections.abc import Iterator

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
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
from episoded.analysis.source.facts.logs.calls import LogCall
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, function_entity, listed
from episoded.analysis.source.rules.failures.dropped_results import CLEANUP_WORDS, dropped_value, logs_after
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
_EFFECT = re.compile(
    "_?(send|publish|produce|write|dump|save|post|put|patch|upload|commit|run|check_call|copy)(_|$)"
)
_EXPECTED_ERROR = re.compile("Exists|Duplicate|Interrupt|Cancelled")


@book.rule(
    "swallowed-then-success",
    Category.SILENT_FAILURE,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The log reports success for work that did not happen, so nobody looks for the loss.",
    suggested_fix="Raise or return the failure, and log success only after a check of the result.",
    caused_by=("read-before-background-write", "cleared-before-read", "required-setting-never-set"),
)
def swallowed_then_success(project: Project) -> Iterator[Draft]:
    code = project.code
    claims = [claim for function in project.scope for claim in _false_claims(project, function)]
    for swallow, same in grouped(claims, lambda claim: claim[0]).items():
        function = code.owner[swallow]
        yield draft(
            project,
            f"{function.name} hides its failure, and success is logged",
            f"When {function.name} fails it carries on or returns as usual, and "
            f"{listed(code.owner[log.call].name for _, _, log in same)} then logs success regardless.",
            [swallow, *(node for _, work, log in same for node in (log.call, work))],
            about=[function_entity(project, swallow)],
            proof=[swallow],
        )


def _false_claims(project: Project, function: Function) -> Iterator[tuple[ast.AST, ast.AST, LogCall]]:
    """Where the failure is dropped, the work, and the line that claims its success."""
    code = project.code
    for node in function.nodes:
        value = dropped_value(project, node)
        value = value.value if isinstance(value, ast.Await) else value
        if isinstance(value, ast.Call) and value not in project.log_calls and (callee := code.target(value)):
            claims = [log for log in logs_after(project, node) if _claims_success_of(log, callee.short_name)]
            if claims and (swallow := _hidden_failure(project, callee)):
                yield swallow, value, claims[0]
        elif isinstance(node, ast.Try) and (handler := _swallowing_handler(project, node)):
            effects = _effects(project, node.body)
            is_unlogged = not any(inner in project.log_calls for inner in ast.walk(handler))
            if not any(map(is_exit, handler.body)):
                for log in logs_after(project, node)[:1]:
                    names = " ".join(map(last_name, effects))
                    if _claims_success_of(log, names) or (
                        is_unlogged and _claims_success_of(log, function.short_name)
                    ):
                        yield handler, effects[0], log
        elif isinstance(node, ast.With) and (effects := _suppressed_effects(project, node)):
            for log in logs_after(project, node)[:1]:
                if _claims_success_of(log, " ".join(map(last_name, effects))):
                    yield node, effects[0], log
        elif isinstance(node, ast.If) and _skips_work(project, node):
            for log in logs_after(project, node)[:1]:
                if _claims_success_of(log, function.short_name):
                    yield node, _effects(project, node.body)[0], log


def _skips_work(project: Project, choice: ast.If) -> bool:
    """Work that is done only if a state key is there, or whose `else` does no more than complain."""
    if not _effects(project, choice.body) or _effects(project, choice.orelse) or ends_in_exit(choice.orelse):
        return False
    code, test = project.code, choice.test
    bindings = code.owner[choice].bindings.get(test.id, []) if isinstance(test, ast.Name) else []
    origins = [test, *(getattr(code.parent[binding], "value", test) for binding in bindings)]
    needs_state = any(last_name(node) in project.conventions.state_readers for node in origins)
    said = (project.log_calls.get(node) for node in walk_all(choice.orelse))
    return not ends_in_exit(choice.body) and (needs_state or any(log and log.reports_failure for log in said))


def _claims_success_of(log: LogCall, name: str) -> bool:
    shares_a_word = bool(stems(log.template) & stems(name))
    return log.claims_success and (
        shares_a_word or "succe" in log.template.lower() or _uses_synonym(log, name)
    )


def _uses_synonym(log: LogCall, name: str) -> bool:
    """ "Broadcasted x" after `send_message`, or "Saved" after `write_file`."""
    families = ({"send", "publ", "broa", "deli"}, {"writ", "save", "stor", "dump", "inje", "crea", "conf"})
    return any(family & stems(name) and family & stems(log.template) for family in families)


def _effects(project: Project, block: list[ast.stmt]) -> list[ast.Call]:
    calls = (node for node in walk_all(block) if isinstance(node, ast.Call) and node not in project.log_calls)
    return [
        call
        for call in calls
        if _EFFECT.match(last_name(call)) or last_name(call) in project.conventions.state_writers
    ]


def _swallowing_handler(project: Project, attempt: ast.Try) -> ast.ExceptHandler | None:
    if not _effects(project, attempt.body):
        return None
    for handler in attempt.handlers:
        inside = walk_all(handler.body)
        stops = any(isinstance(n, ast.Raise) or (isinstance(n, ast.Expr) and is_exit(n)) for n in inside)
        is_expected = _EXPECTED_ERROR.search(ast.dump(handler.type or ast.Pass()))
        # A handler that does the work another way is a fallback, unless that is only tried on a condition.
        recovers = any(
            project.code.branch_around(call) is handler for call in _effects(project, handler.body)
        )
        if not stops and not is_expected and not recovers:
            return handler
    return None


def _suppressed_effects(project: Project, block: ast.With) -> list[ast.Call]:
    managers = [item.context_expr for item in block.items]
    hides = any(
        last_name(one) == "suppress" and not _EXPECTED_ERROR.search(ast.dump(one)) for one in managers
    )
    return _effects(project, block.body) if hides else []


def _hidden_failure(project: Project, function: Function, depth: int = 2) -> ast.AST | None:
    """The handler or the early return by which the function fails without raising."""
    code = project.code
    if stems(function.short_name) & CLEANUP_WORDS:
        return None
    for node in function.nodes:
        # An attempt in a branch or a loop is a part of the work at most, and may be an optional one.
        is_main_attempt = isinstance(node, ast.Try) and not code.branch_around(node)
        if isinstance(node, ast.Try) and is_main_attempt and (handler := _swallowing_handler(project, node)):
            later = [call for call in _effects(project, function.node.body) if end(call) > end(node)]
            if not later or any(map(is_exit, handler.body)):
                return handler
    effects = _effects(project, function.node.body)
    for block in function.node.body:
        if isinstance(block, ast.With) and effects and _suppressed_effects(project, block) == effects:
            return block
    for returned in function.returns:
        guard = code.parent[returned]
        gives_up = returned.value is None or is_constant(returned.value, None, False)
        is_guard = isinstance(guard, ast.If) and returned in guard.body and is_negative(guard.test)
        if gives_up and is_guard and effects and end(returned) < min(map(end, effects)):
            return guard
    if isinstance(ending := function.node.body[-1], ast.If) and _skips_work(project, ending):
        return ending
    last = getattr(function.node.body[-1], "value", None)
    inner = code.target(last) if last and depth and len(effects) == 1 else None
    return _hidden_failure(project, inner, depth - 1) if inner else None
