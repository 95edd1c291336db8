"""Which code takes which type of message, what it reads from it and what it calls."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.literals import UNKNOWN_PART, exact_text, texts, texts_of
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import ends_in_exit, key_read, last_name, start, walk_all
from episoded.analysis.source.code.values import is_none
from episoded.analysis.source.conventions import Conventions
from episoded.analysis.source.facts.mappings import KeyUse, handed_to, key_uses
from episoded.analysis.source.facts.messaging.bus import Send, Subscription
from episoded.schemas.findings import Location

_CALLS_FOLLOWED = 3
# A type, the node that selects it, and the statements or the function that then run.
_Branch = tuple[str, ast.AST, Sequence[ast.AST] | Function]


@dataclass(frozen=True, eq=False)
class Handler:
    """With no message type, it takes whatever arrives."""

    message_type: str | None
    destinations: tuple[str, ...]
    location: Location
    function: Function
    dispatcher: Function
    keys: tuple[KeyUse, ...]
    calls: tuple[ast.Call, ...]
    # The comparison, `case` or table look-up that selects it.
    branch: ast.AST


def find_handlers(
    code: Code, conventions: Conventions, subscriptions: list[Subscription], sends: list[Send]
) -> list[Handler]:
    receivers: dict[Function, list[str]] = {
        function: [] for function in code.functions.values() if function.short_name in conventions.receivers
    }
    for subscription in subscriptions:
        for function in subscription.receivers:
            receivers.setdefault(function, []).append(subscription.destination)
    near = {function: code.called_from([function], _CALLS_FOLLOWED - 1) for function in receivers}
    destinations_of: dict[Function, set[str]] = defaultdict(set)
    for function, destinations in receivers.items():
        for helper in near[function]:
            destinations_of[helper].update(destinations)

    finder = _Finder(code, conventions)
    sent = {send.message_type for send in sends} - {None}
    handlers = [
        handler
        for function in (code.functions.values() if sent else list(destinations_of))
        for handler in finder.typed(function, tuple(sorted(destinations_of.get(function, ()))))
        if function in destinations_of or handler.message_type in sent
    ]
    dispatchers = {handler.dispatcher for handler in handlers}
    for function, destinations in receivers.items():
        is_abstract = isinstance(function.node.body[-1], ast.Raise | ast.Pass)
        if destinations and not is_abstract and dispatchers.isdisjoint(near[function]):
            handlers.append(finder.untyped(function, tuple(sorted(set(destinations)))))
    return handlers


class _Finder:
    def __init__(self, code: Code, conventions: Conventions) -> None:
        self.code, self.conventions = code, conventions

    def typed(self, function: Function, destinations: tuple[str, ...]) -> Iterator[Handler]:
        code = self.code
        for node in function.nodes:
            subject = self._subject(node)
            if not (messages := self._messages_typed_by(subject)):
                continue
            for kind, at, body in self._branches(node):
                if isinstance(body, Function):
                    mentions = body.uses.get(next(iter(body.parameters), ""), [])
                    yield self._handler(kind, destinations, body.node, function, mentions, body.calls, at)
                    continue
                inside = sorted(walk_all(body), key=start)
                mentions = [
                    name
                    for name in inside
                    if isinstance(name, ast.Name) and any(v.node in messages for v in code.local.of(name))
                ]
                if not mentions and isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.NotIn):
                    continue  # A check against the known types, which handles none of them.
                handler_function = next(filter(None, (handed_to(code, name) for name in mentions)), None)
                calls = [call for call in inside if isinstance(call, ast.Call)]
                yield self._handler(
                    kind,
                    destinations,
                    handler_function[0].node if handler_function else at,
                    function,
                    mentions,
                    calls,
                    at,
                )

    def untyped(self, function: Function, destinations: tuple[str, ...]) -> Handler:
        def is_parsed(name: ast.Name) -> bool:
            return any(value.external.endswith("json.loads()") for value in self.code.local.of(name))

        mentions = [name for names in function.uses.values() for name in names if is_parsed(name)]
        if not mentions and len(function.parameters) == 1:
            mentions = function.uses.get(next(iter(function.parameters)), [])
        return self._handler(
            None, destinations, function.node, function, mentions, function.calls, function.node
        )

    def _handler(
        self,
        kind: str | None,
        destinations: tuple[str, ...],
        at: ast.AST,
        dispatcher: Function,
        mentions: list[ast.Name],
        calls: list[ast.Call],
        branch: ast.AST,
    ) -> Handler:
        code = self.code
        callees = code.called_from(filter(None, map(code.target, calls)), _CALLS_FOLLOWED)
        all_calls = (*calls, *(call for callee in callees for call in callee.calls))
        function = code.functions.get(at, dispatcher)
        keys = tuple(key_uses(code, mentions))
        return Handler(kind, destinations, code.location(at), function, dispatcher, keys, all_calls, branch)

    @staticmethod
    def _subject(node: ast.AST) -> ast.expr | None:
        """The expression that this comparison, `match` or table look-up dispatches on."""
        match node:
            case ast.Compare(ops=[ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()]):
                return node.left
            case ast.Match():
                return node.subject
            case ast.Call(args=[_, ast.JoinedStr(values=[*_, ast.FormattedValue(value=last)]), *_]):
                return last if last_name(node) == "getattr" else None
        read = key_read(node)
        return read[1] if read else None

    def _messages_typed_by(self, subject: ast.expr | None) -> set[ast.AST]:
        """If the subject is a message's type, the origins of that message."""
        values = self.code.local
        return self._unpacked_with(subject) | {
            message.node
            for value in values.of(subject)
            if (read := key_read(value.node)) and exact_text(values, read[1]) in self.conventions.type_keys
            for message in values.of(read[0], value.frames)
            if not is_none(message)
        }

    def _unpacked_with(self, subject: ast.expr | None) -> set[ast.AST]:
        """The `message` of `message, msg_type = decode(frame)`, where `decode` is outside the source."""
        if not isinstance(subject, ast.Name) or subject.id not in self.conventions.type_keys:
            return set()
        if self.code.owner[subject].short_name not in self.conventions.receivers:
            return set()
        targets = (value.node for value in self.code.local.of(subject) if isinstance(value.node, ast.Name))
        rows = (self.code.parent[target] for target in targets)
        return {
            n for row in rows if isinstance(row, ast.Tuple) for n in row.elts if last_name(n) != subject.id
        }

    def _branches(self, node: ast.AST) -> Iterator[_Branch]:
        if isinstance(node, ast.Compare):
            body = self._run_when_equal(node)
            yield from ((kind, node, body) for kind in self._kinds(node.comparators[0]) if body)
        elif isinstance(node, ast.Match):
            for case in node.cases:
                for pattern in ast.walk(case.pattern):
                    if isinstance(pattern, ast.MatchValue):
                        yield from ((kind, pattern, case.body) for kind in self._kinds(pattern.value))
        elif read := key_read(node):
            tables = [value.node for value in self.code.local.of(read[0]) if isinstance(value.node, ast.Dict)]
            for key, entry in (row for table in tables for row in zip(table.keys, table.values, strict=True)):
                for function in self.code.local.functions(entry)[:1]:
                    yield from ((kind, node, function) for kind in self._kinds(key))
        elif isinstance(node, ast.Call) and (cls := self.code.class_around(node)):
            prefix = texts(self.code.local, node.args[1])[0].partition(UNKNOWN_PART)[0]
            for owner in [*cls.ancestors(), *cls.descendants()] if prefix else []:
                for name, (member, *_) in owner.members.items():
                    if name.startswith(prefix) and member in self.code.functions:
                        yield name.removeprefix(prefix), node, self.code.functions[member]

    def _kinds(self, node: ast.AST | None) -> list[str]:
        values = self.code.local
        return [
            text
            for value in values.elements(node)
            for text in texts_of(values, value)
            if UNKNOWN_PART not in text
        ]

    def _run_when_equal(self, test: ast.Compare) -> list[ast.stmt]:
        choice = self.code.parent[test]
        choice = self.code.parent[choice] if isinstance(choice, ast.BoolOp) else choice
        if not isinstance(choice, ast.If):
            return []
        if isinstance(test.ops[0], ast.Eq | ast.In):
            return choice.body
        block, index = self.code.block(choice)
        return choice.orelse or (block[index + 1 :] if ends_in_exit(choice.body) else [])
