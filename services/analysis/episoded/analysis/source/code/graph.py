"""The call graph, and the one object through which the later steps ask about the code."""

import ast
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from episoded.analysis.source.code.files import Sources
from episoded.analysis.source.code.imports import Modules
from episoded.analysis.source.code.inference import infer_targets
from episoded.analysis.source.code.program import Function, Program
from episoded.analysis.source.code.syntax import FunctionNode, last_name, receiver
from episoded.analysis.source.code.values import Values

_COMMON_METHODS = {name for kind in (str, bytes, dict, list, set, Path, io.StringIO) for name in dir(kind)}


class Code(Program):
    def __init__(self, sources: Sources, scratch: Path | None = None) -> None:
        super().__init__(sources.files)
        self.sources = sources
        self.modules = Modules(sources.files)
        self._link_classes()
        # `local` stops at a parameter; `values` goes on into the callers.
        self.local = Values(self, self.modules)
        self.calls = [call for function in self.functions.values() for call in function.calls]
        self.targets: dict[ast.Call, list[Function]] = {}
        self.resolution: dict[ast.Call, str] = {}
        self._resolve(scratch)
        self.callers: dict[Function, list[ast.Call]] = defaultdict(list)
        for call in self.calls:
            for target in self.targets.get(call, ()):
                self.callers[target].append(call)
        self.values = Values(self, self.modules, self.callers)

    def target(self, call: ast.AST) -> Function | None:
        """The function that the call runs. `targets` also lists its overrides."""
        found = self.targets.get(call) if isinstance(call, ast.Call) else None
        return found[0] if found else None

    def external(self, call: ast.Call) -> str:
        """The library function that is called, such as `subprocess.run`."""
        return next((value.external for value in self.values.of(call.func) if value.external), "")

    def called_from(self, functions: Iterable[Function], depth: int) -> list[Function]:
        """These functions, and the functions that they reach within `depth` calls."""
        found = dict.fromkeys(functions)
        layer = list(found)
        for _ in range(depth):
            called = dict.fromkeys(self.target(call) for function in layer for call in function.calls)
            layer = [function for function in called if function and function not in found]
            found.update(dict.fromkeys(layer))
        return list(found)

    def tally(self, functions: Iterable[Function]) -> Counter[str]:
        return Counter(self.resolution[call] for function in functions for call in function.calls)

    def _link_classes(self) -> None:
        values = Values(self, self.modules)
        for cls in self.classes.values():
            named = (base.value if isinstance(base, ast.Subscript) else base for base in cls.node.bases)
            found = (self.classes.get(value.node) for base in named for value in values.of(base))
            cls.bases = [base for base in found if base and base is not cls]
            for base in cls.bases:
                base.subclasses.append(cls)

    def _resolve(self, scratch: Path | None) -> None:
        methods: dict[str, list[Function]] = defaultdict(list)
        for function in self.functions.values():
            if function.method_of and function.short_name not in _COMMON_METHODS:
                methods[function.short_name].append(function)
        ambiguous = []
        for call in self.calls:
            found = self.local.of(call.func)
            if targets := list(dict.fromkeys(self._defined(call))):
                self.targets[call], self.resolution[call] = targets, "ast"
            elif any(value.external or value.node in self.classes for value in found):
                self.resolution[call] = "library"
            else:
                self.resolution[call] = "library" if last_name(call) in _COMMON_METHODS else "unresolved"
                if receiver(call) and last_name(call) in methods:
                    ambiguous.append(call)
        only = {name: _only_definition(methods[name]) for name in set(map(last_name, ambiguous))}
        # jedi's look-ups are limited, so they go first to the calls that nothing else would resolve.
        asked = sorted(
            filter(self._is_inferable, ambiguous), key=lambda call: only[last_name(call)] is not None
        )
        inferred = infer_targets(self, self.sources.files, asked, scratch)
        for call in ambiguous:
            if target := inferred.get(call) or only[last_name(call)]:
                self.targets[call], self.resolution[call] = [target], "jedi" if call in inferred else "name"

    def _is_inferable(self, call: ast.Call) -> bool:
        """jedi knows no more than the index does about a bare parameter, or a class's own members."""
        origins = self.local.of(receiver(call))
        return not all(v.instance or (isinstance(v.node, ast.arg) and not v.node.annotation) for v in origins)

    def _defined(self, call: ast.Call) -> Iterator[Function]:
        for value in self.local.of(call.func):
            cls = self.classes.get(value.node)
            for callee in self.local.member(cls.ancestors(), "__init__") if cls else [value]:
                if isinstance(callee.node, FunctionNode):
                    yield self.functions[callee.node]


def _only_definition(methods: list[Function]) -> Function | None:
    """The method, if its name has several words and only one class hierarchy defines it."""
    owners = {method.method_of for method in methods}
    first = [m for m in methods if m.method_of and owners.isdisjoint(m.method_of.ancestors()[1:])]
    return first[0] if len(first) == 1 and "_" in first[0].short_name.strip("_") else None
