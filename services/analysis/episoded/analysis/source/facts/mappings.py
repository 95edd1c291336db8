"""The keys that code puts into a dictionary, and those that it takes out."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.literals import exact_text
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import argument, key_read
from episoded.analysis.source.code.values import Frames, Value, is_dictionary

_CALLS_FOLLOWED = 3


@dataclass(frozen=True)
class KeyUse:
    """A read or write of a dictionary key. `key` is None if it is computed at run time."""

    key: str | None
    node: ast.AST
    is_write: bool = False
    value: ast.expr | None = None


@dataclass
class Payload:
    fields: dict[str, list[Value]] = field(default_factory=dict)
    # False if it may have keys besides these.
    is_closed: bool = True
    # Where it is built.
    node: ast.AST | None = None


def key_use(code: Code, mapping: ast.AST) -> list[KeyUse]:
    """What the expression around a mention of a dictionary does with it."""
    up = code.parent[mapping]
    if isinstance(up, ast.Subscript) and up.value is mapping and isinstance(up.ctx, ast.Store):
        return [KeyUse(exact_text(code.local, up.slice), up, True, getattr(code.parent[up], "value", None))]
    if isinstance(up, ast.AugAssign):
        return [KeyUse(None, up, True)]
    if (
        isinstance(up, ast.Compare)
        and up.comparators[0] is mapping
        and isinstance(up.ops[0], ast.In | ast.NotIn)
    ):
        return [KeyUse(exact_text(code.local, up.left), up)]
    if isinstance(up, ast.Attribute) and isinstance(call := code.parent[up], ast.Call) and call.func is up:
        if up.attr == "setdefault":
            return [KeyUse(exact_text(code.local, argument(call, 0)), call, True, argument(call, 1))]
        if up.attr == "update":
            return [KeyUse(key, call, True, value) for key, value in _entries(code, call)]
        up = call
    read = key_read(up)
    return [KeyUse(exact_text(code.local, read[1]), up)] if read and read[0] is mapping else []


def key_uses(code: Code, mentions: Iterable[ast.Name], depth: int = _CALLS_FOLLOWED) -> Iterator[KeyUse]:
    """The key uses of these mentions, also in the functions to which the dictionary is passed."""
    for mention in mentions:
        yield from key_use(code, mention)
        if depth and (handed := handed_to(code, mention)):
            function, parameter = handed
            yield from key_uses(code, function.uses.get(parameter, []), depth - 1)


def handed_to(code: Code, mention: ast.AST) -> tuple[Function, str] | None:
    call = code.parent[mention]
    call = code.parent[call] if isinstance(call, ast.keyword) else call
    if isinstance(call, ast.Call) and (function := code.target(call)):
        return next(
            ((function, name) for name, given in function.passed(call).items() if given is mention), None
        )
    return None


def payload_of(code: Code, value: Value, depth: int = 0) -> Payload:
    if not is_dictionary(value) or depth > _CALLS_FOLLOWED:
        return Payload(is_closed=False, node=value.node)
    payload = Payload(node=value.node)

    def add(key: str | None, given: ast.expr | None, frames: Frames) -> None:
        if key is not None:
            payload.fields.setdefault(key, []).extend(code.local.of(given, frames))
            return
        parts = [payload_of(code, part, depth + 1) for part in code.local.of(given, frames)]
        payload.is_closed &= bool(parts) and all(part.is_closed for part in parts)
        for part in parts:
            payload.fields |= part.fields

    for key, given in _entries(code, value.node):
        add(key, given, value.frames)
    for function, name in value.aliases:
        for use in key_uses(code, function.uses.get(name, []), depth=1):
            if use.is_write:
                merged = use.key is not None or isinstance(use.node, ast.Call)
                add(use.key, use.value if merged else None, value.frames)
    return payload


def _entries(code: Code, node: ast.AST) -> Iterator[tuple[str | None, ast.expr | None]]:
    """The entries of `{...}`, `dict(...)` or `update(...)`. An entry with no key is a mapping to merge."""
    if isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            name = exact_text(code.local, key)
            yield name, value if name is not None or key is None else None
    elif isinstance(node, ast.Call):
        yield from ((None, merged) for merged in node.args)
        yield from ((given.arg, given.value) for given in node.keywords)
