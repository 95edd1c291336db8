"""The model of a project, which the rules, the report's tables and the episode analysis query."""

import ast
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from episoded.analysis.source.code.files import read_sources
from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.literals import UNKNOWN_PART, matches_template, texts
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import arguments, last_name, literal_text
from episoded.analysis.source.conventions import Conventions, load_configuration
from episoded.analysis.source.facts.boundaries import RUNS_A_COMMAND, Boundaries
from episoded.analysis.source.facts.call_paths import CallPaths, message_handlers, request_handlers
from episoded.analysis.source.facts.entries import choose_entry, commands_by_owner, find_entries
from episoded.analysis.source.facts.logs.calls import find_log_calls
from episoded.analysis.source.facts.logs.evidence import LogEvidence
from episoded.analysis.source.facts.logs.files import LogFiles, read_logs
from episoded.analysis.source.facts.messaging.bus import (
    Send,
    Subscription,
    find_sends,
    find_subscriptions,
    may_be_same,
    without_prefix,
)
from episoded.analysis.source.facts.messaging.handlers import Handler, find_handlers
from episoded.analysis.source.facts.other_files import named_in_settings
from episoded.analysis.source.facts.reachability import unreachable_functions
from episoded.analysis.source.facts.state import FILE, Access, find_accesses
from episoded.analysis.source.facts.timeline import Timelines
from episoded.analysis.source.suppressions import Suppressions


class Project:
    def __init__(
        self,
        code: Code,
        conventions: Conventions,
        suppressions: Suppressions,
        log_files: LogFiles,
        entry: str | None,
    ) -> None:
        self.code, self.conventions, self.suppressions = code, conventions, suppressions
        self.entries = find_entries(code, conventions)
        self.entry = choose_entry(code, self.entries, entry) if entry else None
        self.sends = find_sends(code, conventions)
        self.subscriptions = find_subscriptions(code, conventions)
        self.handlers = find_handlers(code, conventions, self.subscriptions, self.sends)
        self.accesses = find_accesses(code, conventions)
        self.boundaries = Boundaries(code, conventions, self.entries)
        self.timelines = Timelines(code, self.accesses, self.boundaries.all, self.sends)
        self.log_calls = find_log_calls(code)
        self.logs = LogEvidence(log_files, self.log_calls.values())

        self._sends_by_type: dict[str | None, list[Send]] = defaultdict(list)
        self._handlers_by_type: dict[str | None, list[Handler]] = defaultdict(list)
        self._sends_to: dict[str, list[Send]] = defaultdict(list)
        self._listeners_on: dict[str, list[Subscription]] = defaultdict(list)
        self.sends_at: dict[ast.AST, list[Send]] = defaultdict(list)
        self.handlers_in: dict[Function, list[Handler]] = defaultdict(list)
        self.writes: dict[tuple[str, str | None], list[Access]] = defaultdict(list)
        for send in self.sends:
            self._sends_by_type[send.message_type].append(send)
            self._sends_to[_index_key(send.destination)].append(send)
            self.sends_at[send.call].append(send)
        for handler in self.handlers:
            self._handlers_by_type[handler.message_type].append(handler)
            self.handlers_in[handler.dispatcher].append(handler)
        for access in self.accesses:
            if access.operation == "write":
                self.writes[access.store, access.key].append(access)
        for subscription in self.subscriptions:
            self._listeners_on[_index_key(subscription.destination)].append(subscription)

    def senders_of(self, message_type: str | None, destination: str | None = None) -> list[Send]:
        """The sends of this type. None gives the sends whose type is computed at run time."""
        sends = self._sends_by_type.get(message_type, [])
        return [send for send in sends if destination is None or may_be_same(send.destination, destination)]

    def handlers_of(self, message_type: str | None, destination: str | None = None) -> list[Handler]:
        """The handlers of this type; with a destination, those that may listen there, typed or not."""
        typed = self._handlers_by_type.get(message_type, [])
        if destination is None:
            return list(typed)
        untyped = self._handlers_by_type.get(None, []) if message_type else []
        return [
            h for h in typed + untyped if any(may_be_same(own, destination) for own in h.destinations or "*")
        ]

    def handlers_for(self, send: Send) -> list[Handler]:
        is_opaque = send.message_type is None and send.destination == "*"
        return [] if is_opaque else self.handlers_of(send.message_type, send.destination)

    def sends_to(self, destination: str) -> list[Send]:
        """Sends whose destination matches. Sends to a completely unknown destination are left out."""
        key = _index_key(destination)
        near = self.sends if key == "*" else self._sends_to.get(key, []) + self._sends_to.get("*", [])
        return [
            send for send in near if send.destination != "*" and may_be_same(send.destination, destination)
        ]

    def listeners_on(self, destination: str) -> list[Subscription]:
        key = _index_key(destination)
        near = (
            self.subscriptions
            if key == "*"
            else self._listeners_on.get(key, []) + self._listeners_on.get("*", [])
        )
        return [one for one in near if one.destination != "*" and may_be_same(one.destination, destination)]

    def is_external(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.conventions.external)

    def may_write(self, store: str, key: str) -> bool:
        """Whether any write names the key, or computes a key that could be this one."""
        return (store, key) in self.writes or any(
            matches_template(text, key) for text in self._computed_keys[store]
        )

    @cached_property
    def _computed_keys(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for write in (write for (_, key), same in self.writes.items() if key is None for write in same):
            for text in texts(self.code.values, write.key_node) or [UNKNOWN_PART]:
                found[write.store].add(text.rpartition("/")[2] if write.store == FILE else text)
        return found

    @cached_property
    def mentions(self) -> dict[str, list[ast.AST]]:
        """For each word, the nodes that use it as a string, a keyword argument or a name."""
        found: dict[str, list[ast.AST]] = defaultdict(list)
        for node in self.code.owner:
            if isinstance(node, ast.keyword):
                found[node.arg or ""].append(node)
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                found[last_name(node)].append(node)
            elif text := literal_text(node):
                found[text].append(node)
        return found

    def in_scope(self, node: ast.AST) -> bool:
        return self.code.owner[node] in self.scope

    def reports(self, rule: str, node: ast.AST) -> bool:
        """Whether this rule's match at the node is in scope and not suppressed."""
        return self.in_scope(node) and not self.suppressions.hides(rule, self.code.location(node))

    @cached_property
    def unreachable(self) -> set[Function]:
        if self.entry:
            return set()
        return unreachable_functions(
            self.code, self.entries, named_in_settings(self.code.sources.other_files)
        )

    @cached_property
    def from_message_handlers(self) -> CallPaths:
        return CallPaths(
            self.code, message_handlers(self.code, self.conventions, self.subscriptions, self.handlers)
        )

    @cached_property
    def from_request_handlers(self) -> CallPaths:
        return CallPaths(self.code, request_handlers(self.code))

    @cached_property
    def scope(self) -> dict[Function, None]:
        """The functions under analysis: what the chosen entry reaches, nearest first, or else all."""
        if self.entry is None:
            return dict.fromkeys(self.code.functions.values())
        reached: dict[Function, None] = {}
        pending = deque(self.entry.functions)
        while pending:
            if (function := pending.popleft()) not in reached:
                reached[function] = None
                pending.extend(target for _, target, _ in self.edges(function))
                pending.extend(self._commands.get(function.node, ()))
        return reached

    def edges(self, function: Function) -> Iterator[tuple[ast.Call, Function, str]]:
        """Step 2: each call, the function that it runs, and whether it waits for it."""
        code = self.code
        for call in function.calls:
            yield from ((call, target, "synchronous") for target in code.targets.get(call, ()))
            if boundary := self._boundary_at.get(call):
                yield from (
                    (call, child, f"asynchronous ({boundary})") for child in self.boundaries.children(call)
                )
            elif code.external(call) in RUNS_A_COMMAND:
                yield from (
                    (call, child, "synchronous (command)") for child in self.boundaries.children(call)
                )
            else:
                passed = (target for given in arguments(call) for target in code.local.functions(given))
                yield from ((call, target, "passed as a callback") for target in passed)
            for send in self.sends_at.get(call, ()):
                yield from (
                    (call, handler.function, "asynchronous (bus)") for handler in self.handlers_for(send)
                )
            for value in code.local.of(call.func):
                yield from ((call, command, "synchronous") for command in self._commands.get(value.node, ()))
            # A listener's methods are called by the library that it is handed to.
            for cls in (code.classes[v.node] for v in code.local.of(call.func) if v.node in code.classes):
                for name in self.conventions.receivers:
                    methods = (code.functions.get(v.node) for v in code.local.member(cls.ancestors(), name))
                    yield from ((call, method, "asynchronous (bus)") for method in methods if method)

    @cached_property
    def _commands(self) -> dict[ast.AST, list[Function]]:
        return commands_by_owner(self.code)

    @cached_property
    def _boundary_at(self) -> dict[ast.Call, str]:
        return {boundary.call: boundary.kind for boundary in self.boundaries.all}


def _index_key(destination: str) -> str:
    is_pattern = any(mark in destination for mark in "*#>+?[")
    return "*" if is_pattern else without_prefix(destination)


def read_project(
    roots: Sequence[Path],
    *,
    entry: str | None = None,
    logs: Sequence[Path] = (),
    static_only: bool = False,
    conventions_file: Path | None = None,
    scratch: Path | None = None,
) -> Project:
    """Read the code and the logs. jedi works in a temporary folder, made in `scratch` if that is given."""
    sources = read_sources(roots)
    conventions, exclusions = load_configuration(sources.roots, conventions_file)
    log_files = read_logs(sources.roots, logs, static_only)
    return Project(
        Code(sources, scratch), conventions, Suppressions(sources.files, exclusions), log_files, entry
    )
