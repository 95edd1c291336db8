"""Rules on code that depends on background work and does not wait for it."""

import ast
from collections.abc import Iterator

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.literals import numbers
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import argument, end, is_constant, last_name, start
from episoded.analysis.source.facts.boundaries import Boundary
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


@book.rule(
    "read-before-background-write",
    Category.RACE_CONDITION,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The reader usually finds nothing, or a value left by an earlier run.",
    suggested_fix="Make the value before the background work starts and pass it on, or wait for that work.",
    severity_as_root=Severity.CRITICAL,
)
def read_before_background_write(project: Project) -> Iterator[Draft]:
    races = [race for function in project.scope for race in early_reads(project, function)]
    for same in grouped(races, lambda race: (project.code.owner[race[1].node], race[1].slot)).values():
        spawn, read, write = same[0]
        assert read.access
        code = project.code
        yield draft(
            project,
            f"{read.access.key} is read before the background work writes it",
            f"{code.owner[spawn.anchor].name} starts work in which {code.owner[write.node].name} writes "
            f"{read.access.label}. {code.owner[read.node].name} reads it with no wait in between.",
            [read.node, read.anchor, spawn.node, write.node],
            about=[key_entity(read.access), function_entity(project, read.node)],
            proof=when_missing(project, read.node),
        )
    for boundary in project.boundaries.all:
        if project.in_scope(boundary.call):
            yield from _attribute_races(project, boundary)


def _attribute_races(project: Project, boundary: Boundary) -> Iterator[Draft]:
    """A method starts another of the same object, and at once uses an attribute that only that one fills."""
    code = project.code
    function, owner = code.owner[boundary.started], code.class_around(boundary.call)
    if boundary.kind == "process" or owner is None:
        return
    works_on_self = any(map(_is_own_attribute, ast.walk(boundary.call)))
    writes = {
        node.attr: node
        for child in boundary.children
        for node in child.nodes
        if works_on_self and isinstance(node, ast.Attribute) and _is_own_attribute(node)
        if isinstance(node.ctx, ast.Store) and code.class_around(node) is owner
    }
    pauses = [step.anchor for step in project.timelines.of(function) if step.kind in ("wait", "unknown")]
    pauses += [node for node in function.nodes if isinstance(node, ast.Await)]
    for read in sorted(function.nodes, key=end):
        if not isinstance(read, ast.Attribute) or not _is_own_attribute(read) or read.attr not in writes:
            continue
        if end(read) <= end(boundary.started) or not code.can_follow(boundary.started, read):
            continue
        write = writes.pop(read.attr)
        waited = any(end(boundary.started) <= end(pause) and start(pause) < end(read) for pause in pauses)
        is_careful = (
            waited or is_tested(project, read) or code.is_inside(read, ast.While, ast.For, ast.Lambda)
        )
        if isinstance(read.ctx, ast.Load) and not is_careful and _is_empty_until(project, write):
            yield draft(
                project,
                f"{read.attr} is read before the background work writes it",
                f"{function.name} starts work in which {code.owner[write].name} sets self.{read.attr}, "
                "and reads it with no wait in between.",
                [read, boundary.call, write],
                about=[f"key:{read.attr}", function_entity(project, read)],
            )


def _is_own_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"


def _is_empty_until(project: Project, write: ast.Attribute) -> bool:
    """Whether all other code in the file sets the attribute to None, if at all."""
    code = project.code
    function = code.owner[write]
    return all(
        code.owner[node] is function or is_constant(getattr(code.parent[node], "value", None), None)
        for node in ast.walk(function.file.tree)
        if isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Store)
        if last_name(node) == write.attr and (isinstance(node, ast.Attribute) or not code.owner[node].outer)
    )


def early_reads(project: Project, function: Function) -> Iterator[tuple[Step, Step, Step]]:
    """Each race: the spawn, the read, and the background write that may come after the read."""
    code = project.code
    written = set()
    awaited: dict[tuple[str, str | None], tuple[Step, Step]] = {}
    for step in project.timelines.of(function):
        if step.kind in ("wait", "unknown"):
            awaited.clear()
        elif step.kind == "write":
            written.add(step.slot)
        elif step.boundary:
            awaited |= {
                slot: (step, write) for slot, write in project.timelines.made_by(step.boundary).items()
            }
        elif step.kind == "read" and step.slot in awaited and step.slot not in written:
            spawn, write = awaited[step.slot]
            polls = any(code.is_inside(node, ast.While, ast.For) for node in (step.anchor, step.node))
            if spawn.anchor is not step.anchor and code.can_follow(spawn.anchor, step.anchor) and not polls:
                yield spawn, step, write


@book.rule(
    "sleep-as-synchronisation",
    Category.RACE_CONDITION,
    Severity.MEDIUM,
    FixSize.MEDIUM,
    impact="On a slow day the message goes out before its consumer has subscribed, and is lost or left waiting.",
    suggested_fix="Wait until each process says that it is ready, with a deadline, in place of the sleep.",
    caused_by=("exit-code-ignored", "swallowed-then-success"),
)
def sleep_as_synchronisation(project: Project) -> Iterator[Draft]:
    for function in project.scope:
        found = [pair for call in function.calls if (pair := _sleep_between(project, call))]
        if not found:
            continue
        sends = [send for _, _, step in found for send in project.sends_at[step.node]]
        yield draft(
            project,
            f"A sleep stands in for readiness in {function.name}",
            f"{function.name} starts other work, sleeps for a fixed time and then sends "
            f"{listed(send.message_type or 'a message' for send in sends)}. "
            "Nothing asks if the listeners are up.",
            [*(sleep for sleep, _, _ in found), found[0][1].node, found[0][2].anchor, found[0][2].node],
            about=[f"destination:{send.destination}" for send in sends],
            through=[call for call in function.calls if end(call) < end(found[-1][0])],
        )


def _sleep_between(project: Project, call: ast.Call) -> tuple[ast.Call, Step, Step] | None:
    code = project.code
    if code.external(call) not in ("time.sleep", "asyncio.sleep") or code.is_inside(call, ast.While, ast.For):
        return None
    if not any(seconds > 0 for seconds, _ in numbers(code.values, argument(call, 0))):
        return None
    launch = None
    for step in project.timelines.of(code.owner[call]):
        if step.kind == "wait":
            launch = None
        elif step.kind in ("spawn", "launch") and code.can_follow(step.anchor, call):
            launch = step
        elif step.kind == "send" and launch and code.can_follow(call, step.anchor):
            return call, launch, step
    return None
