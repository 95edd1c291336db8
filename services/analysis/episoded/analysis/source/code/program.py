"""An index of the parsed files: functions, classes, bindings, and where each node stands."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from episoded.analysis.source.code.files import SourceFile
from episoded.analysis.source.code.syntax import (
    FunctionNode,
    end,
    ends_in_exit,
    has_unpacking,
    last_name,
    start,
)
from episoded.schemas.findings import Location

_SHARED_NODES = ast.expr_context | ast.operator | ast.boolop | ast.unaryop | ast.cmpop
_BRANCHES = ast.If | ast.IfExp | ast.While | ast.For | ast.ExceptHandler | ast.match_case | ast.Lambda
_LONGEST_QUOTE = 160


@dataclass(eq=False)
class Class:
    node: ast.ClassDef
    # Methods, and the targets of assignments in its body or to `self.name`.
    members: dict[str, list[ast.AST]] = field(default_factory=lambda: defaultdict(list))
    bases: list["Class"] = field(default_factory=list)
    subclasses: list["Class"] = field(default_factory=list)

    def ancestors(self) -> list["Class"]:
        """This class, then its base classes."""
        return self._closure("bases")

    def descendants(self) -> list["Class"]:
        return self._closure("subclasses")[1:]

    def _closure(self, edges: str) -> list["Class"]:
        found: dict[Class, None] = {}
        pending = [self]
        while pending:
            if (current := pending.pop()) not in found:
                found[current] = None
                pending += reversed(getattr(current, edges))
        return list(found)


@dataclass(eq=False)
class Function:
    """A function, a method, or the top level of a module."""

    name: str
    file: SourceFile
    node: FunctionNode | ast.Module
    outer: "Function | None" = None
    method_of: Class | None = None
    nodes: list[ast.AST] = field(default_factory=list)
    bindings: dict[str, list[ast.AST]] = field(default_factory=lambda: defaultdict(list))
    uses: dict[str, list[ast.Name]] = field(default_factory=lambda: defaultdict(list))

    @cached_property
    def calls(self) -> list[ast.Call]:
        return sorted((node for node in self.nodes if isinstance(node, ast.Call)), key=end)

    @cached_property
    def returns(self) -> list[ast.Return]:
        return [node for node in self.nodes if isinstance(node, ast.Return)]

    @cached_property
    def decorators(self) -> list[ast.expr]:
        return [] if isinstance(self.node, ast.Module) else self.node.decorator_list

    @cached_property
    def takes_self(self) -> bool:
        return self.method_of is not None and "staticmethod" not in map(last_name, self.decorators)

    @cached_property
    def parameters(self) -> dict[str, ast.expr | None]:
        """The parameters that a caller can pass (so not `self`), with their defaults."""
        if isinstance(self.node, ast.Module):
            return {}
        spec = self.node.args
        positional = [*spec.posonlyargs, *spec.args]
        defaults = [*[None] * (len(positional) - len(spec.defaults)), *spec.defaults, *spec.kw_defaults]
        pairs = zip([*positional, *spec.kwonlyargs], defaults, strict=True)
        return {given.arg: default for given, default in list(pairs)[self.takes_self :]}

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def passed(self, call: ast.Call) -> dict[str, ast.expr]:
        """The arguments of a call to this function, by parameter."""
        given = call.args
        if (
            self.takes_self
            and given
            and last_name(given[0]) == "self"
            and isinstance(call.func, ast.Attribute)
        ):
            given = given[last_name(call.func.value)[:1].isupper() :]  # Base.method(self, ...)
        return dict(zip(self.parameters, given, strict=False)) | {
            k.arg: k.value for k in call.keywords if k.arg
        }

    def argument(self, call: ast.Call, parameter: str) -> ast.expr | None:
        default = None if has_unpacking(call) else self.parameters.get(parameter)
        return self.passed(call).get(parameter, default)


class Program:
    def __init__(self, files: Sequence[SourceFile]) -> None:
        self.functions: dict[ast.AST, Function] = {}
        self.classes: dict[ast.AST, Class] = {}
        self.parent: dict[ast.AST, ast.AST] = {}
        self.owner: dict[ast.AST, Function] = {}
        for file in files:
            self._index(file)

    def location(self, node: ast.AST) -> Location:
        function = self.functions.get(node) or self.owner[node]
        return Location(file=function.file.path, line=start(node)[0], function=function.name)

    def place(self, node: ast.AST) -> str:
        return f"{self.owner[node].file.path}:{start(node)[0]}"

    def code(self, node: ast.AST) -> str:
        """The start of the statement or call, on one line."""
        first = start(node)[0]
        last = first if hasattr(node, "body") else min(end(node)[0], first + 4)
        text = " ".join(
            line.strip()[:_LONGEST_QUOTE] for line in self.owner[node].file.lines[first - 1 : last]
        )
        return text if len(text) < _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…"

    def class_around(self, node: ast.AST) -> Class | None:
        return next((self.classes[up] for up in self._above(node) if up in self.classes), None)

    def enclosing(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each ancestor within the function, innermost first, paired with its child that holds the node."""
        for up in self._above(node):
            yield up, node
            if up in self.functions:
                return
            node = up

    def block(self, node: ast.AST) -> tuple[list[ast.stmt], int]:
        """The list of statements that holds the node, and its place there."""
        for up, child in self.enclosing(node):
            if isinstance(child, ast.stmt) and (found := _block_of(up, child)):
                return found, found.index(child)
        return [], 0

    def branch_around(self, node: ast.AST) -> ast.AST | None:
        """The nearest construct that may skip the node."""
        for up, child in self.enclosing(node):
            if isinstance(up, _BRANCHES) and child not in (getattr(up, "test", 0), getattr(up, "iter", 0)):
                return up
        return None

    def is_inside(self, node: ast.AST, *kinds: type[ast.AST]) -> bool:
        return any(isinstance(up, kinds) for up, _ in self.enclosing(node))

    def can_follow(self, first: ast.AST, second: ast.AST) -> bool:
        """Whether one pass through their function can run both, in this order."""
        around_second = dict(self.enclosing(second))
        for up, child in self.enclosing(first):
            block = _block_of(up, child)
            if up in around_second:
                other = around_second[up]
                if isinstance(up, ast.If | ast.IfExp) and child is not up.test and other is not child:
                    return other in block
                rivals = isinstance(child, ast.match_case | ast.ExceptHandler) and type(other) is type(child)
                return (
                    end(first) <= end(second) and not rivals and (other in block or not ends_in_exit(block))
                )
            if ends_in_exit(block):
                return False
        return False

    def _above(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def _index(self, file: SourceFile) -> None:
        module = self.functions[file.tree] = self.owner[file.tree] = Function("<module>", file, file.tree)
        # No recursion: a long chain of `elif` is a deep tree.
        pending: list[tuple[ast.AST, Function, Class | None]] = [(file.tree, module, None)]
        while pending:
            node, function, body_of = pending.pop()
            self.owner[node] = function
            function.nodes.append(node)
            self._bind(node, function, body_of)
            inner = function
            if isinstance(node, FunctionNode):
                prefix = body_of.node.name if body_of else function.name if function.outer else ""
                inner = Function(f"{prefix}.{node.name}".lstrip("."), file, node, function, body_of)
                self.functions[node], body_of = inner, None
            elif isinstance(node, ast.ClassDef):
                self.classes[node] = body_of = Class(node)
            for child in reversed(list(ast.iter_child_nodes(node))):
                if not isinstance(child, _SHARED_NODES):
                    self.parent[child] = node
                    pending.append((child, function if child in inner.decorators else inner, body_of))

    def _bind(self, node: ast.AST, function: Function, body_of: Class | None) -> None:
        names = body_of.members if body_of else function.bindings
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                function.uses[name].append(node)
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names[name].append(node)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                names[name].append(node)
            case ast.alias(name=name, asname=asname):
                names[asname or name.partition(".")[0]].append(node)
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()) if function.method_of:
                function.method_of.members[node.attr].append(node)


def _block_of(parent: ast.AST, child: ast.AST) -> list[ast.stmt]:
    if isinstance(child, ast.stmt):
        for name in ("finalbody", "orelse", "body"):
            block: list[ast.stmt] = getattr(parent, name, [])
            if block and start(block[0]) <= start(child):
                return block
    return []
