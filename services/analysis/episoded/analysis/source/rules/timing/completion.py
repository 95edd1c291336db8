"""The rule on log lines that call work complete while it is still running."""

import ast
from collections.abc import Iterator

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.source.code.literals import with_wildcards
from episoded.analysis.source.code.syntax import end, last_name, start, stems, walk_all
from episoded.analysis.source.code.values import Frames
from episoded.analysis.source.facts.boundaries import (
    RUNS_A_COMMAND,
    STARTS_A_PROCESS,
    Boundary,
    command_words,
)
from episoded.analysis.source.facts.logs.calls import LogCall
from episoded.analysis.source.facts.timeline import Step
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import (
    draft,
    function_entity,
    listed,
)
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
# A log line further than this from the spawn is assumed to be about other work.
_LINES_APART = 20
_COMMANDS_FOLLOWED = 3
_CLAIM_WORDS = stems("complete finished done ready succeeded successfully")
_ACTIONS = stems("setup install initialise build sync migrate deploy upload download provision import")
_FOLLOW_UP_WORDS = stems("print show report record notify mark save clean summary verify check post result")


@book.rule(
    "completion-logged-early",
    Category.OBSERVABILITY_GAP,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="Whoever reads the log takes the work for finished, and looks for a later failure in the wrong place.",
    suggested_fix="Log the line when the work has finished, or say that it has started.",
    caused_by=("timeout-shorter-than-child", "exit-code-ignored"),
)
def completion_logged_early(project: Project) -> Iterator[Draft]:
    code = project.code
    for log in project.log_calls.values():
        if not log.claims_completion or not project.in_scope(log.call):
            continue
        if work := _running_at(project, log) or _left_running(project, log) or _following(project, log):
            yield draft(
                project,
                f'"{with_wildcards(log.template)}" is logged before the work is done',
                f"{code.owner[log.call].name} logs this line without having waited for {work[1]}.",
                [log.call, work[0]],
                through=[work[0], *(child.node for child in project.boundaries.children(work[0]))],
                about=[function_entity(project, log.call)],
            )


def _running_at(project: Project, log: LogCall) -> tuple[ast.Call, str] | None:
    code = project.code
    running: list[Step] = []
    for step in project.timelines.of(code.owner[log.call]):
        if end(step.anchor) > end(log.call):
            break
        if step.kind in ("wait", "unknown"):
            running.clear()
        elif step.boundary and step.is_certain and code.can_follow(step.anchor, log.call):
            running.append(step)
    subject = stems(log.template) - _CLAIM_WORDS
    block, index = code.block(log.call)
    for step in running:
        assert step.boundary
        name = _work_name(project, step.boundary)
        is_near = start(log.call)[0] - end(step.anchor)[0] <= _LINES_APART
        before = block[index - 1] if index else ast.Pass()
        is_next = step.boundary.started in ast.walk(before) or (
            isinstance(before, ast.Expr) and before.value is step.anchor
        )
        is_own_work = step.boundary.children and (is_next or (is_near and step.boundary.kind == "process"))
        # Any look at the handle, such as reading its output, may be how the caller learns that it is done.
        uses = code.owner[log.call].uses.get(step.boundary.handle, [])
        is_watched = any(end(step.anchor) < end(use) < start(log.call) for use in uses)
        is_about_it = is_near and subject & stems(name)
        if (is_own_work or is_about_it) and not is_watched and not _is_ongoing(step.boundary):
            return step.boundary.call, name
    return None


def _left_running(project: Project, log: LogCall) -> tuple[ast.Call, str] | None:
    """A process that was started by one of the project's own commands, and that outlives that command."""
    code = project.code
    for call in code.owner[log.call].calls:
        if 0 <= start(log.call)[0] - end(call)[0] <= _LINES_APART and code.can_follow(call, log.call):
            for boundary in _detached_by(project, call, (), _COMMANDS_FOLLOWED):
                name = _work_name(project, boundary)
                is_relevant = boundary.children or (stems(log.template) - _CLAIM_WORDS) & stems(name)
                later = (
                    s
                    for s in project.timelines.of(code.owner[call])
                    if end(call) < end(s.anchor) < end(log.call)
                )
                is_awaited = any(
                    step.kind == "wait" and not _is_own_wait(project, call, step) for step in later
                )
                if is_relevant and not is_awaited and not _is_ongoing(boundary):
                    return boundary.call, name
    return None


def _is_own_wait(project: Project, call: ast.Call, wait: Step) -> bool:
    return any(one.call is call and wait.node in one.waits for one in project.boundaries.all)


def _detached_by(project: Project, call: ast.Call, frames: Frames, depth: int) -> Iterator[Boundary]:
    """The processes left running by the commands that this call runs, directly or through helpers."""
    code = project.code
    if code.external(call) in RUNS_A_COMMAND | STARTS_A_PROCESS:
        for script in project.boundaries.run_by_command(call, frames):
            if command_words(code, call, frames)[-1].endswith("&"):
                yield Boundary("process", call, call, (script,), "", ())
            steps = project.timelines.of(script)
            last_wait = max(
                (n for n, step in enumerate(steps) if step.kind in ("wait", "unknown")), default=-1
            )
            started = (step.boundary for step in steps[last_wait + 1 :] if step.boundary)
            yield from (boundary for boundary in started if boundary.kind in ("process", "spawner"))
            for inner in script.calls if depth else ():
                yield from _detached_by(project, inner, (), depth - 1)
    elif depth and (helper := code.target(call)):
        for inner in helper.calls:
            yield from _detached_by(project, inner, (*frames, (call, helper)), depth - 1)


def _work_name(project: Project, boundary: Boundary) -> str:
    named = [child.name for child in boundary.children if child.outer]
    return (
        listed(named)
        or with_wildcards(" ".join(command_words(project.code, boundary.call)))
        or "the background work"
    )


def _is_ongoing(boundary: Boundary) -> bool:
    """A service loop or a timer is not work that anyone expects to have finished."""
    loops = any(isinstance(node, ast.While) for child in boundary.children for node in child.nodes)
    return loops or last_name(boundary.call) == "Timer"


def _following(project: Project, log: LogCall) -> tuple[ast.Call, str] | None:
    """A call soon after that is named for the very action that the line calls complete."""
    code = project.code
    subject = stems(log.template) - _CLAIM_WORDS
    block, index = code.block(log.call)
    later = [node for statement in block[index + 1 :] for node in ast.walk(statement)]
    if any(project.log_calls[node].claims_success for node in later if node in project.log_calls):
        return None  # One stage of several, each with a line of its own.
    for call in (node for node in walk_all(block[index + 1 : index + 4]) if isinstance(node, ast.Call)):
        spawned = [step.boundary for step in project.timelines.of(code.owner[call]) if step.anchor is call]
        names = [_work_name(project, boundary) for boundary in spawned if boundary]
        for name in names or [target.short_name for target in code.targets.get(call, [])]:
            if subject & stems(name) & _ACTIONS and not stems(name) & _FOLLOW_UP_WORDS:
                return call, name
    return None
