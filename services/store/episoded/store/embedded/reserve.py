"""A file that holds some disk space back, because PostgreSQL can neither start nor delete on a full disk."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 256 * 2**20
_SHARE_OF_DISK = 5


def _size(home: Path) -> int:
    return min(_MOST_BYTES, shutil.disk_usage(home).total // _SHARE_OF_DISK)


def is_short_of_room(home: Path) -> bool:
    """`home` is the server's folder, here and below."""
    return home.is_dir() and shutil.disk_usage(home).free < 2 * _size(home)


def keep_reserve(home: Path) -> None:
    """Gives the file its full size, unless that would leave less room than it holds."""
    if hasattr(os, "posix_fallocate") and not is_short_of_room(home):
        with suppress(OSError), (home / "reserve").open("ab") as file:
            os.posix_fallocate(file.fileno(), 0, _size(home))


def release_reserve(home: Path) -> None:
    """An eighth stays for a second call, so that PostgreSQL can recover if it fills the disk again."""
    path = home / "reserve"
    with suppress(FileNotFoundError):
        last_part = _size(home) // 8
        if path.stat().st_size > last_part:
            os.truncate(path, last_part)
        elif shutil.disk_usage(home).free < last_part:
            path.unlink()
