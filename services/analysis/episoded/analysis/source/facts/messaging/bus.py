"""Where messages are sent and where destinations are subscribed to, seen through any wrappers."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.literals import UNKNOWN_PART, texts, texts_of, with_wildcards
from episoded.analysis.source.code.program import Class, Function
from episoded.analysis.source.code.syntax import (
    FunctionNode,
    argument,
    arguments,
    keyword,
    last_name,
    literal_text,
    receiver,
    words,
)
from episoded.analysis.source.code.values import Frames, Value, is_dictionary, is_none
from episoded.analysis.source.conventions import Conventions
from episoded.analysis.source.facts.mappings import Payload, payload_of
from episoded.schemas.findings import Location

_DESTINATION = ("destination", "topic", "topics", "queue", "routing_key", "channel", "subject")
_BODY = ("body", "value", "message", "payload", "msg", "data")
_BUS_OBJECT = re.compile(
    "conn|bus|broker|producer|consumer|publisher|channel|stomp|kafka|mq|client|transport", re.I
)
_REPLY_ADDRESS = re.compile(
    "reply|(answer|respond|return)[-_]?(to|addr)|[\"'](response|callback)_(queue|topic)", re.I
)
_SUBSCRIBING_KEYWORD = re.compile("subscri(be|ption)_(to|queues?|topics?|destinations?)")
# With these clients, the connection often has a name such as `nc`, and the body is plain bytes.
_PUBLISHING_LIBRARIES = {"nats", "paho", "aiomqtt", "asyncio_mqtt", "gmqtt"}
_WRAPPERS_FOLLOWED = 3


@dataclass(frozen=True, eq=False)
class Send:
    """One send of a message. In a destination, `*` is a part that is computed at run time."""

    destination: str
    message_type: str | None
    location: Location
    call: ast.Call
    payload: Payload
    # True if the destination comes from the incoming message, as `reply_to` does.
    is_reply: bool

    @property
    def is_text(self) -> bool:
        return isinstance(self.payload.node, ast.Constant | ast.JoinedStr)


@dataclass(frozen=True, eq=False)
class Subscription:
    """Its location is the line that names the destination."""

    destination: str
    location: Location
    node: ast.AST
    receivers: tuple[Function, ...]
    call: ast.Call


def without_prefix(destination: str) -> str:
    return re.sub("^/(queue|topic)/", "", destination)


def is_reply_key(key: str) -> bool:
    """Whether a key, header or argument of this name says where to send the reply."""
    return bool(_REPLY_ADDRESS.search(f"'{key}"))


def is_unknown(destination: str) -> bool:
    """Whether the whole name is computed at run time, as in `*` and `/queue/*`."""
    return not without_prefix(destination).strip("*./")


def may_be_same(one: str, other: str) -> bool:
    """Whether two destinations can be the same, allowing for computed parts and wildcards."""
    if one.startswith(("/queue/", "/topic/")) != other.startswith(("/queue/", "/topic/")):
        one, other = without_prefix(one), without_prefix(other)
    one, other = (re.sub(r"[./]?[#>]$|(?<![^/])\+(?![^/])", "*", name) for name in (one, other))
    return one == other or fnmatchcase(one, other) or fnmatchcase(other, one)


def find_sends(code: Code, conventions: Conventions) -> list[Send]:
    named = [call for call in code.calls if last_name(call) in conventions.senders]
    parts = {call: found for call in named if (found := _destination_and_body(code, call))}
    senders = {code.owner[call] for call in parts}
    sends: dict[tuple[object, ...], Send] = {}
    for call, (destination, body) in parts.items():
        # Start inside a wrapper and work out to its callers, to see the keys that the wrapper adds.
        if not _calls_a_wrapper(code, call, senders):
            for send in _sends(code, conventions, call, destination, body, ()):
                sends.setdefault((send.call, send.destination, send.message_type), send)
    return sorted(sends.values(), key=lambda send: (send.location.file, send.location.line))


def _calls_a_wrapper(code: Code, call: ast.Call, wrappers: set[Function]) -> bool:
    return code.target(call) in wrappers and code.target(call) is not code.owner[call]


def _destination_and_body(code: Code, call: ast.Call) -> tuple[ast.expr, ast.expr | None] | None:
    if destination := keyword(call, *_DESTINATION):
        return destination, argument(call, 0, *_BODY)
    body = argument(call, 1, *_BODY)
    if not call.args or body is None:
        return None
    destination = call.args[0]
    if any(map(is_dictionary, code.local.of(destination))):
        destination, body = body, destination
    return (destination, body) if _is_on_a_bus(code, call, destination, body) else None


def _is_on_a_bus(code: Code, call: ast.Call, destination: ast.expr, body: ast.expr | None = None) -> bool:
    """Whether this is a broker call. Sockets, signals and mailers also have a `send` method."""
    names = [name for value in code.values.elements(destination) for name in texts_of(code.values, value)]
    if any(name.startswith(("/queue/", "/topic/")) for name in names):
        return True
    if _BUS_OBJECT.search(last_name(receiver(call) or call)):
        return True
    if last_name(call) == "publish" and _imports_a_publishing_library(code.owner[call].file.tree):
        return True
    # A name in capitals, such as HELLO, is a protocol command and not a destination.
    is_named = any(UNKNOWN_PART not in name and " " not in name and not name.isupper() for name in names)
    return is_named and (body is None or any(map(is_dictionary, code.values.of(body))))


def _imports_a_publishing_library(module: ast.Module) -> bool:
    names = [alias.name for node in module.body if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in module.body if isinstance(node, ast.ImportFrom)]
    return any(name.partition(".")[0] in _PUBLISHING_LIBRARIES for name in names)


def _sends(
    code: Code, conventions: Conventions, call: ast.Call, to: ast.expr, body: ast.expr | None, frames: Frames
) -> Iterator[Send]:
    site = frames[0][0] if frames else call
    function = code.owner[site]
    bodies = [value for value in code.local.of(body, frames) if not is_none(value)]
    payloads = [payload_of(code, value) for value in bodies] or [Payload(is_closed=False)]
    is_reply = all(_names_a_reply(code, value.node) for value in code.values.of(to, frames))
    deciding = [*bodies, *(value for payload in payloads for value in _type(payload, conventions))]
    deciding += [] if is_reply and any(map(is_dictionary, bodies)) else code.local.of(to, frames)
    if any(isinstance(value.node, ast.arg) and code.owner[value.node] is function for value in deciding):
        callers = [caller for caller in code.callers.get(function, []) if code.owner[caller] is not function]
        if callers and len(frames) < _WRAPPERS_FOLLOWED:
            for caller in callers:
                yield from _sends(code, conventions, call, to, body, ((caller, function), *frames))
            return
        if not callers and _is_unused_parameter(code, to, frames):
            return  # A wrapper that nothing uses.
    for destination in _non_empty(texts(code.values, to, frames)):
        for payload in payloads:
            kinds = [
                text for value in _type(payload, conventions) for text in _texts_from_callers(code, value)
            ]
            for kind in kinds or [UNKNOWN_PART]:
                known = None if UNKNOWN_PART in kind else kind
                yield Send(with_wildcards(destination), known, code.location(site), site, payload, is_reply)


def _is_unused_parameter(code: Code, node: ast.expr, frames: Frames) -> bool:
    """A command's option gets its value from the command line, and a default is a value too."""
    parameters = [value.node for value in code.local.of(node, frames) if isinstance(value.node, ast.arg)]
    if not parameters or any(last_name(mark) == "command" for mark in code.owner[parameters[0]].decorators):
        return False
    return texts(code.values, node, frames) == [UNKNOWN_PART]


def _non_empty(names: list[str]) -> list[str]:
    """An empty name is a placeholder that is filled in later, or leaves the choice to the broker."""
    return [name for name in names if name] or [UNKNOWN_PART for _ in names[:1]]


def _names_a_reply(code: Code, node: ast.AST) -> bool:
    is_computed = node in code.owner and not isinstance(node, ast.Constant | ast.JoinedStr)
    return is_computed and bool(_REPLY_ADDRESS.search(code.code(node)))


def _type(payload: Payload, conventions: Conventions) -> list[Value]:
    return next((payload.fields[key] for key in conventions.type_keys if key in payload.fields), [])


def _texts_from_callers(code: Code, value: Value) -> list[str]:
    return texts(code.values, value.node, value.frames)


def find_subscriptions(code: Code, conventions: Conventions) -> list[Subscription]:
    named = [call for call in code.calls if _subscribes(code, conventions, call)]
    wrappers = {code.owner[call] for call in named}
    found: dict[tuple[object, ...], Subscription] = {}
    for call in named:
        given = _subscribed_to(code, call)
        if given is None or _calls_a_wrapper(code, call, wrappers):
            continue
        values = [value for node in [given, *_more_topics(call)] for value in code.values.elements(node)]
        for value in [value for value in values if literal_text(value.node) != ""] or values:
            if isinstance(value.node, ast.arg) and not code.callers.get(code.owner[value.node]):
                continue
            node = value.given_at or (value.node if value.node in code.owner else call)
            receivers = _receivers(code, conventions, call, node)
            for text in _non_empty(texts_of(code.values, value)):
                # librdkafka takes a topic that starts with ^ as a regular expression.
                is_pattern = keyword(call, "pattern") or text.startswith("^")
                destination = _as_wildcard(text) if is_pattern else with_wildcards(text)
                subscription = Subscription(destination, code.location(node), node, receivers, call)
                found.setdefault((node, destination, receivers), subscription)
    return list(found.values())


def _subscribes(code: Code, conventions: Conventions, call: ast.Call) -> bool:
    """A configured subscriber, or any library call with `subscribe` in its name."""
    name = last_name(call)
    is_named = "subscribe" in words(name) or _subscribing_keyword(call) is not None
    return name in conventions.subscribers or (is_named and not code.target(call))


def _subscribing_keyword(call: ast.Call) -> ast.expr | None:
    """A base class outside the source may be given its destination, as in `subscription_queue="orders"`."""
    return next((k.value for k in call.keywords if _SUBSCRIBING_KEYWORD.fullmatch(k.arg or "")), None)


def _subscribed_to(code: Code, call: ast.Call) -> ast.expr | None:
    if named := keyword(call, *_DESTINATION, "pattern") or _subscribing_keyword(call):
        return named
    match call.args:
        # A helper takes the connection first, and the callback after the destination.
        case [first, second, _, *_] if _is_connection(code, first):
            return second
        case [first, *_] if _is_on_a_bus(code, call, first):
            return first
    return None


def _is_connection(code: Code, node: ast.expr) -> bool:
    name = last_name(node).lower()
    is_text = name.endswith(_DESTINATION) or any(text != UNKNOWN_PART for text in texts(code.values, node))
    return bool(_BUS_OBJECT.search(name)) and not is_text


def _as_wildcard(expression: str) -> str:
    """The fixed start of a regular expression, and then anything."""
    fixed = re.match(r"\^?((?:[\w-]|\\\.)(?![?*{]))*", expression)
    return ("" if "|" in expression or not fixed else re.sub(r"[\\^]", "", fixed[0])) + "*"


def _more_topics(call: ast.Call) -> list[ast.expr]:
    return call.args[1:] if last_name(call).endswith("Consumer") else []


def _receivers(code: Code, conventions: Conventions, call: ast.Call, origin: ast.AST) -> tuple[Function, ...]:
    decorated = code.parent[call]
    if isinstance(decorated, FunctionNode):
        return (code.functions[decorated],)
    for site in (code.parent[origin], call):
        given = arguments(site) if isinstance(site, ast.Call) else []
        if callbacks := [function for node in given for function in code.values.functions(node)]:
            return tuple(callbacks)
    # A base class subscribes; the class that names the destination is the one that listens.
    subscriber, naming_class = code.class_around(call), code.class_around(origin)
    made = [value.instance for value in code.local.of(origin)]
    listeners = [cls for cls in (*made, naming_class, subscriber) if cls] or _classes_created_near(
        code, call, origin
    )
    found = (code.local.member(cls.ancestors(), name) for cls in listeners for name in conventions.receivers)
    first = next(filter(None, found), [])
    if methods := tuple(code.functions[value.node] for value in first if value.node in code.functions):
        return methods
    module = code.functions[code.owner[call].file.tree]
    plain = [
        code.functions.get(node) for name in conventions.receivers for node in module.bindings.get(name, [])
    ]
    return tuple(function for function in plain if function) or (code.owner[call],)


def _classes_created_near(code: Code, *nodes: ast.AST) -> list[Class]:
    made = (
        value.instance for node in nodes for call in code.owner[node].calls for value in code.local.of(call)
    )
    return [cls for cls in made if cls]
