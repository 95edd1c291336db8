"""The functions that run on a handler's or a coroutine's own thread, and the calls that lead to them."""

import ast
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import argument, end, last_name, literal_text
from episoded.analysis.source.conventions import Conventions
from episoded.analysis.source.facts.messaging.bus import Subscription
from episoded.analysis.source.facts.messaging.handlers import Handler

_LONGEST_PATH = 6
_HTTP_METHODS = {"get", "post", "put", "patch", "delete"}
_ROUTE_DECORATORS = {*_HTTP_METHODS, "route", "api_route", "websocket"}
_RUN_LATER = {"create_task", "ensure_future", "run_coroutine_threadsafe"}


class CallPaths:
    """The shortest chain of direct calls from one of the roots to each function."""

    def __init__(
        self,
        code: Code,
        roots: Iterable[Function],
        follows: Callable[[ast.Call, Function], bool] = lambda _call, _target: True,
    ) -> None:
        self._code = code
        self.paths: dict[Function, tuple[ast.Call, ...]] = dict.fromkeys(roots, ())
        pending = deque(self.paths)
        while pending:
            function = pending.popleft()
            if len(path := self.paths[function]) == _LONGEST_PATH:
                continue
            for call in filter(self._runs, (call for call in function.calls if call in code.targets)):
                for target in code.targets[call]:
                    if target not in self.paths and not _is_queued(target) and follows(call, target):
                        self.paths[target] = (*path, call)
                        pending.append(target)

    def calls(self, is_wanted: Callable[[ast.Call], object]) -> Iterator[ast.Call]:
        """The wanted calls that the roots reach."""
        for function in self.paths:
            yield from (call for call in function.calls if is_wanted(call) and self._runs(call))

    def path_to(self, node: ast.AST) -> tuple[ast.Call, ...]:
        return self.paths[self._code.owner[node]]

    def root_of(self, node: ast.AST) -> Function:
        return self._code.owner[(*self.path_to(node), node)[0]]

    def _runs(self, call: ast.Call) -> bool:
        """False for a call that is handed over to run later, or that a constant argument switches off."""
        code = self._code
        if code.is_inside(call, ast.Lambda) or last_name(code.parent[call]) in _RUN_LATER:
            return False
        function = code.owner[call]
        callers = code.callers.get(function, [])
        on_path = [caller for caller in callers if code.owner[caller] in self.paths]
        return not self.paths[function] or any(
            runs_in_call(code, call, c, function) is not False for c in on_path
        )


def _is_queued(function: Function) -> bool:
    """With some task queues, calling a task only enqueues it."""
    return any(last_name(mark) in ("task", "db_task", "background") for mark in function.decorators)


def runs_in_call(code: Code, node: ast.AST, call: ast.Call, function: Function) -> bool | None:
    """Whether this call takes the branches around the node. None if no constant argument settles it."""
    while branch := code.branch_around(node):
        if not isinstance(branch, ast.If):
            return None
        test, is_negated = branch.test, isinstance(branch.test, ast.UnaryOp)
        flag = test.operand if isinstance(test, ast.UnaryOp) else test
        given = function.argument(call, flag.id) if isinstance(flag, ast.Name) else None
        if not isinstance(given, ast.Constant) or len(function.bindings[last_name(flag)]) > 1:
            return None
        if (bool(given.value) != is_negated) != (end(node) <= end(branch.body[-1])):
            return False
        node = branch
    return True


def message_handlers(
    code: Code, conventions: Conventions, subscriptions: Iterable[Subscription], handlers: Iterable[Handler]
) -> list[Function]:
    """The functions that a broker client calls for a message, and those to which they dispatch it."""
    found = [function for function in code.functions.values() if function.short_name in conventions.receivers]
    for subscription in subscriptions:
        # The function that subscribes handles messages itself only if it goes on to loop over them.
        subscriber = code.owner[subscription.call]
        loops = any(
            isinstance(n, ast.While | ast.For | ast.AsyncFor) and n.lineno >= subscription.call.lineno
            for n in subscriber.nodes
        )
        found += [function for function in subscription.receivers if function is not subscriber or loops]
    near = set(code.called_from(found, 2))
    return found + [handler.function for handler in handlers if handler.dispatcher in near]


def request_handlers(code: Code) -> list[Function]:
    """The functions that a web framework calls for a request."""
    return [function for function in code.functions.values() if _handles_requests(function)]


def _handles_requests(function: Function) -> bool:
    for mark in function.decorators:
        if isinstance(mark, ast.Call) and last_name(mark) in _ROUTE_DECORATORS:
            path = literal_text(argument(mark, 0, "path", "rule"))
            if path is not None and path[:1] in ("", "/"):
                return True
    if function.method_of:
        is_view = any(
            last_name(base).endswith(("Handler", "View", "Resource"))
            for base in function.method_of.node.bases
        )
        return is_view and function.short_name.removeprefix("do_").lower() in _HTTP_METHODS
    return (
        list(function.parameters)[:1] == ["request"]
        and "views" in function.file.relative.with_suffix("").parts
    )
