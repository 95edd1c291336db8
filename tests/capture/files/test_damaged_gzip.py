"""Nothing can be taken out of the log, so no line of a damaged gzip stream may get into it."""

import gzip
import json
import subprocess
from contextlib import contextmanager

import pytest

from episoded.store.log import BATCH_EVENTS
from tests.support.daemon import episoded

COUNT = BATCH_EVENTS + 2_000
BODY = {"msg_type": "note", "execution_id": "healthy", "created_at": "2026-03-02T09:00:00Z"}
LINES = "".join(json.dumps(BODY | {"n": n}) + "\n" for n in range(COUNT)).encode()
# With no compression, the damaged line is still valid JSON, and only the checksum can tell.
WHOLE = gzip.compress(LINES, compresslevel=0)
DAMAGED = WHOLE.replace(b"healthy", b"garbled", 1)


@contextmanager
def given_as(way, path):
    """The command's argument and its standard input."""
    if way == "pipe":
        with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
            yield "-", cat.stdout
    else:
        with path.open("rb") as file:
            yield "-" if way == "redirection" else path, file


def import_(url, way, path, content):
    path.write_bytes(content)
    with given_as(way, path) as (argument, stdin):
        return episoded("import", argument, url=url, stdin=stdin, check=False)


@pytest.mark.parametrize("way", ["name", "pipe", "redirection"])
async def test_a_damaged_stream_leaves_nothing_behind(story, database_url, tmp_path, way):
    refused = import_(database_url, way, tmp_path / "bus.gz", DAMAGED)
    assert (refused.returncode, "the gzip stream is damaged" in refused.stderr) == (2, True)
    assert await story.column("select count(*) from events where kind = 'message'") == [0]

    assert import_(database_url, way, tmp_path / "bus.gz", WHOLE).returncode == 0
    assert await story.rows("select episode_id, message_count from episodes") == [("healthy", COUNT)]


@pytest.mark.parametrize("content", [LINES, WHOLE[:-4]], ids=["plain", "cut off in its trailer"])
async def test_a_pipe_with_no_checksum_is_read_whole(story, database_url, tmp_path, content):
    assert import_(database_url, "pipe", tmp_path / "bus", content).returncode == 0
    assert await story.rows("select episode_id, message_count from episodes") == [("healthy", COUNT)]
