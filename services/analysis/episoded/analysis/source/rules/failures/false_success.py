"""The rule on success that is claimed after a failure was dropped."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.literals import UNKNOWN_PART
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import (
    is_exit,
    last_name,
    stems,
    words,
)
from episoded.analysis.source.facts.logs.calls import LogCall
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, function_entity, listed
from episoded.analysis.source.rules.failures.claims import Claim, claims_after, is_about, outcome_of
from episoded.analysis.source.rules.failures.dropped_results import CLEANUP_WORDS, dropped_value, logs_after
from episoded.analysis.source.rules.failures.failure_results import failure_result, is_untested
from episoded.analysis.source.rules.failures.hidden_failures import (
    effects_in,
    hidden_failure,
    skips_work,
    suppressed_effects,
    swallowing_handler,
)
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
_RULE = "swallowed-then-success"
_SYSTEM_MODULES = ("os.", "shutil.", "subprocess.", "pathlib.", "requests.", "httpx.", "open")
_BOOKKEEPING = stems(
    "record track metric audit cache emit report status progress telemetry history show print"
)


@book.rule(
    _RULE,
    Category.SILENT_FAILURE,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The log reports success for work that did not happen, so nobody looks for the loss.",
    suggested_fix="Raise or return the failure, and log success only after a check of the result.",
    caused_by=(
        "read-before-background-write",
        "read-before-write",
        "cleared-before-read",
        "required-setting-never-set",
        "exit-code-ignored",
        "timeout-shorter-than-child",
        "request-without-deadline",
        "subprocess-without-deadline",
    ),
)
def swallowed_then_success(project: Project) -> Iterator[Draft]:
    code = project.code
    found = (one for function in project.scope for one in _false_claims(project, function))
    reported = (
        one for one in found if project.reports(_RULE, one.work) and project.reports(_RULE, one.claim.node)
    )
    for failure, same in grouped(reported, lambda one: one.failure).items():
        function = code.owner[failure]
        is_logged = any(one.claim.log for one in same)
        callers = listed(code.owner[one.claim.node].name for one in same)
        if isinstance(failure, ast.Return):
            title = f"A failure of {function.name} is ignored, and success is claimed"
            description = f"{function.name} returns its failure, and {callers} claims success without a test."
        else:
            title = f"{function.name} hides its failure, and success is logged"
            description = (
                f"When {function.name} fails it carries on or returns as usual, and "
                f"{callers} then logs success regardless."
            )
        yield draft(
            project,
            title,
            description,
            [failure, *(node for one in same for node in (one.claim.node, one.work))],
            about=[function_entity(project, failure)],
            through=[one.work for one in same],
            proof=code.block(failure)[0]
            if isinstance(failure, ast.Return) and code.branch_around(failure)
            else [failure],
            severity=None if is_logged else Severity.MEDIUM,
        )


class _FalseClaim(NamedTuple):
    # Where the failure is hidden or returned.
    failure: ast.AST
    work: ast.AST
    claim: Claim


def _false_claims(project: Project, function: Function) -> Iterator[_FalseClaim]:
    for node in function.nodes:
        if (
            isinstance(node, ast.Call)
            and node not in project.log_calls
            and (callee := project.code.target(node))
        ):
            yield from _after_call(project, node, callee)
        elif isinstance(node, ast.Try | ast.With | ast.If):
            yield from _after_block(project, node)
        elif isinstance(node, ast.For | ast.AsyncFor):
            yield from _after_loop(project, node)


def _after_call(project: Project, call: ast.Call, callee: Function) -> Iterator[_FalseClaim]:
    code, name = project.code, callee.short_name
    statement = code.parent[call]
    statement = code.parent[statement] if isinstance(statement, ast.Await) else statement
    is_dropped = dropped_value(project, statement) is not None
    if is_dropped:
        logs = [log for log in logs_after(project, statement) if _claims_success_of(log, name)]
        logs = [log for log in logs if not _is_bookkeeping(project, call) or stems(log.actions) & stems(name)]
        if logs and (hidden := hidden_failure(project, callee)):
            yield _FalseClaim(hidden, call, Claim(logs[0].call, logs[0]))
            return
    if stems(name) & CLEANUP_WORDS or callee is code.owner[call]:
        return
    returned = failure_result(project, callee)
    if not returned and not is_dropped:
        return
    for claim in claims_after(project, call, name):
        is_named = claim.log is not None and is_about(claim.log, name)
        is_definite = claim.log is not None and _says_it_worked(claim.log)
        hidden = hidden_failure(project, callee) if is_definite else None
        if (
            returned
            and is_untested(project, call, claim.node)
            and (is_named or _is_main_work(project, call, claim))
        ):
            yield _FalseClaim(hidden or returned, call, claim)
            return
        if hidden and is_dropped and is_named and not _is_bookkeeping(project, call):
            yield _FalseClaim(hidden, call, claim)
            return


def _is_main_work(project: Project, call: ast.Call, claim: Claim) -> bool:
    """Whether a claim that does not name the call still depends on it. Bookkeeping may fail unnoticed."""
    code, name = project.code, last_name(call)
    function = code.owner[call]
    if _is_bookkeeping(project, call) or not _can_fail(project, code.targets[call][0]):
        return False
    if claim.log:
        return True
    steps = [other for other in function.calls if code.target(other) and other not in project.log_calls]
    return steps == [call] or bool(stems(name) & stems(function.short_name))


def _is_bookkeeping(project: Project, call: ast.Call) -> bool:
    return bool(stems(last_name(call)) & _BOOKKEEPING - stems(project.code.owner[call].short_name))


def _can_fail(project: Project, function: Function) -> bool:
    """A function that only sets fields returns False for "nothing changed", which is no failure."""
    code = project.code
    if any(isinstance(node, ast.ExceptHandler) for node in function.nodes) or effects_in(
        project, function.node.body
    ):
        return True
    logs = (
        project.log_calls.get(call)
        for returned in function.returns
        for call in _calls_before(project, returned)
    )
    acts = any(code.external(call).startswith(_SYSTEM_MODULES) for call in function.calls)
    delegates = any(code.target(getattr(r.value, "value", r.value) or r) for r in function.returns)
    return acts or delegates or any(log and log.reports_failure for log in logs)


def _calls_before(project: Project, returned: ast.Return) -> list[ast.AST]:
    """The calls in the branch that ends with this `return False`."""
    block, _ = project.code.block(returned)
    return (
        [] if outcome_of(returned.value) else [getattr(statement, "value", statement) for statement in block]
    )


def _after_block(project: Project, block: ast.Try | ast.With | ast.If) -> Iterator[_FalseClaim]:
    own_name = project.code.owner[block].short_name
    failure: ast.AST = block
    if isinstance(block, ast.Try):
        handler = swallowing_handler(project, block)
        if handler is None or any(map(is_exit, handler.body)):
            return
        failure, effects = handler, effects_in(project, block.body)
        is_unlogged = not any(inner in project.log_calls for inner in ast.walk(handler))
        names = [*map(last_name, effects), own_name if is_unlogged else ""]
    elif isinstance(block, ast.With):
        effects = suppressed_effects(project, block)
        names = list(map(last_name, effects))
    else:
        effects, names = effects_in(project, block.body) if skips_work(project, block) else [], [own_name]
    for log in logs_after(project, block)[:1] if effects else ():
        if _claims_success_of(log, " ".join(names)):
            yield _FalseClaim(failure, effects[0], Claim(log.call, log))


def _after_loop(project: Project, loop: ast.For | ast.AsyncFor) -> Iterator[_FalseClaim]:
    """Each item's failure is caught and at most logged, and then all items are said to have succeeded."""
    attempt = loop.body[-1]
    handler = swallowing_handler(project, attempt) if isinstance(attempt, ast.Try) else None
    if handler is None or not isinstance(attempt, ast.Try):
        return
    others = (s for s in handler.body if getattr(s, "value", s) not in project.log_calls)
    if all(isinstance(statement, ast.Pass | ast.Continue) for statement in others):
        for log in logs_after(project, loop)[:1]:
            # A line with a count in it may be telling the truth.
            if _says_it_worked(log) and "all" in words(log.template) and UNKNOWN_PART not in log.template:
                yield _FalseClaim(handler, effects_in(project, attempt.body)[0], Claim(log.call, log))


def _says_it_worked(log: LogCall) -> bool:
    """A line with "saved" or "succeeded" does. One with only "done" may mean that the attempt is over."""
    return log.claims_action_done and (bool(log.actions) or "succe" in log.template.lower())


def _claims_success_of(log: LogCall, name: str) -> bool:
    return log.claims_success and (is_about(log, name) or "succe" in log.template.lower())
