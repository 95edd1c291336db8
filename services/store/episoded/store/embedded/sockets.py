"""The embedded server's socket: a path by which clients can reach it, and what it answers."""

import hashlib
import os
import socket
import stat
import struct
from enum import Enum, auto
from pathlib import Path
from urllib.parse import quote

from episoded.schemas.errors import InputError

ROLE = "episoded"
DATABASE = "postgres"
PORT = 5432  # only a part of the socket's name
SOCKET = f".s.PGSQL.{PORT}"
_LONGEST_SOCKET_PATH = 100


class PingResult(Enum):
    NONE = auto()
    NOT_YET = auto()  # starting, recovering or stopping
    READY = auto()


def socket_folder(cluster: Path) -> Path:
    """The cluster's folder or, if that path cannot be used as a host name, a short link to it, created here."""
    path = os.fsencode(cluster / SOCKET)
    # Clients read a comma as a separator between hosts.
    if len(path) <= _LONGEST_SOCKET_PATH and path.isascii() and b"," not in path:
        return cluster
    # Not TMPDIR, which may be long itself.
    links = Path(f"/tmp/episoded-{os.geteuid()}")
    links.mkdir(mode=0o700, exist_ok=True)
    found = links.lstat()
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise InputError(f"{links} is not private to this user; remove it, or shorten EPISODED_DATA_DIR")
    link = links / hashlib.sha256(path).hexdigest()[:24]
    try:
        link.symlink_to(cluster)
    except FileExistsError:
        os.utime(link, follow_symlinks=False)  # so that a cleaner of /tmp does not remove it as old
    return link


def url(folder: Path) -> str:
    return f"postgresql://{ROLE}@/{DATABASE}?host={quote(str(folder))}&port={PORT}"


def listening(folder: Path) -> bool:
    """Whether a server has the socket open. It never waits, even for a frozen server."""
    with socket.socket(socket.AF_UNIX) as client:
        client.setblocking(False)
        try:
            client.connect(str(folder / SOCKET))
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except BlockingIOError:
            pass  # the connection queue is full, so a server is listening
    return True


def ping(folder: Path) -> PingResult:
    """Begins a session, as pg_isready does, without the cost of a process."""
    startup = struct.pack("!HH", 3, 0) + f"user\0{ROLE}\0database\0{DATABASE}\0\0".encode()
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(2)
        try:
            client.connect(str(folder / SOCKET))
            client.sendall(struct.pack("!I", len(startup) + 4) + startup)
            reply = client.recv(4096)
        except OSError:
            return PingResult.NONE
    if not reply:
        return PingResult.NONE
    return PingResult.NOT_YET if b"C57P03\0" in reply else PingResult.READY  # cannot_connect_now
