"""Finding and reading logs: those of the project, of its other git worktrees, and any that are named."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from episoded.analysis.source.code.files import leads_within
from episoded.schemas.errors import InputError
from episoded.schemas.findings import ExternalContext, ExternalLogEvidence, LogPosition, SkippedFile
from episoded.schemas.text import wide_encoding

EXTERNAL_LINES, OWN_LINES = 500, 20_000
_LONGEST_LINE = 2_000
_LARGEST_LOG = 256 * 2**20
# Colour codes, and the zeros that rotating a log in place leaves.
_NOISE = re.compile("\x1b\\[[0-9;]*[A-Za-z]|\0")
# Control characters that archives and journals start with, and no log line does.
_BINARY = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_WORKFLOWS = Path(".agdt", "workflows")


@dataclass
class LogFiles:
    lines: dict[str, list[LogPosition]] = field(default_factory=dict)
    external: ExternalContext | None = None
    skipped: list[SkippedFile] = field(default_factory=list)


def read_logs(roots: Sequence[Path], named: Sequence[Path], static_only: bool) -> LogFiles:
    logs = LogFiles()
    checkouts = [checkout for root in roots if (checkout := _checkout_of(root))]
    homes = list(dict.fromkeys([*roots, *checkouts]))
    for home in homes:
        for path in _task_logs(home):
            _read(path, home, OWN_LINES, logs)
    for given in named:
        if not os.path.exists(given):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            raise InputError(f"{given} does not exist. Give --logs a log file or a folder of them.")
        top = given.resolve()
        for path in _files_under(top) if top.is_dir() else [top]:
            _read(path, top, OWN_LINES, logs)
    others = sorted({tree for checkout in checkouts for tree in _worktrees(checkout)} - set(homes))
    others = [tree for tree in others if os.path.isdir(tree / _WORKFLOWS)]  # noqa: PTH112
    if others and not static_only:
        logs.external = _external_context(others, logs)
    return logs


def _external_context(worktrees: list[Path], logs: LogFiles) -> ExternalContext:
    evidence = [
        ExternalLogEvidence(
            worktree_path=str(tree),
            identity=path.relative_to(tree / _WORKFLOWS).parts[0],
            log_file=str(path),
            excerpt="\n".join(line.text for line in logs.lines[str(path)][-EXTERNAL_LINES:]),
            timestamp=datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="seconds"),
        )
        for tree in worktrees
        for path in _task_logs(tree)
        if _read(path, tree, EXTERNAL_LINES, logs)
    ]
    folders = (folder for tree in worktrees for folder in (tree / _WORKFLOWS).glob("*/"))
    identities = {folder.name for folder in folders if folder.is_dir() and not folder.is_symlink()}
    return ExternalContext(
        worktrees_scanned=list(map(str, worktrees)),
        log_evidence=evidence,
        identities_scanned=sorted(identities),
    )


def _task_logs(home: Path) -> Iterator[Path]:
    for folder in sorted((home / _WORKFLOWS).glob("*/*/background-tasks/logs")):
        if leads_within(folder, home):
            yield from _files_under(folder)


def _files_under(folder: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _read(path: Path, within: Path, count: int, logs: LogFiles) -> bool:
    try:
        if not leads_within(path, within):
            reason = "is a link that leads out of the root"
        elif not path.is_file():
            reason = "is not a regular file"
        elif path.stat().st_size > _LARGEST_LOG:
            reason = f"is larger than {_LARGEST_LOG // 2**20} MB"
        elif (lines := _last_lines(path, count)) is None:
            reason = "is not text: unpack it first"
        else:
            logs.lines.setdefault(str(path), lines)
            return True
    except OSError as error:
        reason = f"cannot be read: {error.strerror}"
    logs.skipped.append(SkippedFile(path=str(path), reason=reason))
    return False


def _last_lines(path: Path, count: int) -> list[LogPosition] | None:
    """A log is streamed, and many programs write to it, so a broken byte spoils only its own character."""
    with path.open("rb") as raw:
        encoding = wide_encoding(raw.read(4)) or "utf-8-sig"
    with path.open(encoding=encoding, errors="replace") as file:
        if "\0" in (start := file.read(64)) and _BINARY.search(start):
            return None
        file.seek(0)
        tail = deque(enumerate((line.rstrip("\n")[:_LONGEST_LINE] for line in file), start=1), maxlen=count)
    return [LogPosition(file=str(path), line=number, text=_NOISE.sub("", text)) for number, text in tail]


def _checkout_of(root: Path) -> Path | None:
    return next((folder for folder in (root, *root.parents) if os.path.lexists(folder / ".git")), None)


def _worktrees(checkout: Path) -> list[Path]:
    """From git's own files (see gitrepository-layout), so that no program or hook of the project runs."""

    def pointed_to(file: Path) -> Path | None:
        try:
            text = os.fsdecode(file.read_bytes()) if file.is_file() else ""
            return (file.parent / text.removeprefix("gitdir:").strip()).resolve() if text else None
        except (OSError, ValueError, RuntimeError):
            return None

    own = pointed_to(checkout / ".git") or checkout / ".git"
    common = pointed_to(own / "commondir") or own
    marks = {file.parent: pointed_to(file) for file in common.glob("worktrees/*/gitdir")}
    # A worktree counts only if it points back, so a stray file cannot lead elsewhere.
    linked = [mark.parent for entry, mark in marks.items() if mark and pointed_to(mark) == entry.resolve()]
    return [*linked, common.parent] if common.name == ".git" else linked
