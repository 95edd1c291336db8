"""One store's files in an export's folder: VIEW/day=DAY/STORE.parquet."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from uuid import uuid4

from episoded.schemas.errors import InputError

Changes = dict[Path, Path | None]
"""For each file, the draft that replaces it, or None if it is to go."""


class Folder:
    def __init__(self, root: Path, store: str) -> None:
        self.root, self.store = root, store
        # Readers pass over names that begin with a dot, and over those that do not end in .parquet.
        self._drafts = root / f".episoded-{store}"

    def file(self, view: str, day: date) -> Path:
        return self.root / view / f"day={day}" / f"{self.store}.parquet"

    def files(self, view: str) -> dict[date, Path]:
        found = {}
        for path in sorted((self.root / view).glob(f"day=*/{self.store}.parquet")):
            with suppress(ValueError):
                day = date.fromisoformat(path.parent.name.removeprefix("day="))
                if path == self.file(view, day):
                    found[day] = path
        return found

    def new_draft(self) -> Path:
        return self._drafts / f"{uuid4().hex}.part"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Drafts go at the end. Those of an export that was killed go at the start."""
        self._drafts.mkdir(parents=True, exist_ok=True)
        path = self._drafts / "lock"
        with path.open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Its last holder may have removed the file since we opened it.
                is_held = os.path.samestat(os.fstat(lock.fileno()), path.stat())
            except (BlockingIOError, FileNotFoundError):
                is_held = False
            if not is_held:
                raise InputError(
                    f"another export of {self.store} to {self.root} is under way; wait for it to end"
                )
            try:
                self._remove_drafts()
                yield
            finally:
                self._remove_drafts()
                path.unlink()
                _remove_if_empty(self._drafts)

    def publish(self, changes: Changes) -> None:
        """What is likely to fail is tried before the first file changes."""
        for path in changes:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not os.access(path.parent, os.W_OK):
                raise InputError(f"cannot write to {path.parent}: Permission denied; no file was changed")
        for path, draft in changes.items():
            if draft:
                draft.replace(path)
            else:
                path.unlink()
                _remove_if_empty(path.parent)

    def _remove_drafts(self) -> None:
        for draft in self._drafts.glob("*.part"):
            draft.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
