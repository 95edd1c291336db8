"""Uses jedi to resolve the calls that the index cannot."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from episoded.analysis.source.code.files import SourceFile
from episoded.analysis.source.code.program import Function, Program
from episoded.analysis.source.code.syntax import end, start
from episoded.schemas.errors import InputError

# A look-up takes tens of milliseconds. The limit is a count, not a time, to keep results repeatable.
MOST_LOOK_UPS = 150


def infer_targets(
    program: Program, files: Sequence[SourceFile], calls: Sequence[ast.Call], scratch: Path | None
) -> dict[ast.Call, Function]:
    """jedi sees a copy of the usable files only, so no link, extension or huge file is within its reach."""
    if not calls:
        return {}
    import jedi

    found = {}
    with _temporary_folder(scratch) as folder, _sandboxed_jedi(Path(folder).resolve()):
        copies, import_roots = _copy(files, Path(folder).resolve())
        project = jedi.Project(folder, sys_path=import_roots, smart_sys_path=False)
        defined = {(copies[f.file], start(f.node)[0]): f for f in program.functions.values() if f.outer}
        here = jedi.InterpreterEnvironment()
        scripts: dict[SourceFile, jedi.Script] = {}
        for call in calls[:MOST_LOOK_UPS]:
            file = program.owner[call].file
            line, offset = end(call.func)
            column = len(file.lines[line - 1].encode()[:offset].decode())
            try:
                if file not in scripts:
                    scripts = {file: jedi.Script(path=copies[file], project=project, environment=here)}
                names = scripts[file].goto(line, column, follow_imports=True)
            except Exception:  # jedi fails on odd code in many ways; the call is then counted as unresolved.
                continue
            if len(names) == 1 and (target := defined.get((names[0].module_path, names[0].line))):
                found[call] = target
    return found


def _temporary_folder(scratch: Path | None) -> TemporaryDirectory[str]:
    try:
        if scratch:
            scratch.mkdir(parents=True, exist_ok=True)
        return TemporaryDirectory(prefix=".episoded-", dir=scratch)
    except OSError as error:
        where = scratch or "the temporary folder"
        raise InputError(f"Cannot write to {where}: {error.strerror}. Choose another --output.") from error


def _copy(files: Sequence[SourceFile], folder: Path) -> tuple[dict[SourceFile, Path], list[str]]:
    homes = {root: folder / str(n) / root.name for n, root in enumerate(dict.fromkeys(f.root for f in files))}
    copies = {file: homes[file.root] / file.relative for file in files}
    for file, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text("\n".join(file.lines), encoding="utf-8")
    packages = {copy.parent for copy in copies.values() if copy.name == "__init__.py"}
    import_roots = {package.parent for package in packages} - packages | set(homes.values())
    return copies, sorted(map(str, import_roots))


@contextmanager
def _sandboxed_jedi(folder: Path) -> Iterator[None]:
    """By default jedi caches in the home folder, imports `gi` and searches the project for callers."""
    from jedi import settings

    wanted = {"cache_directory": str(folder / "cache"), "auto_import_modules": [], "dynamic_params": False}
    before = {name: getattr(settings, name) for name in wanted}
    vars(settings).update(wanted)
    try:
        yield
    finally:
        vars(settings).update(before)
