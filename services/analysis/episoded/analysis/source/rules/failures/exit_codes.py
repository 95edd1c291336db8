"""The rule on commands whose exit code nobody checks."""

import ast
from collections.abc import Iterable, Iterator

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.literals import UNKNOWN_PART, with_wildcards
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import (
    ends_in_exit,
    has_unpacking,
    is_constant,
    is_negative,
    keyword,
    last_name,
    stems,
    walk_all,
)
from episoded.analysis.source.facts.boundaries import STARTS_A_PROCESS, command_words
from episoded.analysis.source.facts.logs.calls import LogCall
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, function_entity, listed
from episoded.analysis.source.rules.failures.claims import claims_after, is_about
from episoded.analysis.source.rules.failures.dropped_results import CLEANUP_WORDS, dropped_value, logs_after
from episoded.analysis.source.rules.failures.failure_results import RETURNS_A_CODE, is_exit_code
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
_WAITS = ("wait", "communicate")
_RULE = "exit-code-ignored"
# Commands that show something or clean up. Their failure rarely matters.
_HARMLESS_COMMANDS = {
    "status",
    "ps",
    "ls",
    "logs",
    "show",
    "list",
    "echo",
    "clear",
    "cls",
    "--version",
    "--help",
    "cat",
}
_HARMLESS_COMMANDS |= {
    "stop",
    "down",
    "shutdown",
    "kill",
    "pkill",
    "taskkill",
    "rm",
    "prune",
    "sleep",
    "open",
    "xdg-open",
    "--abort",
    "delete",
    "del",
    "disconnect",
}


@book.rule(
    _RULE,
    Category.SILENT_FAILURE,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="If the command fails, the caller goes on, and ends, as if it had worked.",
    suggested_fix="Pass check=True, or test the return code and stop.",
)
def exit_code_ignored(project: Project) -> Iterator[Draft]:
    code = project.code
    calls = (call for function in project.scope for call in function.calls)
    dropped = [call for call in calls if _drops_exit_code(project, call) and project.reports(_RULE, call)]
    serious = {call for call in dropped if _is_serious(project, call)}
    for where, same in grouped(
        dropped, lambda c: code.owner[c] if c in serious else code.owner[c].file
    ).items():
        name = where.name if isinstance(where, Function) and where.outer else code.owner[same[0]].file.path
        commands = listed(with_wildcards(" ".join(_command(project, call)[:3])) for call in same)
        yield draft(
            project,
            f"Exit codes are dropped in {name}",
            f"Nothing looks at how these commands end: {commands}.",
            same,
            about=[function_entity(project, call) for call in same],
            severity=None if same[0] in serious else Severity.LOW,
        )


def _drops_exit_code(project: Project, call: ast.Call) -> bool:
    code, check = project.code, keyword(call, "check")
    if (check is not None and not is_constant(check, False)) or has_unpacking(call):
        return False
    name, statement = code.external(call), code.parent[call]
    if name in RETURNS_A_CODE and dropped_value(project, statement) is call:
        return True
    if name not in RETURNS_A_CODE and name not in STARTS_A_PROCESS:
        # With a claim of success after it, a helper's dropped result is another rule's finding.
        is_dropped = dropped_value(project, statement) is call and _wrapped_command(project, call)
        return bool(is_dropped) and not any(claims_after(project, call, last_name(call)))
    # The result or the process is used for something, so it takes a claim of success to make this a bug.
    uses = _uses_of_result(project, call)
    waits = [use for use in uses if last_name(code.parent[use]) in _WAITS]
    if not uses or not (waits or name in RETURNS_A_CODE):
        return False
    return all(_ignores_status(project, use) for use in uses) and bool(_claim(project, call))


def _wrapped_command(project: Project, call: ast.Call) -> ast.Call | None:
    """The command of a helper that does no more with its exit code than return it."""
    code, helper = project.code, project.code.target(call)
    if helper is None or len(helper.returns) != 1 or not is_exit_code(project, helper.returns[0].value):
        return None
    is_handled = any(
        isinstance(node, ast.If) and "returncode" in ast.dump(node.test) for node in helper.nodes
    )
    commands = [inner for inner in helper.calls if code.external(inner) in RETURNS_A_CODE]
    return commands[-1] if commands and not is_handled else None


def _command(project: Project, call: ast.Call) -> list[str]:
    code = project.code
    if wrapped := _wrapped_command(project, call):
        return command_words(code, wrapped, ((call, code.targets[call][0]),))
    return command_words(code, call)


def _uses_of_result(project: Project, call: ast.Call) -> list[ast.Name]:
    code = project.code
    holder = code.parent[call]
    match code.parent[holder] if isinstance(holder, ast.Await) else holder:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.withitem(optional_vars=ast.Name(id=name)):
            uses = code.owner[call].uses.get(name, [])
            return [use for use in uses if any(value.node is call for value in code.local.of(use))]
    return []


def _ignores_status(project: Project, use: ast.Name) -> bool:
    """Whether this use of a process only waits for it, or only logs its output."""
    code = project.code
    member = last_name(code.parent[use])
    statement = next(parent for parent, _ in code.enclosing(use) if isinstance(parent, ast.stmt))
    if member in _WAITS:
        return isinstance(statement, ast.Expr)
    return member in ("stdout", "stderr", "pid") and getattr(statement, "value", None) in project.log_calls


def _claim(project: Project, call: ast.Call) -> LogCall | None:
    """The log line that claims that the command worked."""
    command = " ".join(_command(project, call))
    waits = (use for use in _uses_of_result(project, call) if last_name(project.code.parent[use]) in _WAITS)
    claims = claims_after(project, next(waits, call), command)
    return next((claim.log for claim in claims if claim.log), None)


def _is_serious(project: Project, call: ast.Call) -> bool:
    code = project.code
    command = _command(project, call)
    is_cleanup = code.is_inside(call, ast.ExceptHandler) or stems(code.owner[call].short_name) & CLEANUP_WORDS
    holders = [last_name(target) for target in getattr(code.parent[call], "targets", [])]
    is_deliberate = keyword(call, "check") is not None or holders == ["_"]
    is_known = any(UNKNOWN_PART not in word for word in command) and not is_deliberate
    claim = _claim(project, call)
    claims = claim is not None or any(log.claims_success for log in logs_after(project, call))
    programs = [word.rpartition("/")[2] for word in command if "bin/" in word]
    harmless = _HARMLESS_COMMANDS.intersection([*command, *programs])
    # "Stopped" after an unchecked `stop` is a false claim like any other.
    is_harmless = bool(harmless) and not (claim and is_about(claim, " ".join(harmless)))
    return (
        not is_cleanup and not is_harmless and (is_known or claims) and not _output_is_checked(project, call)
    )


def _output_is_checked(project: Project, call: ast.Call) -> bool:
    """Whether the command's output file is checked, by this function or by all of its callers."""
    code = project.code
    function, given = code.owner[call], _names_in(call.args)

    def is_checked_by(caller: ast.Call) -> bool:
        passed = (function.argument(caller, name) for name in function.parameters if name in given)
        return _file_is_required_after(project, caller, _names_in(filter(None, passed)))

    callers = code.callers.get(function, [])
    return _file_is_required_after(project, call, given) or (
        bool(callers) and all(map(is_checked_by, callers))
    )


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {last_name(node) for node in walk_all(nodes)} - {"", "self", "str", "Path"}


def _file_is_required_after(project: Project, call: ast.Call, given: set[str]) -> bool:
    block, index = project.code.block(call)
    for guard in block[index + 1 : index + 4]:
        if isinstance(guard, ast.If) and is_negative(guard.test) and ends_in_exit(guard.body):
            asked = set(map(last_name, ast.walk(guard.test)))
            if asked & given and asked & {"exists", "is_file", "isfile"}:
                return True
    return False
