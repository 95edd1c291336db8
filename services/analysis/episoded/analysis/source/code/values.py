"""Where the value of an expression comes from, through names, attributes, imports, returns and arguments."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from episoded.analysis.source.code.defaults import (
    DeclaredOptions,
    default_of_call,
    default_of_parameter,
    is_optional_input,
)
from episoded.analysis.source.code.imports import Modules
from episoded.analysis.source.code.program import Class, Function, Program
from episoded.analysis.source.code.syntax import (
    FunctionNode,
    argument,
    end,
    is_constant,
    last_name,
    literal_text,
    start,
)

# The calls that led here, outermost first. A parameter takes its value from the last of them.
Frames = tuple[tuple[ast.Call, Function], ...]

# These bounds keep the work for one expression constant. Past them a value is simply not known.
_MOST_VALUES, _DEEPEST, _MOST_FRAMES = 2000, 60, 4
_SAME_AS_ARGUMENT = {"json.dumps", "orjson.dumps", "str", "int", "float", "list", "tuple", "sorted"}
_SAME_AS_ARGUMENT |= {"functools.partial", "copy.copy", "copy.deepcopy", "bytes"}
_SAME_AS_RECEIVER = {"encode", "copy", "strip", "lower"}


@dataclass(frozen=True)
class Value:
    """The node that a value comes from. With no other field set, it is a literal or is unknown."""

    node: ast.AST
    frames: Frames = ()
    # A name from outside the project, such as `requests.Session().get`.
    external: str = ""
    module: Path | None = None
    instance: Class | None = None
    # The variables through which a dictionary passed, and by which it may have gained keys.
    aliases: tuple[tuple[Function, str], ...] = ()
    # For a text held by an object: the constructor call, or the line of a subclass, that put it there.
    given_at: ast.AST | None = None


class Values:
    """Given `callers`, a parameter with no frame has the values of all the arguments passed for it."""

    def __init__(
        self, program: Program, modules: Modules, callers: Mapping[Function, list[ast.Call]] | None = None
    ) -> None:
        self.program, self.modules, self._callers = program, modules, callers
        self._declared = DeclaredOptions(program)
        self._known: dict[tuple[ast.AST, Frames], list[Value]] = {}
        self._depth = 0

    def of(self, node: ast.AST | None, frames: Frames = ()) -> list[Value]:
        if node is None:
            return []
        if (node, frames) in self._known:
            return self._known[node, frames]
        unknown = [Value(node, frames)]
        if self._depth > _DEEPEST:
            return unknown
        self._known[node, frames] = unknown  # Stops the recursion if a value depends on itself.
        self._depth += 1
        found = list(dict.fromkeys(self._trace(node, frames)))
        self._depth -= 1
        self._known[node, frames] = found if 0 < len(found) <= _MOST_VALUES else unknown
        return self._known[node, frames]

    def functions(self, node: ast.AST | None, frames: Frames = ()) -> list[Function]:
        found = (value.node for value in self.of(node, frames) if isinstance(value.node, FunctionNode))
        return [self.program.functions[definition] for definition in dict.fromkeys(found)]

    def global_named(self, module: Path, name: str) -> list[Value]:
        file = self.modules.file_at(module)
        bindings = self.program.functions[file.tree].bindings if file else {}
        if self.modules.exists(module / name) and all(
            isinstance(b, ast.alias) for b in bindings.get(name, [])
        ):
            inner = self.modules.file_at(module / name)
            if not inner or name not in self.program.functions[inner.tree].bindings or name not in bindings:
                return [Value(inner.tree if inner else ast.Pass(), module=module / name)]
        return self._each(bindings.get(name, []))

    def member(self, classes: Iterable[Class], name: str) -> list[Value]:
        """The values of this attribute, in the first class that defines it."""
        return next((self._each(cls.members[name]) for cls in classes if name in cls.members), [])

    def elements(self, node: ast.AST | None, frames: Frames = ()) -> Iterator[Value]:
        """The items of a list; any other value as it is."""
        for value in self.of(node, frames):
            if isinstance(value.node, ast.List | ast.Tuple | ast.Set):
                yield from self._each(value.node.elts, value.frames)
            else:
                yield value

    def _each(self, nodes: Iterable[ast.AST | None], frames: Frames = ()) -> list[Value]:
        return [value for node in nodes for value in self.of(node, frames)]

    def _trace(self, node: ast.AST, frames: Frames) -> Iterable[Value]:
        match node:
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                return self._assigned(node, frames)
            case ast.Name():
                return self._name(node, frames)
            case ast.Attribute():
                return self._attribute(node, node.value, node.attr, frames)
            case ast.Call():
                return self._result(node, frames)
            case ast.arg():
                return self._parameter(node, frames)
            case ast.alias():
                return self._imported(node)
            case ast.Subscript():
                return self._item(node.value, node.slice, None, frames)
            case ast.IfExp():
                return self._each([node.body, node.orelse], frames)
            case ast.BoolOp():
                *first, last = node.values
                given = (
                    value for value in self._each(first, frames) if not is_optional_input(value.external)
                )
                return [*given, *self.of(last, frames)]
            case ast.Await() | ast.NamedExpr():
                return self.of(node.value, frames)
        return [Value(node, frames)]

    def _name(self, node: ast.Name, frames: Frames) -> list[Value]:
        here = self.program.owner[node]
        scope = here
        while node.id not in scope.bindings and scope.outer:
            scope = scope.outer
        if node.id not in scope.bindings:
            starred = self._each(scope.bindings.get("*", []))
            found = [v for star in starred if star.module for v in self.global_named(star.module, node.id)]
            return found or [Value(node, external=node.id)]
        bindings = scope.bindings[node.id]
        found = self._each(self._reaching(node, bindings), frames) if scope is here else self._each(bindings)
        alias = (scope, node.id)
        return [replace(v, aliases=(*v.aliases, alias)) if is_dictionary(v) else v for v in found]

    def _reaching(self, use: ast.Name, bindings: list[ast.AST]) -> list[ast.AST]:
        """The bindings before the use, back to the first that is sure to have run."""
        if len(bindings) == 1:
            return bindings
        around = dict(self.program.enclosing(use))
        reaching = []
        for binding in reversed(bindings):
            statement = self.program.parent[binding]
            if start(binding) < start(use) and not (
                isinstance(statement, ast.Assign) and statement in around
            ):
                reaching.append(binding)
                block, _ = self.program.block(binding)
                if block and start(block[0]) <= start(use) <= end(block[-1]):
                    break
        return reaching[::-1] or bindings

    def _assigned(self, target: ast.AST, frames: Frames) -> list[Value]:
        match statement := self.program.parent[target]:
            case ast.Assign() | ast.NamedExpr():
                return self.of(statement.value, frames)
            case ast.AnnAssign():
                return self._annotated(statement.annotation) or self.of(statement.value, frames)
            case ast.withitem():
                return self.of(statement.context_expr, frames)
            case ast.For() | ast.comprehension():
                return self._looped(statement.iter, frames)
            case ast.Tuple(elts=targets):
                index, source = targets.index(target), self.program.parent[statement]  # type: ignore[arg-type]
                if isinstance(source, ast.For) and isinstance(source.iter, ast.Call) and index == 1:
                    return self._looped(argument(source.iter, 0), frames) if source.iter.args else []
                rows = self.of(source.value, frames) if isinstance(source, ast.Assign) else []
                if index == 0 and any(row.external.endswith(".parse_known_args()") for row in rows):
                    return rows
                tuples = [(row.node.elts, row.frames) for row in rows if isinstance(row.node, ast.Tuple)]
                return [
                    v for items, at in tuples if len(items) == len(targets) for v in self.of(items[index], at)
                ]
        return []

    def _looped(self, source: ast.AST | None, frames: Frames) -> list[Value]:
        lists = all(
            isinstance(value.node, ast.List | ast.Tuple | ast.Set) for value in self.of(source, frames)
        )
        return list(self.elements(source, frames)) if lists else []

    def _annotated(self, annotation: ast.expr | None) -> list[Value]:
        match annotation:
            case ast.BinOp():
                return self._annotated(annotation.left)
            case ast.Subscript() if last_name(annotation.value) == "Optional":
                return self._annotated(annotation.slice)
        return [
            Value(value.node, instance=self.program.classes[value.node])
            if value.node in self.program.classes
            else replace(value, external=f"{value.external}()")
            for value in self.of(annotation)
            if value.node in self.program.classes or value.external.endswith(".Session")
        ]

    def _parameter(self, node: ast.arg, frames: Frames) -> list[Value]:
        function = self.program.owner[node]
        if node.arg not in function.parameters:
            is_self = function.takes_self and node.arg in ("self", "cls")
            return [Value(node, instance=function.method_of)] if is_self else []
        if annotated := self._annotated(node.annotation):
            return annotated
        if frames and frames[-1][1] is function:
            return self.of(function.argument(frames[-1][0], node.arg), frames[:-1])
        if self._callers is None:
            return []
        if not self._callers.get(function):
            return self.of(default_of_parameter(function, node.arg))
        found = []
        for call in self._callers[function]:
            passed = self.of(function.argument(call, node.arg)) or [Value(node)]
            found += _given_at(passed, call) if function.short_name == "__init__" else passed
        return found

    def _imported(self, node: ast.alias) -> list[Value]:
        statement, file = self.program.parent[node], self.program.owner[node].file
        if isinstance(statement, ast.ImportFrom):
            module = self.modules.find(statement.module or "", file, statement.level)
            if module and node.name == "*":
                return [Value(node, module=module)]
            found = self.global_named(module, node.name) if module else []
            return found or [Value(node, external=f"{statement.module}.{node.name}")]
        name = node.name if node.asname else node.name.partition(".")[0]
        module = self.modules.find(name, file)
        return [Value(node, module=module, external="" if module else name)]

    def _attribute(self, node: ast.AST, holder: ast.expr, name: str, frames: Frames) -> Iterator[Value]:
        for base in self.of(holder, frames):
            cls = base.instance or self.program.classes.get(base.node)
            found = []
            if base.external == "super()" and (around := self.program.class_around(node)):
                found = self.member(around.ancestors()[1:], name)
            elif base.module:
                found = self.global_named(base.module, name)
            elif cls:
                found = self.member(cls.ancestors(), name)
                if isinstance(base.node, ast.arg):
                    own = (at for sub in cls.descendants() for at in sub.members.get(name, []))
                    found = found + [value for at in own for value in _given_at(self.of(at), at)]
            elif base.external:
                found = self._declared_value(base, name) or [Value(node, frames, f"{base.external}.{name}")]
            elif isinstance(base.node, ast.Constant):
                if base.node.value is None:
                    continue
                found = [base] if name == "value" else []  # A member of an enumeration.
            for value in found or [Value(node, frames)]:
                getter = self.program.functions.get(value.node)
                if getter and any(last_name(mark).endswith("property") for mark in getter.decorators):
                    yield from self._each(returned.value for returned in getter.returns)
                else:
                    yield value

    def _declared_value(self, holder: Value, name: str) -> list[Value]:
        """An attribute of a library's object whose value the project declares."""
        if holder.external == "django.conf.settings":
            return self._each(self._declared.django_settings(name))
        if holder.external.endswith((".parse_args()", ".parse_known_args()")):
            return self._each(self._declared.argument_defaults(name, holder.node))
        return []

    def _result(self, call: ast.Call, frames: Frames) -> Iterator[Value]:
        first = argument(call, 0)
        if isinstance(call.func, ast.Attribute):
            if call.func.attr in _SAME_AS_RECEIVER and not any(
                value.module or value.external == "copy" for value in self.of(call.func.value, frames)
            ):
                yield from self.of(call.func.value, frames)
                return
            if call.func.attr == "get" and (
                items := self._item(call.func.value, first, argument(call, 1), frames)
            ):
                yield from items
                return
        for callee in self.of(call.func, frames):
            if callee.node in self.program.classes:
                yield Value(call, frames, instance=self.program.classes[callee.node])
            elif isinstance(callee.node, FunctionNode) and len(frames) < _MOST_FRAMES:
                function = self.program.functions[callee.node]
                yield from self._annotated(callee.node.returns) or self._each(
                    (returned.value for returned in function.returns), (*frames, (call, function))
                )
            elif callee.external in _SAME_AS_ARGUMENT and first:
                yield from self.of(first, frames)
            elif callee.external == "getattr" and (name := literal_text(argument(call, 1))):
                yield from self._attribute_or_default(call, name, frames)
            elif default := default_of_call(call, callee.external):
                yield from self.of(default, frames)
            else:
                yield Value(call, frames, callee.external and f"{callee.external}()")

    def _attribute_or_default(self, call: ast.Call, name: str, frames: Frames) -> list[Value]:
        """The values of `getattr(x, "name", default)`."""
        found = self._attribute(call, call.args[0], name, frames)
        defined = [value for value in found if value.node is not call]
        return defined or self.of(argument(call, 2), frames) or [Value(call, frames, "getattr()")]

    def _item(
        self, holder: ast.expr, key: ast.expr | None, default: ast.expr | None, frames: Frames
    ) -> list[Value]:
        """What a look-up in a literal table may give. One that starts empty is filled at run time."""
        found = []
        for table in self.of(holder, frames):
            if isinstance(table.node, ast.Dict) and table.node.keys:
                rows = {self._constant(k): v for k, v in zip(table.node.keys, table.node.values, strict=True)}
                for wanted in self.of(key, frames):
                    if not isinstance(wanted.node, ast.Constant):
                        found += self._each(table.node.values, table.frames) + self.of(default, frames)
                    elif wanted.node.value in rows:
                        found += self.of(rows[wanted.node.value], table.frames)
                    else:
                        found += self.of(default, frames)
        return found

    def _constant(self, node: ast.AST | None) -> object:
        return next((v.node.value for v in self.of(node) if isinstance(v.node, ast.Constant)), node)


def _given_at(values: list[Value], node: ast.AST) -> list[Value]:
    return [replace(v, given_at=v.given_at or node) if literal_text(v.node) else v for v in values]


def is_dictionary(value: Value) -> bool:
    return isinstance(value.node, ast.Dict) or value.external == "dict()"


def is_none(value: Value) -> bool:
    return is_constant(value.node, None)
