"""Where work leaves the caller's thread, what then runs, and who waits for it."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.literals import UNKNOWN_PART, exact_text, texts_of
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import (
    argument,
    arguments,
    end,
    keyword,
    last_name,
    receiver,
    start,
    walk_all,
)
from episoded.analysis.source.code.values import Frames
from episoded.analysis.source.conventions import Conventions
from episoded.analysis.source.facts.entries import Entry, entry_functions

RUNS_A_COMMAND = {
    "subprocess.run",
    "subprocess.call",
    "subprocess.check_call",
    "subprocess.check_output",
    "os.system",
}
STARTS_A_PROCESS = {"subprocess.Popen", "asyncio.create_subprocess_exec", "asyncio.create_subprocess_shell"}
TIMED_BLOCKS = {"asyncio.timeout", "async_timeout.timeout", "anyio.fail_after", "trio.fail_after"}
_LIBRARY_SPAWNERS = {
    **dict.fromkeys(STARTS_A_PROCESS, "process"),
    "multiprocessing.Process": "process",
    "threading.Thread": "thread",
    "threading.Timer": "thread",
    "asyncio.ensure_future": "task",
    "asyncio.create_task": "task",
}
_POOL = re.compile("executor|pool|loop|TaskGroup", re.I)
_POOL_METHODS = {
    "submit": "executor",
    "run_in_executor": "executor",
    "apply_async": "executor",
    "create_task": "task",
}
_WAITS = {
    "result",
    "communicate",
    "gather",
    "as_completed",
    "shutdown",
    "acquire",
    "poll",
    "is_alive",
    "done",
}


@dataclass(frozen=True, eq=False)
class Boundary:
    kind: str
    call: ast.Call
    # The call that starts the work. For a thread, that is `start()`.
    started: ast.Call
    children: tuple[Function, ...]
    # The variable that holds the task, thread or process.
    handle: str
    waits: tuple[ast.AST, ...]


def is_wait(code: Code, node: ast.AST) -> bool:
    if isinstance(node, ast.Await):
        return not isinstance(node.value, ast.Call) or last_name(node.value) in _POOL_METHODS
    if isinstance(node, ast.With | ast.AsyncWith):
        return any(re.search("Executor|Pool|TaskGroup|Popen", last_name(i.context_expr)) for i in node.items)
    if isinstance(node, ast.While):
        return any(last_name(inner) == "sleep" for inner in ast.walk(node))
    if not isinstance(node, ast.Call):
        return False
    if last_name(node) == "join":  # Leave out str.join and os.path.join.
        on = receiver(node)
        return (
            not isinstance(on, ast.Constant)
            and len(node.args) < 2
            and not code.external(node).startswith("os.")
        )
    return last_name(node) in _WAITS or bool(re.match("_?(a?wait|poll_)", last_name(node)))


def time_limit(code: Code, node: ast.AST) -> ast.expr | None:
    """The argument that bounds a call in seconds."""
    if isinstance(node, ast.While):
        return _loop_limit(code, node)
    if not isinstance(node, ast.Call):
        return None
    if function := code.target(node):
        name = next(
            (name for name in function.parameters if re.fullmatch("timeout(_s|_sec\\w*)?", name)), None
        )
        return function.argument(node, name) if name else keyword(node, "timeout")
    if code.external(node) in TIMED_BLOCKS:
        return argument(node, 0, "delay", "seconds")
    position = {"join": 0, "wait": 0, "result": 0, "wait_for": 1}.get(last_name(node), len(node.args))
    return argument(node, position, "timeout")


def _loop_limit(code: Code, loop: ast.While) -> ast.expr | None:
    """The `timeout` of `while elapsed < timeout`, or of `while now() < deadline` with a deadline made from it."""
    tests = [loop.test, *(statement.test for statement in loop.body if isinstance(statement, ast.If))]
    names = [node for node in walk_all(tests) if isinstance(node, ast.Name)]
    sums = [
        value.node for name in names for value in code.local.of(name) if isinstance(value.node, ast.BinOp)
    ]
    names += [node for node in walk_all(sums) if isinstance(node, ast.Name)]
    return next((name for name in names if "timeout" in name.id.lower()), None)


def command_words(code: Code, call: ast.Call, frames: Frames = ()) -> list[str]:
    given = call.args if "create_subprocess" in last_name(call) else [argument(call, 0, "args")]
    values = [value for node in given for value in code.values.elements(node, frames)]
    return [word for value in values for text in texts_of(code.values, value) for word in text.split()]


class Boundaries:
    def __init__(self, code: Code, conventions: Conventions, entries: list[Entry]) -> None:
        self._code = code
        self._scripts = {entry.name: entry.functions for entry in entries if entry.kind == "script"}
        self._by_file_name = defaultdict(list)
        for file in code.sources.files:
            self._by_file_name[file.relative.name].append(code.functions[file.tree])
        kinds = {call: kind for call in code.calls if (kind := self._kind(call, conventions))}
        # A function that spawns what it is given is a spawner itself, whatever its name.
        for call in list(kinds):
            given = (value.node for node in self._work(call) for value in code.local.of(node))
            if any(isinstance(node, ast.arg) and node.arg not in ("self", "cls") for node in given):
                for caller in code.callers.get(code.owner[call], []):
                    if any(code.local.functions(node) for node in arguments(caller)):
                        kinds.setdefault(caller, "spawner")
        self.all = [self._boundary(call, kinds[call]) for call in code.calls if call in kinds]

    def children(self, call: ast.Call) -> tuple[Function, ...]:
        """The project's functions that a spawn, or a command, runs."""
        code = self._code
        found: list[Function] = []
        for node in self._work(call):
            inner = [node.body] if isinstance(node, ast.Lambda) else [node]
            for work in inner:
                is_call = isinstance(work, ast.Call) and last_name(work) != "partial"
                found += filter(None, [code.target(work)]) if is_call else code.local.functions(work)
            if found:
                return tuple(found)
        return tuple(self._named_by_text(call)) or tuple(self.run_by_command(call))

    @staticmethod
    def _work(call: ast.Call) -> list[ast.expr]:
        named = keyword(call, "target", "function")
        return [named] if named else arguments(call)[:2]

    def _kind(self, call: ast.Call, conventions: Conventions) -> str | None:
        name, external, on = last_name(call), self._code.external(call), receiver(call)
        if name in conventions.spawners:
            return "spawner"
        if name in _POOL_METHODS and on is not None and _POOL.search(external + last_name(on)):
            return _POOL_METHODS[name]
        return _LIBRARY_SPAWNERS.get(external)

    def _named_by_text(self, call: ast.Call) -> list[Function]:
        """As in `spawn("package.module", "function")`."""
        file = self._code.owner[call].file
        names = [
            self._own_name(call)
            if last_name(node) == "__name__"
            else exact_text(self._code.local, node) or ""
            for node in arguments(call)[:2]
        ]
        options = [":".join(names), *names[:1], *(":".join(name.rsplit(".", 1)) for name in names[:1])]
        found = (entry_functions(self._code, option, file) for option in options if ":" in option)
        here = self._code.functions[file.tree].bindings.get(names[0], []) if names else []
        return next(filter(None, found), [f for node in here for f in self._code.local.functions(node)])

    def _own_name(self, call: ast.Call) -> str:
        return "." + self._code.owner[call].file.relative.stem

    def run_by_command(self, call: ast.Call, frames: Frames = ()) -> Iterator[Function]:
        """The project's scripts and modules that a command line names."""
        code = self._code
        command = command_words(code, call, frames)
        for before, word in zip([UNKNOWN_PART, *command], command, strict=False):
            if before == "-m" and (module := code.modules.find(word, code.owner[call].file)):
                file = code.modules.file_at(module / "__main__") or code.modules.file_at(module)
                yield from [code.functions[file.tree]] if file else []
            elif len(same := self._by_file_name.get(word.rpartition("/")[2], [])) == 1:
                yield from same
        yield from self._scripts.get(command[0], ()) if command else ()

    def _boundary(self, call: ast.Call, kind: str) -> Boundary:
        code = self._code
        function, up = code.owner[call], code.parent[call]
        up = code.parent[up] if isinstance(up, ast.Await) else up
        holder = up.targets[0] if isinstance(up, ast.Assign) else getattr(up, "optional_vars", None)
        handle = last_name(holder) if holder else ""

        def concerns(node: ast.AST) -> bool:
            if isinstance(node, ast.With | ast.AsyncWith):
                return start(node) < start(call) < end(node)
            return any(inner is call or (handle and last_name(inner) == handle) for inner in ast.walk(node))

        starts = (other for other in function.calls if last_name(other) == "start" and end(other) > end(call))
        started = next(filter(concerns, starts), call)
        waits = [node for node in function.nodes if end(node) >= end(call) and is_wait(code, node)]
        own = [
            wait
            for wait in waits
            if concerns(wait) or not (handle or isinstance(up, ast.Expr | ast.Attribute))
        ]
        return Boundary(kind, call, started, self.children(call), handle, tuple(own))
