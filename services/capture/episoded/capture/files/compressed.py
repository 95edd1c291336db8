"""Reads a file that may be gzipped."""

import gzip
import io
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, cast

from episoded.capture.parsing.payloads import GZIP_START
from episoded.schemas.errors import InputError

CHUNK = 2**18


class _RewoundStream(io.RawIOBase):
    """Puts back the first bytes that were read from a stream, because a pipe cannot seek."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = start, rest

    def read(self, size: int = -1) -> bytes:
        start, self._start = self._start, b""
        return start or self._rest.read(size)


def unzipped(stream: BinaryIO) -> Iterator[bytes]:
    """Its contents, in chunks."""
    start = stream.read(len(GZIP_START))
    if start != GZIP_START:
        yield start + stream.read(CHUNK)
        yield from iter(lambda: stream.read(CHUNK), b"")
        return
    contents = gzip.GzipFile(fileobj=_RewoundStream(start, stream), mode="rb")
    try:
        yield from iter(lambda: contents.read1(CHUNK), b"")
    except EOFError:
        # This text makes the last line invalid, so that the cut is reported even if it fell between two lines.
        yield b"<the gzip stream is cut off here>"
    except (zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"the gzip stream is damaged ({error}); fetch the file again") from error


def refuse_if_damaged(file: BinaryIO) -> None:
    """Reads a gzipped file through and rewinds it, because only the checksum at its end shows a wrong bit."""
    start = file.tell()
    if file.read(len(GZIP_START)) == GZIP_START:
        file.seek(start)
        for _ in unzipped(file):
            pass
    file.seek(start)


@contextmanager
def checked_pipe(pipe: BinaryIO) -> Iterator[BinaryIO]:
    """The same check for what can be read only once. If it is gzipped, it is copied to a temporary file."""
    if pipe.seekable():  # standard input may be a file
        refuse_if_damaged(pipe)
        yield pipe
        return
    start = pipe.read(len(GZIP_START))
    whole = cast(BinaryIO, _RewoundStream(start, pipe))
    if start != GZIP_START:
        yield whole
        return
    with ExitStack() as stack:
        try:
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(whole, copy)
            copy.seek(0)
        except OSError as error:
            raise InputError(
                f"a temporary copy failed: {error.strerror}; name the file, or set TMPDIR"
            ) from error
        refuse_if_damaged(copy)
        yield copy
