"""Finding, reading and parsing the files under the roots. One that cannot be used is named and skipped."""

import ast
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path

from episoded.schemas.errors import InputError
from episoded.schemas.findings import SkippedFile

LARGEST_FILE = 2**20
MOST_FILES = 20_000
_SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages", "tests", "test"}
_BUILD_FOLDERS = {"build", "dist"}
_HIDDEN_SETTINGS = {".vscode", ".github", ".devcontainer"}
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|conftest\.py|tests\.py")


@dataclass(eq=False)
class SourceFile:
    root: Path
    relative: Path
    # For reports: relative to the root, with the root's name in front if two roots hold that path.
    path: str
    lines: list[str]
    tree: ast.Module


@dataclass
class Sources:
    roots: list[Path]
    files: list[SourceFile] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    # Whatever is not Python: settings, scripts, documents.
    other_files: list[Path] = field(default_factory=list)


class _UnusableError(Exception):
    pass


def read_sources(given: Sequence[Path]) -> Sources:
    sources = Sources(_roots(given))
    found: list[tuple[Path, Path]] = []
    for root in sources.roots:
        for path in _walk(root, sources.skipped):
            if path.suffix != ".py":
                sources.other_files.append(path)
            elif not _TEST_FILE.fullmatch(path.name):
                found.append((root, path.relative_to(root)))
            if len(found) > MOST_FILES:
                raise InputError(f"{root} holds over {MOST_FILES:,} Python files. Give a narrower --source.")
    holders = Counter(relative for _, relative in found)
    for root, relative in found:
        shown = (_label(root, sources.roots) / relative if holders[relative] > 1 else relative).as_posix()
        try:
            text = _source_text(root / relative)
            sources.files.append(SourceFile(root, relative, shown, text.split("\n"), _parse(text)))
        except _UnusableError as error:
            sources.skipped.append(SkippedFile(path=shown, reason=str(error)))
    if not sources.files:
        faults = "".join(f" {entry.path} {entry.reason}." for entry in sources.skipped[:3])
        where = ", ".join(map(str, given))
        raise InputError(f"No Python file to analyse in {where}, tests apart.{faults} Check --source.")
    return sources


def _roots(given: Sequence[Path]) -> list[Path]:
    for path in given:
        if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            raise InputError(f"{path} is not a folder. Give --source the folder of a Python project.")
    roots = list(dict.fromkeys(path.resolve() for path in given))
    return [root for root in roots if not any(other in root.parents for other in roots)]


def _label(root: Path, roots: list[Path]) -> Path:
    is_unique = sum(other.name == root.name for other in roots) == 1
    return Path(root.name) if is_unique else root.relative_to(os.path.commonpath(roots))


def _walk(root: Path, skipped: list[SkippedFile]) -> Iterator[Path]:
    def skip(path: Path, reason: str) -> None:
        skipped.append(SkippedFile(path=path.relative_to(root).as_posix(), reason=reason))

    def unreadable(error: OSError) -> None:
        skip(Path(error.filename), f"cannot be read: {error.strerror}")

    for parent, folders, names in os.walk(root, onerror=unreadable):
        folders[:] = sorted(name for name in folders if _is_own_folder(Path(parent, name)))
        for name in [*folders, *sorted(names)]:
            path = Path(parent, name)
            if not os.path.islink(path):  # noqa: PTH114 (Path.is_symlink raises in a closed folder)
                if name not in folders:
                    yield path
            # A link within the root is not followed, because its target is read anyway.
            elif (name in folders or path.suffix == ".py") and not leads_within(path, root):
                skip(path, "is a link that leads out of the root")
            elif path.suffix == ".py" and not os.path.exists(path):  # noqa: PTH110 (as above)
                skip(path, "is a link that leads nowhere")


def leads_within(path: Path, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(root)


def _is_own_folder(folder: Path) -> bool:
    def holds(name: str) -> bool:
        return os.path.lexists(folder / name)

    if folder.name.startswith("."):
        return folder.name in _HIDDEN_SETTINGS
    if folder.name in _BUILD_FOLDERS:
        return holds("__init__.py")
    return folder.name not in _SKIPPED_FOLDERS and not holds("pyvenv.cfg") and not holds("conda-meta")


def _source_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise _UnusableError("is not a regular file")
        if path.stat().st_size > LARGEST_FILE:
            raise _UnusableError(f"is larger than {LARGEST_FILE // 2**20} MB")
        data = path.read_bytes()
    except OSError as error:
        raise _UnusableError(f"cannot be read: {error.strerror}") from error
    try:
        return decode_source(data)
    except (SyntaxError, ValueError, LookupError) as error:
        raise _UnusableError("has an encoding that Python does not run: save it as UTF-8") from error


def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        line = f"line {error.lineno}: " if error.lineno else ""
        raise _UnusableError(f"does not parse: {line}{error.msg}") from error
    except ValueError as error:
        raise _UnusableError(f"does not parse: {error}") from error
    except (RecursionError, MemoryError) as error:
        raise _UnusableError("does not parse: it is nested too deeply") from error
