"""Reads, writes and clears of whatever outlives a call: state keys, shared dictionaries, marker files."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.literals import UNKNOWN_PART, exact_text, texts
from episoded.analysis.source.code.syntax import argument, is_constant, last_name, literal_text, receiver
from episoded.analysis.source.conventions import Conventions
from episoded.analysis.source.facts.mappings import key_use

Operation = Literal["read", "write", "clear"]
STATE, FILE = "state", "file"

_PATH_METHODS: dict[str, Operation] = {
    **dict.fromkeys(("exists", "is_file", "read_text", "read_bytes"), "read"),
    **dict.fromkeys(("write_text", "write_bytes", "touch"), "write"),
    "unlink": "clear",
}
_PATH_FUNCTIONS: dict[str, tuple[Operation, int]] = {
    **dict.fromkeys(("os.path.exists", "os.path.isfile"), ("read", 0)),
    **dict.fromkeys(("os.remove", "os.unlink"), ("clear", 0)),
    **dict.fromkeys(("os.replace", "os.rename", "shutil.copy", "shutil.copy2", "shutil.move"), ("write", 1)),
}


@dataclass(frozen=True)
class Access:
    operation: Operation
    # STATE, FILE, or the name of a module's dictionary.
    store: str
    # None: any key, or for a clear all of them.
    key: str | None
    node: ast.AST
    # Kept so that a wrapper's key can be worked out from each of its callers.
    key_node: ast.AST | None = None

    @property
    def label(self) -> str:
        return f"the file {self.key}" if self.store == FILE else f"the state key {self.key}"


def find_accesses(code: Code, conventions: Conventions) -> list[Access]:
    operations: dict[str, Operation] = {
        **dict.fromkeys(conventions.state_readers, "read"),
        **dict.fromkeys(conventions.state_writers, "write"),
        **dict.fromkeys(conventions.state_clearers, "clear"),
    }
    found = list(_dictionary_accesses(code, operations))
    for call in code.calls:
        operation, target = operations.get(last_name(call)), code.target(call)
        key = argument(call, 0, "key", "name")
        if target and last_name(call).startswith(conventions.state_clearers):
            # Where the body calls a clearer itself, that says more than the name does.
            is_wrapper = any(operations.get(last_name(inner)) == "clear" for inner in target.calls)
            operation = None if is_wrapper else "clear"
        if operation is None:
            found += _file_access(code, call)
        elif operation == "clear" and (key is None or is_constant(key, None, True, False)):
            found.append(Access("clear", STATE, None, call))
        elif key is not None and (operation != "write" or len(call.args) + len(call.keywords) > 1):
            found.append(Access(operation, STATE, key_of(code, STATE, key), call, key))
    return found


def key_of(code: Code, store: str, node: ast.AST | None) -> str | None:
    if store != FILE:
        return exact_text(code.local, node)
    names = {text.rpartition("/")[2] for text in texts(code.local, node)}
    return (
        names.pop() if len(names) == 1 and all(name and UNKNOWN_PART not in name for name in names) else None
    )


def _file_access(code: Code, call: ast.Call) -> Iterator[Access]:
    name, path = last_name(call), receiver(call)
    operation = _PATH_METHODS.get(name)
    if code.external(call) in _PATH_FUNCTIONS:
        operation, position = _PATH_FUNCTIONS[code.external(call)]
        path = argument(call, position)
    elif name == "open":
        mode = literal_text(argument(call, 0 if path else 1, "mode")) or "r"
        operation, path = "write" if set(mode) & set("wax") else "read", path or argument(call, 0, "file")
    if operation and path and not code.target(call):
        yield Access(operation, FILE, key_of(code, FILE, path), call, path)


def _dictionary_accesses(code: Code, operations: dict[str, Operation]) -> Iterator[Access]:
    """Uses of module-level dictionaries that start empty, outside the state accessor functions."""
    for function in code.functions.values():
        if function.short_name.startswith(tuple(operations)) or function.outer is None:
            continue
        for node in function.nodes:
            if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load):
                continue
            up = code.parent[node]
            if not isinstance(up, ast.Subscript | ast.Attribute) or up.value is not node:
                continue
            table, *others = (value.node for value in code.local.of(node))
            if others or not isinstance(table, ast.Dict) or table.keys or code.owner[table].outer:
                continue
            store = f"dictionary at {code.place(table)}"
            call = code.parent[up]
            if isinstance(call, ast.Call) and last_name(call) in ("clear", "pop") and call.func is up:
                yield Access("clear", store, key_of(code, store, argument(call, 0)), call, argument(call, 0))
            for use in key_use(code, node):
                yield Access("write" if use.is_write else "read", store, use.key, use.node)
