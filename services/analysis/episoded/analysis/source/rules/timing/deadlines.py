"""Rules on waiting for too long, or not for long enough."""

import ast
import re
from collections.abc import Iterator

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.findings.text import counted
from episoded.analysis.source.code.literals import numbers
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import (
    argument,
    end,
    has_unpacking,
    is_constant,
    keyword,
    last_name,
    walk_all,
    words,
)
from episoded.analysis.source.code.values import is_none
from episoded.analysis.source.facts.boundaries import (
    RUNS_A_COMMAND,
    STARTS_A_PROCESS,
    TIMED_BLOCKS,
    command_words,
    is_wait,
    time_limit,
)
from episoded.analysis.source.facts.call_paths import CallPaths
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, function_entity, listed
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
# httpx and aiohttp have default timeouts; these have none.
REQUESTS = re.compile(
    r"requests(\.sessions)?(\.[Ss]ession\(\))?\.(get|post|put|patch|delete|head|options|request)"
)
STANDARD_REQUESTS = {
    "urllib.request.urlopen": 2,
    "http.client.HTTPConnection": 2,
    "http.client.HTTPSConnection": 4,
}
_TIMED_BLOCK = re.compile("timeout|fail_after|move_on_after|deadline", re.I)
_INSTANT_COMMANDS = {"kill", "pkill", "pgrep", "hostname", "uname", "whoami", "id", "date", "which", "echo"}
_CALLS_FOLLOWED = 4


@book.rule(
    "request-without-deadline",
    Category.TIMEOUT_INADEQUACY,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="A server that accepts the connection and never answers holds the caller for ever.",
    suggested_fix="Pass a timeout to each request, and handle its expiry.",
)
def request_without_deadline(project: Project) -> Iterator[Draft]:
    code = project.code
    has_default = any(last_name(call) == "setdefaulttimeout" for call in code.calls)

    def is_unbounded(call: ast.Call) -> bool:
        name = code.external(call)
        if REQUESTS.fullmatch(name):
            limit = keyword(call, "timeout")
        elif name in STANDARD_REQUESTS and not has_default:
            limit = argument(call, STANDARD_REQUESTS[name], "timeout")
        else:
            return False
        return is_constant(limit, None) or (limit is None and not has_unpacking(call))

    unbounded = (call for function in project.scope for call in function.calls if is_unbounded(call))
    reported = (call for call in unbounded if project.reports("request-without-deadline", call))
    for file, same in grouped(reported, lambda call: code.owner[call].file).items():
        yield draft(
            project,
            f"{counted(len(same), 'HTTP request')} with no timeout in {file.path}",
            "The library that makes these requests waits without limit unless it is given a timeout.",
            sorted(same, key=lambda call: call.lineno),
            about=[function_entity(project, call) for call in same],
        )


@book.rule(
    "subprocess-without-deadline",
    Category.TIMEOUT_INADEQUACY,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="One command that hangs holds the handler for ever, and the messages or requests behind it wait.",
    suggested_fix="Pass a timeout to the command. When it expires, kill the process and report the failure.",
)
def subprocess_without_deadline(project: Project) -> Iterator[Draft]:
    code = project.code
    reached_by: dict[ast.Call, CallPaths] = {}
    for paths in (project.from_request_handlers, project.from_message_handlers):
        for call in paths.calls(lambda call: _waits_for_process_for_ever(project, call)):
            is_bounded = any(_is_under_a_deadline(project, step) for step in (*paths.path_to(call), call))
            if not is_bounded and project.reports("subprocess-without-deadline", call):
                reached_by[call] = paths
    for file, same in grouped(reached_by, lambda call: code.owner[call].file).items():
        same.sort(key=lambda call: call.lineno)
        yield draft(
            project,
            f"{counted(len(same), 'command')} with no timeout under a handler in {file.path}",
            f"{listed(reached_by[call].root_of(call).name for call in same)} waits for these without a limit.",
            [*same, *reached_by[same[0]].path_to(same[0])],
            severity=Severity.LOW if all(_is_instant(project, call) for call in same) else None,
            about=[function_entity(project, call) for call in same],
        )


def _waits_for_process_for_ever(project: Project, call: ast.Call) -> bool:
    code, name = project.code, project.code.external(call)
    maker, _, method = name.rpartition("().")
    if maker in STARTS_A_PROCESS and method in ("wait", "communicate"):
        limit = argument(call, 0 if method == "wait" else 1, "timeout")
        # A process that has been killed, or has been seen to end, is only being reaped.
        earlier = (other for other in code.owner[call].calls if end(other) < end(call))
        if any(last_name(other) in ("kill", "terminate", "killpg", "poll") for other in earlier):
            return False
    elif name in RUNS_A_COMMAND and command_words(code, call)[:1] != ["timeout"]:
        limit = keyword(call, "timeout")
    else:
        return False
    if limit is None:
        return not has_unpacking(call)
    return all(map(is_none, code.values.of(limit)))


def _is_instant(project: Project, call: ast.Call) -> bool:
    program = next(iter(command_words(project.code, call)), "")
    return program.rpartition("/")[2] in _INSTANT_COMMANDS


def _is_under_a_deadline(project: Project, call: ast.Call) -> bool:
    for parent, _ in project.code.enclosing(call):
        managers = [item.context_expr for item in getattr(parent, "items", [])]
        if last_name(parent) == "wait_for" or any(_TIMED_BLOCK.search(last_name(one)) for one in managers):
            return True
    return False


@book.rule(
    "timeout-shorter-than-child",
    Category.TIMEOUT_INADEQUACY,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The parent gives up, or kills the work, while that is still within its own allowance.",
    suggested_fix="Give the parent, and its default, at least the time that the work may take.",
)
def timeout_shorter_than_child(project: Project) -> Iterator[Draft]:
    code = project.code
    reported = set()
    for wait, children in _bounded_waits(project):
        limits = [limit for limit in numbers(code.values, time_limit(code, wait)) if limit[0] > 0]
        durations = [found for child in children for found in _child_durations(project, child, wait)]
        if not limits or not durations or not project.in_scope(wait):
            continue
        (seconds, stated), (needed, inner) = min(limits, key=_amount), max(durations, key=_amount)
        if seconds < needed and (stated, inner) not in reported and not _is_poll_or_shutdown(project, wait):
            reported.add((stated, inner))
            outlasts = any(_is_sleep(project, step) for amount, step in durations if amount > seconds)
            attempts = (up for up, _ in code.enclosing(wait) if isinstance(up, ast.Try))
            yield draft(
                project,
                f"{code.owner[wait].name} allows {seconds:g} s for work that may take {needed:g} s",
                f"The limit can be as low as {seconds:g} s, while {code.owner[inner].name}, which runs "
                f"under it, takes or allows {needed:g} s for one step.",
                [wait, stated, inner],
                about=[function_entity(project, wait)],
                proof=[
                    h for up in attempts for h in up.handlers if "Timeout" in ast.dump(h.type or ast.Pass())
                ],
                severity=Severity.LOW if _is_deliberate_limit(project, wait) and not outlasts else None,
            )


def _amount(pair: tuple[float, ast.AST]) -> float:
    return pair[0]


def _bounded_waits(project: Project) -> Iterator[tuple[ast.AST, tuple[Function, ...]]]:
    code = project.code
    for boundary in project.boundaries.all:
        yield from ((wait, boundary.children) for wait in (*boundary.waits, boundary.call))
    for call in code.calls:
        if code.external(call) in TIMED_BLOCKS:
            yield call, _awaited_under(project, call)
        if time_limit(code, call) is None:
            continue
        callee = code.target(call)
        if code.external(call) in RUNS_A_COMMAND or is_wait(code, call) or callee:
            yield call, project.boundaries.children(call)


def _awaited_under(project: Project, limit: ast.Call) -> tuple[Function, ...]:
    code = project.code
    block = code.parent[code.parent[limit]]
    inside = walk_all(block.body) if isinstance(block, ast.AsyncWith) else []
    awaited = (code.target(node.value) for node in inside if isinstance(node, ast.Await))
    return tuple(filter(None, awaited))


def _child_durations(project: Project, child: Function, wait: ast.AST) -> Iterator[tuple[float, ast.Call]]:
    """Each sleep or timeout in the child, with its smallest possible value."""
    code = project.code
    for function in code.called_from([child], _CALLS_FOLLOWED):
        for call in function.calls:
            amount = argument(call, 0) if _is_sleep(project, call) else time_limit(code, call)
            amounts = numbers(code.values, amount)
            if amounts and call is not wait:
                yield min(amounts, key=_amount)[0], call


def _is_sleep(project: Project, call: ast.Call) -> bool:
    return project.code.external(call) in ("time.sleep", "asyncio.sleep")


def _is_deliberate_limit(project: Project, wait: ast.AST) -> bool:
    """Whether a timeout block has its errors caught, which shows that the shorter limit is intended."""
    code = project.code

    def catches(up: ast.AST, child: ast.AST) -> bool:
        if isinstance(up, ast.Try):
            return bool(up.handlers) and child in up.body
        return isinstance(up, ast.With) and any(last_name(i.context_expr) == "suppress" for i in up.items)

    is_block = isinstance(wait, ast.Call) and code.external(wait) in TIMED_BLOCKS
    return is_block and any(catches(up, child) for up, child in code.enclosing(wait))


def _is_poll_or_shutdown(project: Project, wait: ast.AST) -> bool:
    """A wait in a polling loop or in a shutdown is not meant to last until the work ends."""
    ending = {"stop", "close", "shutdown", "terminate", "cancel", "exit", "cleanup", "del"}
    return project.code.is_inside(wait, ast.While) or bool(
        ending & set(words(project.code.owner[wait].short_name))
    )
