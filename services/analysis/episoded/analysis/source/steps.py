"""The tables of steps 1 to 6, for the report."""

import ast
from collections.abc import Iterable, Iterator

from episoded.analysis.source.code.literals import numbers
from episoded.analysis.source.code.syntax import arguments, last_name, walk_all
from episoded.analysis.source.facts.boundaries import Boundary, time_limit
from episoded.analysis.source.facts.messaging.bus import Send
from episoded.analysis.source.facts.state import FILE, STATE
from episoded.analysis.source.facts.timeline import Step
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import listed, when_missing
from episoded.analysis.source.rules.state.early_reads import reads_before_only_write
from episoded.analysis.source.rules.timing.races import early_reads
from episoded.schemas.findings import StepTable

_CHECKS = {"result", "exception", "add_done_callback", "returncode", "exitcode", "poll", "status", "gather"}


def step_tables(project: Project) -> list[StepTable]:
    tally = project.code.tally(project.scope)
    resolved = (
        f"{tally['ast']:,} calls are resolved with ast, {tally['jedi']:,} with jedi and {tally['name']:,} "
        f"by a method name that only one class has. {tally['library']:,} go to libraries; "
        f"{tally['unresolved']:,} are unresolved."
    )
    ordered = "By key. Within a key, in the order in which the entry points reach them."
    tables = [
        (1, "Entry points", "Entry|Kind|Function|Where", _entries(project), ""),
        (2, "Call graph", "Caller|Callee|Where|Mode", _calls(project), resolved),
        (3, "State timeline", "Store|Key|Operation|Function|Where|Note", _state(project), ordered),
        (3, "Payload keys", "Message|Key|Operation|Function|Where", _payload_keys(project), ""),
        (4, "Async boundaries", "Where|Kind|Parent|Child|Passes|Result", _boundaries(project), ""),
        (5, "Failure modes", "Boundary|Mode|Guard|Symptom|State afterwards|Logs", _failures(project), ""),
        (6, "Log evidence", "Written by|Lines|Latest|Text", _log_lines(project), ""),
    ]
    return [
        StepTable(step=step, title=title, columns=columns.split("|"), rows=list(rows), note=note)
        for step, title, columns, rows, note in tables
    ]


def _entries(project: Project) -> Iterator[list[str]]:
    for entry in [project.entry] if project.entry else project.entries:
        for function in entry.functions:
            yield [entry.name, entry.kind, function.name, project.code.place(function.node)]


def _calls(project: Project) -> Iterator[list[str]]:
    for function in project.scope:
        for call, target, mode in dict.fromkeys(project.edges(function)):
            yield [function.name, f"{target.name} ({target.file.path})", project.code.place(call), mode]
        for call in function.calls:
            if (name := project.code.external(call)).startswith("subprocess.") and last_name(call).islower():
                yield [function.name, name, project.code.place(call), "synchronous (command)"]


def _early(project: Project) -> list[tuple[Step, Step, Step]]:
    return [race for function in project.scope for race in early_reads(project, function)]


def _state(project: Project) -> list[list[str]]:
    code = project.code
    starts = [f for entry in ([project.entry] if project.entry else project.entries) for f in entry.functions]
    reached = [step.access for f in starts for step in project.timelines.of(f) if step.access]
    early = {read.node for _, read, _ in _early(project)}
    before_write = {read.node for read, _ in reads_before_only_write(project)}
    rows = []
    for access in dict.fromkeys([*reached, *project.accesses]):
        if project.in_scope(access.node) and (access.key or access.store != FILE):
            key = access.key or ("(computed)" if access.key_node or access.operation != "clear" else "(all)")
            note = "read before the background write" if access.node in early else ""
            note = note or ("read before its only write" if access.node in before_write else "")
            is_unwritten = access.store == STATE and access.key and (STATE, access.key) not in project.writes
            note = note or ("no write names this key" if is_unwritten and access.operation == "read" else "")
            where = [code.owner[access.node].name, code.place(access.node)]
            rows.append((access.store, key, access.operation, *where, note))
    return [list(row) for row in sorted(dict.fromkeys(rows), key=lambda row: row[:2])]


def _payload_keys(project: Project) -> list[list[str]]:
    code = project.code
    rows = [
        (send.message_type or send.destination, key, "write", send.location.function, code.place(send.call))
        for send in _sends(project)
        for key in send.payload.fields
    ]
    rows += [
        (handler.message_type or listed(handler.destinations), use.key or "(computed)", "read", *where)
        for handler in project.handlers
        for use in handler.keys
        if handler.function in project.scope and not use.is_write
        for where in [(code.owner[use.node].name, code.place(use.node))]
    ]
    return [list(row) for row in sorted(dict.fromkeys(rows), key=lambda row: row[:2])]


def _sends(project: Project) -> list[Send]:
    return [send for send in project.sends if project.in_scope(send.call)]


def _spawns(project: Project) -> list[Boundary]:
    return [boundary for boundary in project.boundaries.all if project.in_scope(boundary.call)]


def _boundaries(project: Project) -> Iterator[list[str]]:
    code = project.code
    for boundary in _spawns(project):
        stored = listed(str(key) for _, key in project.timelines.written_by(boundary))
        held = f"handle in {boundary.handle}" if boundary.handle else ""
        yield [
            code.place(boundary.call),
            boundary.kind,
            code.owner[boundary.call].name,
            listed(child.name for child in boundary.children) or "(outside the source)",
            code.code(boundary.call) if arguments(boundary.call) else "nothing",
            "; ".join(filter(None, [stored and f"writes {stored}", held])) or "none that the parent can see",
        ]
    for send in _sends(project):
        handlers_for = project.handlers_for(send)
        replies = (one for h in handlers_for for call in h.calls for one in project.sends_at.get(call, ()))
        yield [
            code.place(send.call),
            f"bus: {send.message_type or 'a message'} to {send.destination}",
            send.location.function,
            listed(handler.function.name for handler in handlers_for) or "(no handler in the source)",
            listed(send.payload.fields) or "(computed)",
            listed(reply.message_type or reply.destination for reply in replies) or "no reply",
        ]


def _failures(project: Project) -> Iterator[list[str]]:
    code = project.code
    races = {spawn.node: read for spawn, read, _ in _early(project)}
    for boundary in _spawns(project):
        where, read = code.place(boundary.call), races.get(boundary.call)
        if boundary.waits:
            early = [f"waits at {code.place(boundary.waits[0])}", "None", "Complete", ""]
        elif read:
            missed = _logged(project, when_missing(project, read.node))
            early = ["none", f"{code.place(read.node)} finds no {read.slot[1]}", "Written too late", missed]
        else:
            early = ["none", "The parent goes on, or exits, first", "The child's work is partial", "unknown"]
        yield [where, "not finished", *early]

        if check := _check_of(project, boundary):
            yield [
                where,
                "fails silently",
                f"checks at {code.place(check)}",
                "The parent sees it",
                "Unchanged",
                "",
            ]
        else:
            handlers = [
                n for child in boundary.children for n in child.nodes if isinstance(n, ast.ExceptHandler)
            ]
            failed = _logged(project, handlers)
            yield [
                where,
                "fails silently",
                "none",
                "The parent sees nothing",
                "The result is missing",
                failed,
            ]

        limits = [limit for wait in boundary.waits if (limit := time_limit(code, wait))]
        if limits:
            seconds = listed(f"{n:g} s" for limit in limits for n, _ in numbers(code.values, limit))
            yield [
                where,
                "too late",
                f"deadline {seconds}".strip(),
                "The wait ends early",
                "The child runs on",
                "",
            ]
        else:
            symptom = "The parent hangs with it" if boundary.waits else "Nobody notices"
            yield [where, "too late", "none", symptom, "The child runs on", "unknown"]
    for send in _sends(project):
        yield from _send_failures(project, send)


def _send_failures(project: Project, send: Send) -> Iterator[list[str]]:
    code = project.code
    where = code.place(send.call)
    later = [s for s in project.timelines.of(code.owner[send.call]) if s.kind == "wait"]
    wait = next((step.node for step in later if code.can_follow(send.call, step.anchor)), None)
    guard = f"waits at {code.place(wait)}" if wait else "none"
    yield [
        where,
        "not finished",
        guard,
        "The sender goes on before it is handled",
        "In the broker",
        "unknown",
    ]
    wrapper = code.target(send.call)
    caught = [node for node in wrapper.nodes if isinstance(node, ast.ExceptHandler)] if wrapper else []
    is_kept = not isinstance(code.parent[send.call], ast.Expr | ast.Await)
    guard = "uses the result" if is_kept else "none"
    yield [where, "fails silently", guard, "No handler acts", "The message is lost", _logged(project, caught)]
    guard = "deadline" if wait and time_limit(code, wait) else "none"
    yield [where, "too late", guard, "A backlog grows", "Handled late or never", "unknown"]


def _check_of(project: Project, boundary: Boundary) -> ast.AST | None:
    code = project.code
    for node in code.owner[boundary.call].nodes:
        if (
            isinstance(node, ast.Attribute)
            and node.attr in _CHECKS
            and last_name(node.value) == boundary.handle
        ):
            return node
    for wait in boundary.waits:
        is_used = not isinstance(code.parent[wait], ast.Expr) and not isinstance(
            wait, ast.With | ast.AsyncWith
        )
        if isinstance(wait, ast.Await) or last_name(wait) in _CHECKS or is_used:
            return wait
    return None


def _logged(project: Project, nodes: Iterable[ast.AST]) -> str:
    lines = project.logs.lines_of(walk_all(nodes))
    return f"confirmed by {lines[0].file}:{lines[0].line}" if lines else "unknown"


def _log_lines(project: Project) -> Iterator[list[str]]:
    for call, lines in project.logs.written_by.items():
        if project.in_scope(call):
            yield [
                project.code.place(call),
                str(len(lines)),
                f"{lines[-1].file}:{lines[-1].line}",
                lines[-1].text,
            ]
    for line in project.logs.untraced_errors[-100:]:
        yield ["(no call in the source)", "1", f"{line.file}:{line.line}", line.text]
