"""Which finding became which issue. Kept beside the analysis, and saved after every change."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from episoded.analysis.github.target import Target
from episoded.schemas.errors import InputError
from episoded.schemas.text import decode_text


class Filed(BaseModel):
    finding: int
    number: int
    url: str
    cascade: str | None = None
    """A hash of the cascade section that was last written to the issue."""


_REPOSITORIES = TypeAdapter(dict[str, dict[str, Filed]])


def map_path(analysis: Path) -> Path:
    return analysis.with_name(f"{analysis.stem}.issues.json")


class IssueMap:
    def __init__(self, path: Path, target: Target) -> None:
        self._path = path
        try:
            self._repositories = _REPOSITORIES.validate_json(decode_text(path.read_bytes()))
        except FileNotFoundError:
            self._repositories = {}
        except (OSError, ValueError) as error:
            remedy = "Delete it: the next run finds the existing issues on GitHub."
            raise InputError(f"{path} cannot be read as a map of findings to issues. {remedy}") from error
        self.filed = self._repositories.setdefault(target.issues_url.lower(), {})

    def save(self) -> None:
        partial = self._path.with_name(f".{self._path.name}.{os.getpid()}")
        try:
            with partial.open("xb") as file:
                file.write(_REPOSITORIES.dump_json(self._repositories, indent=2) + b"\n")
            partial.replace(self._path)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            remedy = "Put the analysis in a folder that you can write to."
            raise InputError(f"Cannot write {self._path}: {error.strerror}. {remedy}") from error


@contextmanager
def only_run(analysis: Path) -> Iterator[None]:
    """Two runs at once would both find an issue missing, and both create it."""
    with analysis.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"Another run is filing {analysis}. Wait for it to end.") from error
        except OSError:
            pass  # NFS locks only files that are open for writing.
        yield
