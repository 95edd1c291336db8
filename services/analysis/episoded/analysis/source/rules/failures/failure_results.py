"""Functions that report failure by their result, and callers that never test that result."""

import ast
import re

from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import (
    end,
    is_constant,
    is_negative,
    keyword,
    last_name,
    start,
    walk_all,
)
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.failures.claims import outcome_of

RETURNS_A_CODE = {"subprocess.run", "subprocess.call", "os.system"}
_STATUS_NAMES = {"returncode", "exitcode", "exit_code", "status_code"}
_QUESTION = re.compile("_*(is|has|can|should|needs|get|find|maybe|try)_|.*_if_")
_STORING_METHODS = {"append", "add", "extend", "insert", "setdefault"}
_COLLECTING_CALLS = {"gather", "list", "tuple", "dict"}


def failure_result(project: Project, function: Function, depth: int = 2) -> ast.Return | None:
    """The `return` by which the function tells its caller that it failed."""
    code = project.code
    if _QUESTION.match(function.short_name):
        return None
    for returned in function.returns:
        value = returned.value.value if isinstance(returned.value, ast.Await) else returned.value
        if is_exit_code(project, value):
            return returned
        if _is_failure_value(function, value) and _follows_a_failure(project, returned):
            return returned
        if value and depth and (inner := code.target(value)) and failure_result(project, inner, depth - 1):
            return returned
    return None


def is_exit_code(project: Project, value: ast.expr | None) -> bool:
    match value:
        case ast.Compare(left=left) | ast.Tuple(elts=[left, *_]):
            return is_exit_code(project, left)
        case ast.Attribute(attr="returncode", value=process):
            made = (origin.node for origin in project.code.local.of(process))
            return not any(isinstance(call, ast.Call) and _is_checked(call) for call in made)
        case ast.Call():
            return project.code.external(value) in RETURNS_A_CODE and not _is_checked(value)
    return False


def _is_checked(call: ast.Call) -> bool:
    return (check := keyword(call, "check")) is not None and not is_constant(check, False)


def _is_failure_value(function: Function, value: ast.expr | None) -> bool:
    """False, an error status, or None or a non-zero number in a function that otherwise returns a result."""
    others = [r.value for r in function.returns if r.value and not is_constant(r.value, None)]
    if value is None or is_constant(value, None):
        return bool(others) and not all(outcome_of(other) is False for other in others)
    if isinstance(value, ast.Constant) and type(value.value) is int:
        return value.value != 0 and any(isinstance(o, ast.Constant) and o.value == 0 for o in others)
    return outcome_of(value) is False


def _follows_a_failure(project: Project, returned: ast.Return) -> bool:
    """False can also mean "nothing to do", so it needs an `except`, an error log or a status test."""
    code = project.code
    block, index = code.block(returned)
    logs = (project.log_calls.get(getattr(s, "value", s)) for s in block[max(index - 3, 0) : index])
    said = [log for log in logs if log]
    if said:
        return any(log.reports_failure and log.level not in ("debug", "info") for log in said)
    branch = code.branch_around(returned) or (block[index - 1] if index else None)
    if isinstance(branch, ast.Try | ast.ExceptHandler):
        handlers = [branch] if isinstance(branch, ast.ExceptHandler) else branch.handlers
        return any(last_name(handler.type or handler) != "KeyError" for handler in handlers)
    if not isinstance(branch, ast.If):
        return False
    tested = set(map(last_name, walk_all([branch.test])))
    is_refusal = returned in branch.body and is_negative(branch.test) and outcome_of(returned.value) is False
    return bool(tested & _STATUS_NAMES) or (
        is_refusal and any(outcome_of(r.value) for r in code.owner[returned].returns)
    )


def is_untested(project: Project, call: ast.Call, claim: ast.AST) -> bool:
    """Whether the call's result is dropped, or only stored or logged, up to the claim of success."""
    code = project.code
    statement = _statement_that_takes(project, call)
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr=method, value=holder))) if (
            method in _STORING_METHODS
        ):
            holders = [holder]
        case ast.Expr():
            return True
        case ast.Assign(targets=targets):
            holders = [inner for target in targets for inner in getattr(target, "elts", [target])[:1]]
        case ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            holders = [target]
        case _:
            return False
    names = {last_name(holder.value if isinstance(holder, ast.Subscript) else holder) for holder in holders}
    if any(isinstance(holder, ast.Name) and holder.id.startswith("_") for holder in holders):
        return False  # A name such as `_` says that the result is ignored on purpose.
    between = [n for n in code.owner[call].nodes if end(statement) <= start(n) and end(n) <= end(claim)]
    if any(not isinstance(holder, ast.Name) for holder in holders):
        callees = code.called_from(filter(None, map(code.target, between)), 1)
        between += [node for callee in callees for node in callee.nodes if isinstance(node, ast.Attribute)]
    uses = (n for n in between if isinstance(n, ast.Name | ast.Attribute) and isinstance(n.ctx, ast.Load))
    return all(_is_passive(project, use, claim) for use in uses if last_name(use) in names)


def _statement_that_takes(project: Project, call: ast.Call) -> ast.stmt | None:
    """The statement that receives the result as it is, or in a collection."""
    for parent, child in project.code.enclosing(call):
        if isinstance(parent, ast.stmt):
            return parent
        is_item = child in (getattr(parent, "elt", None), getattr(parent, "value", None)) and isinstance(
            parent, ast.Await | ast.Starred | ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
        )
        is_collected = (
            isinstance(parent, ast.Call) and last_name(parent) in _STORING_METHODS | _COLLECTING_CALLS
        )
        if not (is_item or is_collected or isinstance(parent, ast.List | ast.Tuple | ast.Dict)):
            break
    return None


def _is_passive(project: Project, use: ast.AST, claim: ast.AST) -> bool:
    """Whether this use of a stored result counts, stores or logs it, and decides nothing."""
    for parent, child in project.code.enclosing(use):
        if isinstance(parent, ast.Call) and last_name(parent) == "len":
            return not project.code.is_inside(parent, ast.Compare)
        if parent is claim or isinstance(parent, ast.IfExp | ast.Compare | ast.BoolOp):
            return False
        if parent in project.log_calls or (
            isinstance(parent, ast.Call) and last_name(parent) in _STORING_METHODS and child is parent.func
        ):
            return parent is not claim
        if isinstance(parent, ast.stmt):
            return isinstance(parent, ast.Assign) and (
                child in parent.targets or (child is use and _sets_an_attribute(parent))
            )
    return False


def _sets_an_attribute(assignment: ast.Assign) -> bool:
    return all(isinstance(target, ast.Attribute) for target in assignment.targets)
