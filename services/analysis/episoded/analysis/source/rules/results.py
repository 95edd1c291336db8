"""Rules on failures that nobody hears of."""

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.literals import HOLE, shown
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import (
    end,
    has_unpacking,
    is_constant,
    is_exit,
    is_negative,
    keyword,
    last_name,
    leaves,
    stems,
    walk_all,
)
from episoded.analysis.source.facts.boundaries import command_words
from episoded.analysis.source.facts.log_calls import LogCall
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, function_entity, listed
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
_RETURNS_A_CODE = {"subprocess.run", "subprocess.call", "os.system"}
# Commands that show something or tidy up; their failure seldom matters.
_HARMLESS = {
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
_HARMLESS |= {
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
}
_EFFECT = re.compile(
    "_?(send|publish|produce|write|dump|save|post|put|patch|upload|commit|run|check_call|copy)(_|$)"
)
_EXPECTED_ERROR = re.compile("Exists|Duplicate|Interrupt|Cancelled")
_HOUSEKEEPING = stems("clean cleanup close heartbeat notify")


@book.rule(
    "exit-code-ignored",
    Category.SILENT_FAILURE,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="If the command fails, the caller goes on, and ends, as if it had worked.",
    suggested_fix="Pass check=True, or test the return code and stop.",
)
def exit_code_ignored(project: Project) -> Iterator[Draft]:
    code = project.code
    dropped = [
        call for function in project.scope for call in function.calls if _drops_exit_code(project, call)
    ]
    grave = {call for call in dropped if _matters(project, call)}
    for where, same in grouped(
        dropped, lambda c: code.owner[c] if c in grave else code.owner[c].file
    ).items():
        name = where.name if isinstance(where, Function) and where.outer else code.owner[same[0]].file.path
        commands = listed(shown(" ".join(command_words(code, call)[:3])) for call in same)
        yield draft(
            project,
            f"Exit codes are dropped in {name}",
            f"Nothing looks at how these commands end: {commands}.",
            same,
            about=[function_entity(project, call) for call in same],
            severity=None if same[0] in grave else Severity.LOW,
        )


def _drops_exit_code(project: Project, call: ast.Call) -> bool:
    check = keyword(call, "check")
    is_unchecked = (check is None or is_constant(check, False)) and not has_unpacking(call)
    is_command = is_unchecked and project.code.external(call) in _RETURNS_A_CODE
    return is_command and _dropped_value(project, project.code.parent[call]) is call


def _matters(project: Project, call: ast.Call) -> bool:
    code = project.code
    command = command_words(code, call)
    is_tidying = code.is_inside(call, ast.ExceptHandler) or stems(code.owner[call].short_name) & _HOUSEKEEPING
    holders = [last_name(target) for target in getattr(code.parent[call], "targets", [])]
    is_deliberate = keyword(call, "check") is not None or holders == ["_"]
    is_known = any(HOLE not in word for word in command) and not is_deliberate
    claims = any(log.claims_success for log in _logs_after(project, call))
    programs = [word.rpartition("/")[2] for word in command if "bin/" in word]
    is_harmless = not _HARMLESS.isdisjoint([*command, *programs])
    return (
        not is_tidying and not is_harmless and (is_known or claims) and not _output_is_checked(project, call)
    )


def _output_is_checked(project: Project, call: ast.Call) -> bool:
    """By the function that runs the command, or else by each caller that names the file."""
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
        if isinstance(guard, ast.If) and is_negative(guard.test) and leaves(guard.body):
            asked = set(map(last_name, ast.walk(guard.test)))
            if asked & given and asked & {"exists", "is_file", "isfile"}:
                return True
    return False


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
        value = _dropped_value(project, node)
        value = value.value if isinstance(value, ast.Await) else value
        if isinstance(value, ast.Call) and value not in project.log_calls and (callee := code.target(value)):
            claims = [log for log in _logs_after(project, node) if _speaks_of(log, callee.short_name)]
            if claims and (swallow := _hidden_failure(project, callee)):
                yield swallow, value, claims[0]
        elif isinstance(node, ast.Try) and (handler := _swallowing_handler(project, node)):
            effects = _effects(project, node.body)
            is_mute = not any(inner in project.log_calls for inner in ast.walk(handler))
            if not any(map(is_exit, handler.body)):
                for log in _logs_after(project, node)[:1]:
                    names = " ".join(map(last_name, effects))
                    if _speaks_of(log, names) or (is_mute and _speaks_of(log, function.short_name)):
                        yield handler, effects[0], log
        elif isinstance(node, ast.With) and (effects := _suppressed_effects(project, node)):
            for log in _logs_after(project, node)[:1]:
                if _speaks_of(log, " ".join(map(last_name, effects))):
                    yield node, effects[0], log
        elif isinstance(node, ast.If) and _skips_work(project, node):
            for log in _logs_after(project, node)[:1]:
                if _speaks_of(log, function.short_name):
                    yield node, _effects(project, node.body)[0], log


def _dropped_value(project: Project, node: ast.AST) -> ast.expr | None:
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


def _skips_work(project: Project, choice: ast.If) -> bool:
    """Work that is done only if a state key is there, or whose `else` does no more than complain."""
    if not _effects(project, choice.body) or _effects(project, choice.orelse) or leaves(choice.orelse):
        return False
    code, test = project.code, choice.test
    bindings = code.owner[choice].bindings.get(test.id, []) if isinstance(test, ast.Name) else []
    origins = [test, *(getattr(code.parent[binding], "value", test) for binding in bindings)]
    needs_state = any(last_name(node) in project.conventions.state_readers for node in origins)
    said = (project.log_calls.get(node) for node in walk_all(choice.orelse))
    return not leaves(choice.body) and (needs_state or any(log and log.reports_failure for log in said))


def _logs_after(project: Project, node: ast.AST) -> list[LogCall]:
    """The log lines that follow, up to the next statement that does something else of weight."""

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


def _speaks_of(log: LogCall, name: str) -> bool:
    shares_a_word = bool(stems(log.template) & stems(name))
    return log.claims_success and (
        shares_a_word or "succe" in log.template.lower() or _is_plain_claim(log, name)
    )


def _is_plain_claim(log: LogCall, name: str) -> bool:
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
    if stems(function.short_name) & _HOUSEKEEPING:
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
