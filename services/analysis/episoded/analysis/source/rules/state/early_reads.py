"""The rule on state that is read before the only place that writes it."""

import ast
from collections.abc import Iterator

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import end, ends_in_exit, is_negative, last_name, walk_all, words
from episoded.analysis.source.facts.state import FILE
from episoded.analysis.source.facts.timeline import Step
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, function_entity, key_entity, when_missing
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
_EARLIER_RUN_WORDS = {"last", "previous", "prev", "prior", "old"}
_Slot = tuple[str, str | None]


@book.rule(
    "read-before-write",
    Category.STATE_LIFECYCLE_BUG,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="The reader finds nothing on the first run, and the previous run's value after that.",
    suggested_fix="Move the write before the read, or pass the value to the reader.",
)
def read_before_write(project: Project) -> Iterator[Draft]:
    code = project.code
    for read, write in reads_before_only_write(project):
        assert read.access
        holder = getattr(code.parent[read.node], "targets", [])
        names = words(" ".join([str(read.access.key), *map(last_name, holder)]))
        repeats = code.is_inside(read.anchor, ast.For, ast.While) and code.is_inside(
            write.anchor, ast.For, ast.While
        )
        yield draft(
            project,
            f"{read.access.key} is read before its only write",
            f"In {code.owner[read.anchor].name}, {code.owner[read.node].name} reads {read.access.label} first. "
            f"Only {code.owner[write.node].name} writes it, and that comes later.",
            [read.node, read.anchor, write.anchor, write.node],
            about=[key_entity(read.access), function_entity(project, read.node)],
            proof=when_missing(project, read.node),
            # The value from an earlier run or iteration may be the one that is wanted.
            severity=Severity.LOW if repeats or _EARLIER_RUN_WORDS.intersection(names) else None,
        )


def reads_before_only_write(project: Project) -> list[tuple[Step, Step]]:
    early: dict[tuple[ast.AST, _Slot], tuple[Step, Step]] = {}
    satisfied = set()
    for function in project.scope:
        written: set[_Slot] = set()
        unanswered: dict[_Slot, dict[ast.AST, Step]] = {}
        for step, anchor in _accesses(project, function):
            if step.kind == "read" and step.slot not in written:
                unanswered.setdefault(step.slot, {}).setdefault(step.node, step)
            elif step.kind == "read" and step.node not in unanswered.get(step.slot, {}):
                satisfied.add((step.node, step.slot))
            elif step.kind == "write" and step.slot not in written:
                written.add(step.slot)
                reads = list(unanswered.get(step.slot, {}).values())
                for read in reads if _is_only_write(project, step) else ():
                    is_ordered = read.anchor is not anchor and project.code.can_follow(read.anchor, anchor)
                    if is_ordered and not _is_update(project, read, step):
                        early.setdefault((read.node, step.slot), (read, step))
    return [pair for key, pair in early.items() if key not in satisfied]


def _accesses(project: Project, function: Function) -> Iterator[tuple[Step, ast.AST]]:
    """Reads and writes of named keys, each with its place in the function. Files may exist beforehand."""
    for step in project.timelines.of(function):
        steps = project.timelines.written_by(step.boundary).values() if step.boundary else [step]
        yield from ((one, step.anchor) for one in steps if one.slot[1] and one.slot[0] != FILE)


def _is_only_write(project: Project, write: Step) -> bool:
    others = [access for access in project.writes.get(write.slot, []) if access.node is not write.node]
    return not others and not project.is_external(write.slot[1] or "")


def _is_update(project: Project, read: Step, write: Step) -> bool:
    """Whether the write depends on the read, as in a counter, a cache or a run-once flag."""
    code = project.code
    pairs = [(read.node, write.node), (read.anchor, write.anchor)]
    return any(code.owner[a] is code.owner[b] and _depends_on(project, b, a) for a, b in pairs) or any(
        step.kind == "read" and step.slot == write.slot and step.node is read.node
        for step in project.timelines.of(code.owner[write.node])
        if code.owner[write.node] is not code.owner[read.anchor]
    )


def _depends_on(project: Project, write: ast.AST, read: ast.AST) -> bool:
    code = project.code
    derived = {read}
    for node in code.owner[read].nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and not derived.isdisjoint(
            ast.walk(node)
        ):
            names = (
                inner.id
                for inner in ast.walk(node)
                if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store)
            )
            derived.update(use for name in names for use in code.owner[read].uses.get(name, []))
    block, index = code.block(write)
    around = [parent.test for parent, _ in code.enclosing(write) if isinstance(parent, ast.If)]
    # `if cached: return` before the write is a cache. `if not value: return` is a reader that gives up.
    guards = [
        node.test
        for node in code.owner[write].nodes
        if isinstance(node, ast.If)
        and end(node) < end(write)
        and ends_in_exit(node.body)
        and not _asks_if_missing(node.test)
    ]
    return not derived.isdisjoint(walk_all([*block[index : index + 1], *around, *guards]))


def _asks_if_missing(test: ast.expr) -> bool:
    return is_negative(test) and not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotEq))
