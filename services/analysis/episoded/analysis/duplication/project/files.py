"""The files of a project. Neither a glob nor a link leads out of its root."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

REPORTS = ("reports", "workflow-duplication")

# These folders are scanned only if a glob names them.
_THIRD_PARTY_FOLDERS = frozenset(
    {".git", ".hg", ".tox", ".venv", "__pycache__", "node_modules", "site-packages"}
)


class Glob:
    """A pattern relative to a root: `*` stays within a folder, `**` spans any number of them."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        slashed = pattern.replace("\\", "/")
        self.parts = tuple(part for part in slashed.split("/") if part not in ("", "."))
        if re.match(r"/|~/|[A-Za-z]:/", slashed) or ".." in self.parts:
            raise ValueError("it leads out of the project root; write it relative to the root, without `..`")
        # A plain name may be a folder's, and then stands for all that is in it.
        if not self.parts or not re.search(r"[*?\[]", self.parts[-1]) or slashed.endswith("/"):
            self.parts += ("**",)

    def matches(self, path: tuple[str, ...]) -> bool:
        reached = [0]
        for part in self.parts:
            if part == "**":
                reached = list(range(reached[0], len(path) + 1))
            else:
                reached = [
                    at + 1
                    for at in reached
                    if at < len(path) and (path[at] == part or fnmatchcase(path[at], part))
                ]
            if not reached:
                return False
        return reached[-1] == len(path)


@dataclass(frozen=True)
class ProjectFile:
    root: Path
    parts: tuple[str, ...]
    name: str
    """As reports show it: relative to the root, after the root's name when there are several."""

    @property
    def path(self) -> Path:
        return self.root.joinpath(*self.parts)

    @property
    def suffix(self) -> str:
        _, dot, ending = self.parts[-1].rpartition(".")
        return dot + ending.lower() if dot else ""

    def within(self, globs: Iterable[Glob]) -> bool:
        return any(glob.matches(self.parts) for glob in globs)


def real_path(path: Path) -> Path:
    # Path.resolve raises on a loop of links.
    return Path(os.path.realpath(path))


def list_files(root: Path, prefix: str, spelled: Collection[str], notices: list[str]) -> list[ProjectFile]:
    """Every file under a resolved root, in order of path. Links to folders are not followed."""
    files = []
    pending: list[tuple[str, ...]] = [()]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(root.joinpath(*folder)) as listing:
                entries = list(listing)
        except OSError as error:
            notices.append(f"{prefix}{'/'.join(folder) or '.'}: skipped: cannot be read ({error.strerror})")
            continue
        if folder and folder[-1] not in spelled and any(entry.name == "pyvenv.cfg" for entry in entries):
            continue
        for entry in entries:
            parts = (*folder, entry.name)
            name = prefix + "/".join(parts)
            if parts[-2:] == REPORTS or (entry.name in _THIRD_PARTY_FOLDERS and entry.name not in spelled):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(parts)
            elif entry.is_symlink() and (target := real_path(Path(entry))).is_dir():
                if not target.is_relative_to(root):
                    notices.append(f"{name}: skipped: is a link that leads out of the project root")
            else:
                files.append(ProjectFile(root, parts, name))
    return sorted(files, key=lambda file: file.parts)
