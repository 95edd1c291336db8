"""What a function does, in order, including the steps of the functions that it calls."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import end, is_constant, start
from episoded.analysis.source.facts.boundaries import RUNS_A_COMMAND, Boundary, command_words, is_wait
from episoded.analysis.source.facts.call_paths import runs_in_call
from episoded.analysis.source.facts.messaging.bus import Send
from episoded.analysis.source.facts.state import FILE, Access, key_of

# "launch" is a command that returns once a service is starting; "unknown" is where a timeline was cut.
Kind = Literal["read", "write", "clear", "spawn", "launch", "wait", "send", "unknown"]

_MOST_STEPS, _DEEPEST = 120, 30
_LAUNCH_WORDS = {"start", "restart", "up", "--detach", "--daemon"}
_KEEPS_STATE = re.compile("(preserve|keep|retain)(_|$)")


@dataclass(frozen=True)
class Step:
    kind: Kind
    # The node of the timeline's own function through which the step is reached.
    anchor: ast.AST
    node: ast.AST
    access: Access | None = None
    boundary: Boundary | None = None
    # False if a called function takes the step only on some condition.
    is_certain: bool = True
    # For a clear: the call that left out a `keep_x` argument, and the name of that parameter.
    omitted_keep: tuple[ast.Call, str] | None = None

    @property
    def slot(self) -> tuple[str, str | None]:
        return (self.access.store, self.access.key) if self.access else ("", None)


class Timelines:
    def __init__(
        self, code: Code, accesses: list[Access], boundaries: list[Boundary], sends: list[Send]
    ) -> None:
        self._code = code
        self._own: dict[ast.AST, list[Step]] = defaultdict(list)
        self._known: dict[Function, list[Step]] = {}
        self._depth = 0
        for access in accesses:
            self._own[access.node].append(Step(access.operation, access.node, access.node, access))
        for call in dict.fromkeys(send.call for send in sends):
            self._own[call].append(Step("send", call, call))
        # What is handed to a spawner runs later, not where it is written.
        self._deferred: set[ast.AST] = set()
        for boundary in boundaries:
            self._own[boundary.started].append(Step("spawn", boundary.started, boundary.call, None, boundary))
            if boundary.kind == "task":
                self._deferred.update(boundary.call.args)

    def of(self, function: Function) -> list[Step]:
        if function not in self._known:
            if self._depth > _DEEPEST:
                return [Step("unknown", function.node, function.node)]
            self._known[function] = []
            self._depth += 1
            nodes = sorted(function.nodes, key=lambda node: (end(node), -start(node)[0], -start(node)[1]))
            self._known[function] = [step for node in nodes for step in self._steps_at(node)]
            self._depth -= 1
        return self._known[function]

    def written_by(self, boundary: Boundary) -> dict[tuple[str, str | None], Step]:
        steps = (step for child in boundary.children for step in self.of(child))
        return {step.slot: step for step in steps if step.kind == "write" and step.slot[1]}

    def made_by(self, boundary: Boundary) -> dict[tuple[str, str | None], Step]:
        """What the background work writes, except files that it reads first and so did not create."""
        first: dict[tuple[str, str | None], Kind] = {}
        for step in (step for child in boundary.children for step in self.of(child)):
            first.setdefault(step.slot, step.kind)
        written = self.written_by(boundary)
        return {slot: step for slot, step in written.items() if slot[0] != FILE or first[slot] != "read"}

    def _steps_at(self, node: ast.AST) -> Iterator[Step]:
        code = self._code
        own = self._own.get(node, [])
        if not isinstance(node, ast.Call):
            yield from own
        elif node in self._deferred or code.is_inside(node, ast.Lambda):
            return
        elif own and own[0].kind == "clear" and (function := code.target(node)):
            yield from _apply_keep_argument(own, node, function)
        elif own:
            inner = list(self._steps_of_callee(node)) if own[0].kind == "spawn" else []
            yield from (step for step in inner if step.kind == "write")
            yield from own
            yield from (step for step in inner if step.kind == "wait")
        elif code.external(node) in RUNS_A_COMMAND and _LAUNCH_WORDS.intersection(command_words(code, node)):
            yield Step("launch", node, node)
        else:
            yield from self._steps_of_callee(node)
        if is_wait(code, node):
            yield Step("wait", node, node)

    def _steps_of_callee(self, call: ast.Call) -> Iterator[Step]:
        code = self._code
        function = code.target(call)
        if function is None:
            return
        steps = self.of(function)
        taken = []
        for step in steps[:_MOST_STEPS]:
            if (runs := runs_in_call(code, step.anchor, call, function)) is not False:
                taken.append(replace(step, anchor=call, is_certain=step.is_certain and runs is True))
        yield from (
            self._with_key(step, call, function) for step in _apply_keep_argument(taken, call, function)
        )
        if len(steps) > _MOST_STEPS:
            yield Step("unknown", call, call)

    def _with_key(self, step: Step, call: ast.Call, function: Function) -> Step:
        """Fill in a key that the called function takes as a parameter."""
        access = step.access
        if access and access.key is None and access.key_node:
            source = self._code.local.of(access.key_node)[0].node
            if isinstance(source, ast.arg) and (given := function.passed(call).get(source.arg)):
                key = key_of(self._code, access.store, given)
                return replace(step, access=replace(access, key=key, key_node=given))
        return step


def _apply_keep_argument(steps: list[Step], call: ast.Call, function: Function) -> Iterator[Step]:
    """Drop the clears of a call that passes `preserve_x` or `keep`, and mark those of one that does not."""
    keep_parameter = next(filter(_KEEPS_STATE.match, function.parameters), None)
    if keep_parameter is None:
        yield from steps
        return
    given = function.argument(call, keep_parameter)
    keeps = not (
        is_constant(given, None, False) or (isinstance(given, ast.Tuple | ast.List) and not given.elts)
    )
    for step in steps:
        if step.kind == "clear" and not keeps:
            yield replace(
                step,
                is_certain=True,
                omitted_keep=None if keep_parameter in function.passed(call) else (call, keep_parameter),
            )
        elif step.kind != "clear" and (keeps or step.is_certain or step.kind not in ("read", "write")):
            yield step
