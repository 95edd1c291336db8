"""Which functions an entry point can reach. In doubt a function counts as reachable."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.program import Class, Function
from episoded.analysis.source.code.syntax import last_name, literal_text
from episoded.analysis.source.facts.entries import Entry

# Any other decorator may register the function with a framework.
_PLAIN_DECORATORS = {"staticmethod", "classmethod", "property", "cached_property", "cache", "lru_cache"}
_DOTTED_NAME = re.compile(r"[\w.]+(?::[\w.]+)?")


def unreachable_functions(code: Code, entries: Sequence[Entry], configured: Iterable[str]) -> set[Function]:
    """`configured` holds the words of settings files, which may name plug-ins and tasks.

    A project with no script, command or main block is a library, and all of it is reachable.
    """
    if all(entry.kind == "message receiver" for entry in entries):
        return set()
    by_name: dict[str, list[Function]] = defaultdict(list)
    pending = [function for entry in entries for function in entry.functions]
    for function in code.functions.values():
        if (
            function.outer is None
            or _PLAIN_DECORATORS.union(map(last_name, function.decorators)) != _PLAIN_DECORATORS
        ):
            pending.append(function)
        by_name[function.short_name].append(function)
        if function.method_of and function.short_name.startswith("__"):
            by_name[function.method_of.node.name].append(function)
    for cls in code.classes.values():
        if _is_called_dynamically(code, cls):
            pending += [
                code.functions[n] for nodes in cls.members.values() for n in nodes if n in code.functions
            ]
    for word in configured:
        pending += by_name.pop(word.rpartition(".")[2], [])

    reached: set[Function] = set()
    while pending:
        if (function := pending.pop()) not in reached:
            reached.add(function)
            pending += _mentioned_by(code, function, by_name)
    return set(code.functions.values()) - reached


def _is_called_dynamically(code: Code, cls: Class) -> bool:
    """A library's base class, or `getattr(self, name)`, can call methods that no line names."""
    ancestors = cls.ancestors()
    if any(len(ancestor.node.bases) > len(ancestor.bases) for ancestor in ancestors):
        return True
    methods = (
        code.functions.get(n) for ancestor in ancestors for nodes in ancestor.members.values() for n in nodes
    )
    return any(
        last_name(call) == "getattr" and len(call.args) > 1 and literal_text(call.args[1]) is None
        for method in methods
        if method
        for call in method.calls
    )


def _mentioned_by(code: Code, function: Function, by_name: dict[str, list[Function]]) -> Iterator[Function]:
    """Names that cannot be resolved reach every function of that name, and are removed from `by_name`."""
    for call in function.calls:
        yield from code.targets.get(call, ())
    for node in function.nodes:
        name = ""
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            if last_name(node) in by_name:
                yield from code.local.functions(node)
                values = code.local.of(node)
                is_resolved = all(value.external or value.node in code.functions for value in values)
                name = "" if is_resolved else last_name(node)
        elif isinstance(node, ast.alias) and (node.asname or function.file.relative.name == "__init__.py"):
            name = node.name
        elif isinstance(node, ast.Call) and last_name(node) == "globals":
            yield from (
                other for other in code.functions.values() if other.outer and other.file is function.file
            )
        elif (text := literal_text(node)) and _DOTTED_NAME.fullmatch(text):
            name = re.split("[.:]", text)[-1]
        yield from by_name.pop(name, [])
