"""The rule on handlers that reply when they succeed and say nothing when they fail."""

import ast
import builtins
from collections.abc import Iterator, Sequence

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import (
    end,
    ends_in_exit,
    is_negative,
    key_read,
    last_name,
    start,
    walk_all,
    words,
)
from episoded.analysis.source.facts.messaging.bus import Send
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, function_entity, listed
from episoded.analysis.source.rules.failures.claims import outcome_of
from episoded.analysis.source.rules.failures.failure_results import failure_result
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
_REPLY_WORDS = {"reply", "replies", "response", "responses", "result", "results", "answer", "answers", "ack"}
_REPLY_WORDS |= {"done", "complete", "completed", "finished", "ready", "succeeded", "success"}
_FAILURE_WORDS = {"error", "failed", "failure", "nack", "reject", "rejected", "retry", "requeue", "fail"}
_STATUS_WORDS = {"returncode", "exitcode", "rc", "ok", "success", "succeeded"}


@book.rule(
    "reply-only-on-success",
    Category.SILENT_FAILURE,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="When the work fails, the requester hears nothing, and waits until its own timeout or for ever.",
    suggested_fix="Send a reply that names the error on every failure path, or raise so that the broker redelivers.",
    caused_by=(
        "payload-key-never-sent",
        "read-before-write",
        "read-before-background-write",
        "required-setting-never-set",
        "timeout-shorter-than-child",
        "subprocess-without-deadline",
        "request-without-deadline",
    ),
)
def reply_only_on_success(project: Project) -> Iterator[Draft]:
    code = project.code
    handlers = project.from_message_handlers.paths
    workers = [
        child for one in project.boundaries.all if code.owner[one.call] in handlers for child in one.children
    ]
    passed = [
        f
        for h in handlers
        for call in h.calls
        if code.target(call)
        for a in call.args
        for f in code.local.functions(a)
    ]
    for function in dict.fromkeys([*handlers, *workers, *passed]):
        replies = [
            (call, send) for call in function.calls for send in _sent_by(project, call) if _is_reply(send)
        ]
        if not replies or _caller_tests_result(project, function):
            continue
        paths = dict.fromkeys(path for call, _ in replies for path in _failure_paths(project, call))
        silent = [path for path in paths if project.reports("reply-only-on-success", path)]
        if silent:
            yield draft(
                project,
                f"{function.name} replies only when it succeeds",
                f"{function.name} sends {listed(send.message_type or 'its reply' for _, send in replies)} "
                "after its work. When the work fails, it sends nothing and raises nothing.",
                [*sorted(silent, key=start), *(call for call, _ in replies)],
                about=[function_entity(project, function.node)],
                through=[function.node],
                proof=[path for path in silent if isinstance(path, ast.ExceptHandler)],
            )


def _sent_by(project: Project, call: ast.Call) -> list[Send]:
    """The sends at this call, or in a small helper that it calls only to send."""
    helper = project.code.target(call)
    if call in project.sends_at or helper is None:
        return project.sends_at.get(call, [])
    is_sender = {"send", "publish", "reply", "respond", "emit", "notify", "answer"} & set(
        words(helper.short_name)
    )
    return [send for inner in helper.calls for send in project.sends_at.get(inner, ())] if is_sender else []


def _is_reply(send: Send) -> bool:
    names = set(words(f"{send.message_type or ''} {send.destination}"))
    outcome = outcome_of(send.payload.node) if isinstance(send.payload.node, ast.Dict) else None
    is_failure = outcome is False or "error" in send.payload.fields or bool(names & _FAILURE_WORDS)
    return not is_failure and (send.is_reply or bool(names & _REPLY_WORDS) or bool(outcome))


def _caller_tests_result(project: Project, function: Function) -> bool:
    code = project.code
    parents = (code.parent[call] for call in code.callers.get(function, []))
    statements = (code.parent[parent] if isinstance(parent, ast.Await) else parent for parent in parents)
    is_used = any(not isinstance(statement, ast.Expr | ast.Return | ast.Call) for statement in statements)
    return is_used and any(returned.value for returned in function.returns)


def _failure_paths(project: Project, reply: ast.Call) -> Iterator[ast.AST]:
    """The `except` clauses and failed checks that end the function without this reply or any other."""
    code = project.code
    around = dict(code.enclosing(reply))
    if any(
        isinstance(node, ast.ExceptHandler) or child in getattr(node, "finalbody", ())
        for node, child in around.items()
    ):
        return
    for node in code.owner[reply].nodes:
        if not isinstance(node, ast.Try | ast.If) or start(node) > start(reply):
            continue
        is_around = node in around
        if not is_around and not code.can_follow(node, reply):
            continue
        for path, block in _failure_branches(project, node, reply, around.get(node)):
            if is_around or (ends_in_exit(block) and code.branch_around(node) in (None, *around)):
                finals = [s for up, _ in code.enclosing(path) for s in getattr(up, "finalbody", ())]
                rest = (
                    []
                    if ends_in_exit(block)
                    else [c for c in code.owner[reply].calls if start(c) >= end(node)]
                )
                if not _reports_failure(project, [*block, *finals, *rest]):
                    yield path


def _failure_branches(
    project: Project, node: ast.Try | ast.If, reply: ast.Call, child_with_reply: ast.AST | None
) -> Iterator[tuple[ast.AST, list[ast.stmt]]]:
    if isinstance(node, ast.Try):
        earlier = [s for s in node.body if end(s) <= start(reply)]
        work = (
            [*earlier, *reply.args, *(given.value for given in reply.keywords)]
            if child_with_reply
            else earlier
        )
        if any(_is_work(project, inner) for inner in walk_all(work)):
            expected = ("Cancelled", "Interrupt", "Empty", "Decode")
            caught = (
                h
                for h in node.handlers
                if not any(name in ast.dump(h.type or ast.Pass()) for name in expected)
            )
            yield from ((handler, handler.body) for handler in caught)
        return
    block = node.orelse if child_with_reply in node.body else node.body
    logs = [project.log_calls[inner] for inner in walk_all(block) if inner in project.log_calls]
    is_logged = any(log.reports_failure and log.level not in ("debug", "info") for log in logs)
    names = {word for inner in ast.walk(node.test) for word in words(last_name(inner))}
    is_failure_side = (block is node.body) == (
        is_negative(node.test) or last_name(node.test) in ("returncode", "rc")
    )
    callees = filter(None, map(project.code.target, ast.walk(node.test)))
    is_status = names & _STATUS_WORDS or any(failure_result(project, callee) for callee in callees)
    if (is_logged or (is_status and is_failure_side)) and _tests_work(project, node.test):
        yield node, block


def _is_work(project: Project, node: ast.AST) -> bool:
    """A call other than logging, or reading and encoding a message."""
    if not isinstance(node, ast.Call) or node in project.log_calls or key_read(node):
        return False
    name = project.code.external(node)
    is_plumbing = last_name(node) in ("decode", "encode", "items", "format", "isoformat", "now", "time")
    return (
        not is_plumbing
        and not name.startswith(("json.", "orjson."))
        and name not in vars(builtins).keys() - {"open"}
    )


def _tests_work(project: Project, test: ast.expr) -> bool:
    """Whether the test looks at the result of work. Refusing a malformed message is another matter."""
    code = project.code
    bindings = (
        b
        for name in ast.walk(test)
        if isinstance(name, ast.Name)
        for b in code.owner[test].bindings.get(name.id, [])
    )
    statements = (code.block(binding) for binding in bindings if isinstance(binding, ast.Name))
    assigned = [getattr(block[index], "value", None) for block, index in statements if block]
    origins = [value.value if isinstance(value, ast.Await) else value for value in assigned if value]
    is_parsed = {"parse", "decode", "load", "loads", "message", "validate"}
    return any(
        _is_work(project, node) and is_parsed.isdisjoint(words(last_name(node)))
        for node in [*ast.walk(test), *origins]
    )


def _reports_failure(project: Project, nodes: Sequence[ast.AST]) -> bool:
    code = project.code
    inside = walk_all(nodes)
    calls = [node for node in inside if isinstance(node, ast.Call) and node not in project.log_calls]
    callees = code.called_from(filter(None, map(code.target, calls)), 2)
    sends = any(
        call in project.sends_at for call in [*calls, *(c for callee in callees for c in callee.calls)]
    )
    named = {word for call in calls for word in words(last_name(call))}
    tells = named & (_FAILURE_WORDS | {"send", "publish", "reply", "respond", "exit"})
    return sends or bool(tells) or any(isinstance(node, ast.Raise) for node in inside)
