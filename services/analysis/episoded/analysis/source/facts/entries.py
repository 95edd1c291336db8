"""Step 1: where the project can be started."""

import ast
import difflib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from episoded.analysis.source.code.files import SourceFile
from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.literals import exact_text
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import argument, last_name, literal_text, receiver
from episoded.analysis.source.conventions import Conventions, read_toml, table_at
from episoded.schemas.errors import InputError
from episoded.schemas.findings import SkippedFile


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str
    functions: tuple[Function, ...]


def find_entries(code: Code, conventions: Conventions) -> list[Entry]:
    entries = list(_scripts(code))
    for function in code.functions.values():
        if isinstance(function.node, ast.Module):
            tests = (node.test for node in function.node.body if isinstance(node, ast.If))
            guarded = any(literal_text(part) == "__main__" for test in tests for part in ast.walk(test))
            if guarded or function.file.relative.name == "__main__.py":
                entries.append(Entry(function.file.path, "main block", (function,)))
        elif function.short_name in conventions.receivers:
            entries.append(Entry(function.name, "message receiver", (function,)))
        elif mark := _command_mark(function):
            named = literal_text(argument(mark, 0, "name")) if isinstance(mark, ast.Call) else None
            entries.append(Entry(named or function.short_name.replace("_", "-"), "command", (function,)))
    return entries


def choose_entry(code: Code, entries: list[Entry], wanted: str) -> Entry:
    """By the name of a script or a command, by a file, or as `module:function`."""
    named = [entry for entry in entries if entry.name == wanted]
    if named:
        same = [entry for entry in named if entry.kind == named[0].kind]
        return Entry(wanted, named[0].kind, tuple(function for entry in same for function in entry.functions))
    if functions := entry_functions(code, wanted, code.sources.files[0]):
        return Entry(wanted, "function", tuple(functions))
    path, _, name = wanted.partition(":")
    for file in code.sources.files:
        if file.path == Path(path).as_posix() or file.root / file.relative == Path(path).absolute():
            own = [f for f in code.functions.values() if f.file is file and f.name == (name or "<module>")]
            if own:
                return Entry(wanted, "function" if name else "main block", tuple(own))
    names = [entry.name for entry in entries]
    near = difflib.get_close_matches(wanted, names, n=5, cutoff=0.4) or names[:5]
    hint = f"Try {', '.join(near)}, or" if near else "Give"
    raise InputError(f"No entry point is called {wanted}. {hint} module:function.")


def entry_functions(code: Code, reference: str, near: SourceFile) -> list[Function]:
    """What `module:function` or `module:Class.method` runs; for an application or a group, its commands."""
    dotted, _, attributes = reference.partition(":")
    module = code.modules.find(dotted.strip(), near, level=int(dotted.startswith(".")))
    first, *rest = attributes.partition("[")[0].strip().split(".")
    values = code.local.global_named(module, first) if module and first else []
    for name in rest:
        classes = [cls for value in values if (cls := value.instance or code.classes.get(value.node))]
        values = [member for cls in classes for member in code.local.member(cls.ancestors(), name)]
    found = [code.functions[value.node] for value in values if value.node in code.functions]
    is_plain = found and not any(map(_command_mark, found))
    commands = {} if is_plain or not values else commands_by_owner(code)
    return found + [command for value in values for command in commands.get(value.node, [])]


def _command_mark(function: Function) -> ast.expr | None:
    return next(
        (mark for mark in function.decorators if last_name(mark) in ("command", "group", "callback")), None
    )


def commands_by_owner(code: Code) -> dict[ast.AST, list[Function]]:
    """The commands of each Typer application and Click group."""
    found = defaultdict(list)
    for function in code.functions.values():
        mark = _command_mark(function)
        mark = mark.func if isinstance(mark, ast.Call) else mark
        for owner in code.local.of(mark.value) if isinstance(mark, ast.Attribute) else []:
            found[owner.node].append(function)
    for call in code.calls:
        if last_name(call) in ("add_typer", "add_command") and call.args:
            parts = [value.node for value in code.local.of(call.args[0])]
            added = [*code.local.functions(call.args[0]), *(f for part in parts for f in found.get(part, []))]
            for owner in code.local.of(receiver(call)):
                found[owner.node] += added
    return found


def _scripts(code: Code) -> Iterator[Entry]:
    tables: dict[str | None, list[ast.expr]] = defaultdict(list)
    for module in (code.functions[file.tree] for file in code.sources.files):
        for table in (node for node in module.nodes if isinstance(node, ast.Dict)):
            for key, row in zip(table.keys, table.values, strict=True):
                tables[literal_text(key)].append(row)
    for manifest in (path for path in code.sources.other_files if path.name == "pyproject.toml"):
        try:
            document = read_toml(manifest)
        except InputError as error:
            reason = str(error).removeprefix(f"{manifest} ").rpartition(". ")[0]
            root = next(root for root in code.sources.roots if manifest.is_relative_to(root))
            code.sources.skipped.append(
                SkippedFile(path=manifest.relative_to(root).as_posix(), reason=reason)
            )
            continue
        files = code.sources.files
        near = next(
            (file for file in files if (file.root / file.relative).is_relative_to(manifest.parent)), files[0]
        )
        scripts = table_at(document, "project.scripts") | table_at(document, "tool.poetry.scripts")
        for name, reference in scripts.items():
            # Many scripts may share one runner, which looks its own name up in a table.
            routed = [function for row in tables.get(name, []) for function in _routed(code, row)]
            if functions := entry_functions(code, str(reference), near) + routed:
                yield Entry(name, "script", tuple(functions))


def _routed(code: Code, row: ast.expr) -> list[Function]:
    parts = row.elts if isinstance(row, ast.Tuple | ast.List) else [row]
    reference = ":".join(exact_text(code.local, part) or "" for part in parts)
    return code.local.functions(row) or entry_functions(code, reference, code.owner[row].file)
