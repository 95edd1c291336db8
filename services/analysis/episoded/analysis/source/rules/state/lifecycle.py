"""Rules on state that is gone when it is needed."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import end, is_negative, stems, words
from episoded.analysis.source.facts.state import FILE, Access
from episoded.analysis.source.facts.timeline import Step
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import (
    draft,
    function_entity,
    is_tested,
    key_entity,
    listed,
    when_missing,
)
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
_FALLBACK_NAMES = ("fallback", "fall_back", "recover", "failover")


@dataclass(frozen=True)
class _ClearedRead:
    write: Step | None
    clear: Step
    read: Step


def _cleared_reads(project: Project, function: Function) -> Iterator[_ClearedRead]:
    code = project.code
    written: dict[tuple[str, str | None], Step] = {}
    rewritten: set[tuple[str, str | None]] = set()
    clears: dict[tuple[str, str | None], Step] = {}
    for step in project.timelines.of(function):
        store, key = step.slot
        if step.kind == "unknown" or (step.boundary and not step.boundary.children):
            clears.clear()
        elif step.boundary:
            rewritten.update(project.timelines.written_by(step.boundary))
        elif step.kind == "clear" and step.is_certain and (key or (step.access and not step.access.key_node)):
            clears[step.slot] = step
            rewritten = {slot for slot in rewritten if slot[0] != store or key not in (None, slot[1])}
        elif step.kind == "write":
            written[step.slot] = step
            rewritten.add(step.slot)
        elif step.kind == "read" and key and store != FILE and not _is_rewritten(step, rewritten):
            clear = clears.get(step.slot) or clears.get((store, None))
            if clear and clear.anchor is not step.anchor and code.can_follow(clear.anchor, step.anchor):
                yield _ClearedRead(written.get(step.slot), clear, step)


def _is_rewritten(read: Step, slots: set[tuple[str, str | None]]) -> bool:
    store, key = read.slot
    # A dotted key lies inside its parent.
    return any(own == store and (other is None or _are_related(other, key or "")) for own, other in slots)


def _are_related(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


@book.rule(
    "cleared-before-read",
    Category.STATE_LIFECYCLE_BUG,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The reader finds nothing, and goes on as if the value had never been set.",
    suggested_fix="Read the value before the nested call, or have that call keep it.",
    caused_by=("keep-argument-omitted",),
)
def cleared_before_read(project: Project) -> Iterator[Draft]:
    code = project.code
    losses = [loss for function in project.scope for loss in _cleared_reads(project, function)]
    # A clear with no earlier write is a deliberate reset, unless it is the side effect of a call.
    losses = [loss for loss in losses if loss.write or _is_read_by_caller(project, loss)]
    for same in grouped(losses, lambda loss: (loss.clear.node, loss.read.node)).values():
        loss = same[0]
        assert loss.read.access
        yield draft(
            project,
            f"{loss.read.access.key} is cleared before {code.owner[loss.read.node].name} reads it",
            f"{code.owner[loss.clear.anchor].name} makes a call in which {code.owner[loss.clear.node].name} "
            f"clears {loss.read.access.label}. It is then read, and nothing has written it again.",
            [loss.read.node, loss.clear.anchor, loss.clear.node, *([loss.write.node] if loss.write else [])],
            about=[key_entity(loss.read.access), function_entity(project, loss.read.node)],
            proof=when_missing(project, loss.read.node),
        )


def _is_read_by_caller(project: Project, loss: _ClearedRead) -> bool:
    callee = project.code.target(loss.clear.anchor)
    is_side_effect = callee is not None and not {"clear", "reset", "delete"} & set(words(callee.short_name))
    return is_side_effect and loss.read.anchor is loss.read.node and loss.read.slot in project.writes


@book.rule(
    "keep-argument-omitted",
    Category.MISSING_INTEGRATION,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The nested step wipes state that belongs to the workflow around it.",
    suggested_fix="Pass the argument that keeps the state.",
    severity_as_root=Severity.CRITICAL,
)
def keep_argument_omitted(project: Project) -> Iterator[Draft]:
    code = project.code
    found: list[tuple[tuple[ast.Call, str], Step]] = []
    for function in project.scope:
        found += [
            (loss.clear.omitted_keep, loss.read)
            for loss in _cleared_reads(project, function)
            if loss.clear.omitted_keep
        ]
        written: list[Step] = []
        for step in project.timelines.of(function):
            if step.kind == "write" and step.slot[1]:
                written.append(step)
            elif step.omitted_keep and step.anchor is not step.omitted_keep[0]:
                kept = (
                    w for w in written if set(words(step.omitted_keep[1])[1:]) <= set(words(w.slot[1] or ""))
                )
                found += [(step.omitted_keep, w) for w in kept if code.can_follow(w.anchor, step.anchor)]
    for (call, parameter), same in grouped(found, lambda pair: pair[0]).items():
        accesses = [step.access for _, step in same if step.access]
        callee = code.targets[call][0]
        passing = [other for other in code.callers[callee] if parameter in callee.passed(other)]
        yield draft(
            project,
            f"{code.owner[call].name} does not pass {parameter} to {callee.short_name}",
            f"Without {parameter}, the call clears {listed(str(access.key) for access in accesses)}, "
            f"which the workflow around it uses.{' Other callers pass it.' if passing else ''}",
            [call, *(step.node for _, step in same), *passing[:2]],
            about=map(key_entity, accesses),
        )


@book.rule(
    "fallback-disarmed",
    Category.CASCADING_FAILURE,
    Severity.HIGH,
    FixSize.SMALL,
    impact="When the main path fails, the fallback that exists for that case does nothing either.",
    suggested_fix="Write the marker before anything that can fail, or let the fallback run without it.",
    caused_by=(
        "read-before-background-write",
        "read-before-write",
        "cleared-before-read",
        "swallowed-then-success",
    ),
)
def fallback_disarmed(project: Project) -> Iterator[Draft]:
    code = project.code
    for read in project.accesses:
        if read.operation != "read" or not read.key or not project.in_scope(read.node):
            continue
        if project.is_external(read.key) or not _enables_a_fallback(project, read):
            continue
        writes = project.writes.get((read.store, read.key), [])
        live = [write for write in writes if _is_used(project, code.owner[write.node])]
        exits = [_exit_before(project, write.node) for write in live]
        if not all(exits) or (not live and not writes and not _only_project_can_write(project, read)):
            continue
        reason = "only by a path that gives up before it gets there" if live else "by no code that runs"
        yield draft(
            project,
            f"The fallback in {code.owner[read.node].name} needs {read.key}, which may never be written",
            f"{code.owner[read.node].name} acts only if {read.label} is there. That is written {reason}.",
            [read.node, *(write.node for write in writes), *filter(None, exits)],
            about=[key_entity(read), *(function_entity(project, write.node) for write in writes)],
            proof=when_missing(project, read.node),
        )


def _enables_a_fallback(project: Project, read: Access) -> bool:
    code = project.code
    if not is_tested(project, read.node):
        return False
    function = code.owner[read.node]
    guarded = [up for up, child in code.enclosing(read.node) if isinstance(up, ast.If) and child is up.test]
    called = (code.target(node) for choice in guarded for node in ast.walk(choice))
    if any(mark in f.short_name for f in (function, *called) if f for mark in _FALLBACK_NAMES):
        return True
    said = [log.template for node in function.calls if (log := project.log_calls.get(node))]
    said.append(ast.get_docstring(function.node) or "")
    branches = [code.branch_around(call) for call in code.callers.get(function, [])]
    on_failure = bool(branches) and all(
        isinstance(up, ast.ExceptHandler) or (isinstance(up, ast.If) and is_negative(up.test))
        for up in branches
    )
    return _is_marker(read) and (on_failure or any("fallback" in text.lower() for text in said))


def _is_marker(read: Access) -> bool:
    return bool(stems(read.key or "") & stems("pending marker flag armed sentinel"))


def _only_project_can_write(project: Project, read: Access) -> bool:
    """Users supply settings and data files, but only the project can write a marker."""
    return _is_marker(read) and not project.may_write(read.store, read.key or "")


def _is_used(project: Project, function: Function) -> bool:
    is_entry = any(function in entry.functions for entry in project.entries)
    return (
        is_entry
        or function.outer is None
        or bool(function.decorators)
        or function.short_name in project.mentions
    )


def _exit_before(project: Project, node: ast.AST, depth: int = 2) -> ast.AST | None:
    """A way in which a failure skips this node, in its function or in all the callers of that."""
    code = project.code
    function = code.owner[node]
    for other in function.nodes:
        if isinstance(other, ast.Return | ast.Raise) and end(other) < end(node) and code.branch_around(other):
            return other
    for up, child in code.enclosing(node):
        if isinstance(up, ast.Try) and up.handlers and child in [*up.body[1:], *up.orelse]:
            return up.handlers[0]
        if isinstance(up, ast.If) and function.outer and child in up.body:
            return up
    exits = (
        [_exit_before(project, call, depth - 1) for call in code.callers.get(function, [])] if depth else []
    )
    return exits[0] if exits and all(exits) else None
