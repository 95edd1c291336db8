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


class Answer(Enum):
    NONE = auto()
    NOT_YET = auto()  # starting, recovering or stopping
    READY = auto()


def socket_folder(cluster: Path) -> Path:
    """The cluster's folder or, where its path will not do as a host, a link to it that is made here."""
    path = os.fsencode(cluster / SOCKET)
    # Clients take a comma for a list of hosts.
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
        os.utime(link, follow_symlinks=False)  # cleaners of /tmp go by age
    return link


def url(folder: Path) -> str:
    return f"postgresql://{ROLE}@/{DATABASE}?host={quote(str(folder))}&port={PORT}"


def listening(folder: Path) -> bool:
    """Never waits, even for a frozen server."""
    with socket.socket(socket.AF_UNIX) as client:
        client.setblocking(False)
        try:
            client.connect(str(folder / SOCKET))
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except BlockingIOError:
            pass  # its queue is full, so it is there
    return True


def ping(folder: Path) -> Answer:
    """Begins a session, as pg_isready does, without the cost of a process."""
    startup = struct.pack("!HH", 3, 0) + f"user\0{ROLE}\0database\0{DATABASE}\0\0".encode()
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(2)
        try:
            client.connect(str(folder / SOCKET))
            client.sendall(struct.pack("!I", len(startup) + 4) + startup)
            reply = client.recv(4096)
        except OSError:
            return Answer.NONE
    if not reply:
        return Answer.NONE
    return Answer.NOT_YET if b"C57P03\0" in reply else Answer.READY  # cannot_connect_now
