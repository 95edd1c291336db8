"""The rule on calls that block the event loop."""

import ast
import re
from collections.abc import Iterator

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.literals import numbers
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import argument, is_constant, keyword, last_name, start, words
from episoded.analysis.source.facts.boundaries import RUNS_A_COMMAND
from episoded.analysis.source.facts.call_paths import CallPaths
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, function_entity, listed
from episoded.analysis.source.rules.timing.deadlines import REQUESTS
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
_RULE = "blocking-call-in-coroutine"
_BLOCKING = re.compile(
    r"time\.sleep|urllib\.request\.(urlopen|urlretrieve)|subprocess\.(getoutput|getstatusoutput)"
    r"|subprocess\.Popen\(\)\.(wait|communicate)"
    r"|httpx(\.Client\(\))?\.(get|post|put|patch|delete|head|options|request)"
    r"|socket\.(getaddrinfo|gethostbyname(_ex)?|gethostbyaddr|getfqdn|create_connection)"
    r"|smtplib\.SMTP(_SSL)?|ftplib\.FTP|(psycopg2?|pymysql)\.connect|pika\.BlockingConnection"
    r"|redis\.(Redis|StrictRedis|from_url)\(\)\.(blpop|brpop|xread|xreadgroup)"
    r"|queue\.(Simple)?Queue\(\)\.get|threading\.(Event\(\)\.wait|Thread\(\)\.join)"
    r"|concurrent\.futures\.\w+\(\)\.submit\(\)\.result"
)
# The methods of a Django manager that run a query at once.
_QUERIES = {"get", "create", "count", "first", "last", "exists", "update", "delete", "aggregate"}
_QUERIES |= {"get_or_create", "update_or_create", "bulk_create"}
_MOVES_TO_A_THREAD = re.compile("async|thread|executor", re.I)
_LIFECYCLE_WORDS = {"startup", "shutdown", "lifespan", "close", "aclose", "stop", "cleanup", "aexit"}
_START_UP_WORDS = {"start", "init", "initialize", "initialise", "setup", "bootstrap"}
_STARTS_TASKS = {"create_task", "ensure_future", "gather", "TaskGroup", "start_server", "start_soon"}
_SHORT_SLEEP = 0.1


@book.rule(
    _RULE,
    Category.TIMEOUT_INADEQUACY,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="While the call waits, no other task on the event loop runs: requests, heartbeats and timers stall.",
    suggested_fix="Use the asynchronous form of the call, or run it with asyncio.to_thread.",
    caused_by=("request-without-deadline", "subprocess-without-deadline"),
)
def blocking_call_in_coroutine(project: Project) -> Iterator[Draft]:
    code = project.code
    coroutines = [function for function in project.scope if isinstance(function.node, ast.AsyncFunctionDef)]
    busy = [function for function in coroutines if _LIFECYCLE_WORDS.isdisjoint(words(function.short_name))]

    def follows(call: ast.Call, target: Function) -> bool:
        return _runs_on_the_loop(project, call, target)

    everywhere = CallPaths(code, coroutines, follows)
    while_serving = CallPaths(
        code, busy, lambda call, target: follows(call, target) and not _is_start_up(project, call)
    )
    blocking = (
        call for call in everywhere.calls(lambda c: _blocks(project, c)) if project.reports(_RULE, call)
    )
    for function, same in grouped(blocking, code.owner.__getitem__).items():
        is_harmless = all(_is_brief(project, call) or _is_start_up(project, call) for call in same)
        is_serious = function in while_serving.paths and not is_harmless
        paths = while_serving if function in while_serving.paths else everywhere
        root, path = paths.root_of(same[0]), paths.path_to(same[0])
        names = listed(code.external(call) or ast.unparse(call.func) for call in same)
        route = f" through {' > '.join(map(last_name, path))}" if path else ""
        yield draft(
            project,
            f"{function.name} blocks the event loop",
            f"The coroutine {root.name} calls {names}{route}, which does not yield while it waits.",
            [*same, *path],
            about=[function_entity(project, function.node)],
            severity=None if is_serious else Severity.LOW,
        )


def _runs_on_the_loop(project: Project, call: ast.Call, target: Function) -> bool:
    """An awaited plain function is wrapped, as by `sync_to_async`, and a generator runs when it is read."""
    return not (
        isinstance(target.node, ast.AsyncFunctionDef)
        or isinstance(project.code.parent[call], ast.Await)
        or any(_MOVES_TO_A_THREAD.search(last_name(mark)) for mark in target.decorators)
        or any(isinstance(node, ast.Yield | ast.YieldFrom) for node in target.nodes)
    )


def _blocks(project: Project, call: ast.Call) -> bool:
    code = project.code
    name = code.external(call)
    if isinstance(code.parent[call], ast.Await) or is_constant(keyword(call, "block"), False):
        return False
    if name in RUNS_A_COMMAND or REQUESTS.fullmatch(name) or _BLOCKING.fullmatch(name):
        return not (name.endswith("Queue().get") and call.args)
    return last_name(call) in _QUERIES and not code.target(call) and _is_on_a_django_manager(project, call)


def _is_on_a_django_manager(project: Project, call: ast.Call) -> bool:
    node: ast.expr = call.func
    while isinstance(node, ast.Attribute | ast.Call) and last_name(node) != "objects":
        node = node.value if isinstance(node, ast.Attribute) else node.func
    if not isinstance(node, ast.Attribute) or not last_name(node.value)[:1].isupper():
        return False
    return not any(
        value.node in project.code.owner and value.node is not node for value in project.code.local.of(node)
    )


def _is_start_up(project: Project, call: ast.Call, is_named: bool = False, depth: int = 5) -> bool:
    """Whether the call runs once, in start-up code under `asyncio.run`, before any other task exists."""
    code = project.code
    function = code.owner[call]
    if last_name(code.parent[call]) in ("run", "run_until_complete") and not isinstance(
        function.node, ast.AsyncFunctionDef
    ):
        return is_named
    if (
        not depth
        or not isinstance(function.node, ast.AsyncFunctionDef)
        or code.is_inside(call, ast.While, ast.AsyncFor)
    ):
        return False
    if any(last_name(other) in _STARTS_TASKS and start(other) < start(call) for other in function.calls):
        return False
    is_named |= not _START_UP_WORDS.isdisjoint(words(function.short_name))
    callers = code.callers.get(function, [])
    return bool(callers) and all(_is_start_up(project, caller, is_named, depth - 1) for caller in callers)


def _is_brief(project: Project, call: ast.Call) -> bool:
    code = project.code
    seconds = numbers(code.values, argument(call, 0)) if code.external(call) == "time.sleep" else []
    return bool(seconds) and max(n for n, _ in seconds) < _SHORT_SLEEP and not code.is_inside(call, ast.While)
