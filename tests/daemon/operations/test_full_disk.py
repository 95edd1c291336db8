"""The embedded database on a small file system that is really full."""

import itertools
import json
import random
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.daemon import episoded
from tests.support.recordings import recording

COUNT = ["sql", "select count(*) from messages", "--format", "csv"]


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", folder]).returncode:
        pytest.skip("this user may not mount a small file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow
def test_archive_is_the_way_out_of_a_full_disk(disk, tmp_path):
    variables = {"EPISODED_DATA_DIR": str(disk / "data")}
    episoded("import", recording("a"), recording("b"), env=variables)
    before = episoded(*COUNT, env=variables).stdout
    with suppress(OSError), (disk / "other").open("wb", buffering=0) as other:
        while True:
            other.write(bytes(2**16))
    refused = episoded(*COUNT, env=variables, check=False)
    assert (refused.returncode, "episoded archive" in refused.stderr) == (2, True), refused.stderr

    episoded("archive", "--before", "2100-01-01", "-o", tmp_path / "archive", env=variables)
    assert episoded(*COUNT, env=variables).stdout.split() == ["count", "0"]
    episoded("import", *(tmp_path / "archive").iterdir(), env=variables)
    assert episoded(*COUNT, env=variables).stdout == before


def write_episodes(file, days):
    """One of 1.5 MB for each day of 2025. Random bodies, because PostgreSQL would compress others."""
    chance = random.Random(days[0])
    with file.open("w") as lines:
        for day, second in itertools.product(days, range(30)):
            at = (datetime(2025, 1, 1, tzinfo=UTC) + timedelta(day, second)).isoformat()
            body = {
                "msg_type": "x",
                "execution_id": f"e{day}",
                "timestamp": at,
                "pad": chance.randbytes(25_000).hex(),
            }
            print(
                json.dumps({"received_at": at, "destination": "t", "headers": {}, "body": json.dumps(body)}),
                file=lines,
            )
    return file


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_disk_that_the_log_itself_has_filled_takes_new_events_after_an_archive(disk, tmp_path):
    variables = {"EPISODED_DATA_DIR": str(disk / "data")}
    episoded("import", write_episodes(tmp_path / "old.jsonl", range(40)), env=variables)
    refused = episoded(
        "import", write_episodes(tmp_path / "a.jsonl", range(40, 120)), env=variables, check=False
    )
    assert refused.returncode == 2

    episoded("archive", "--before", "2025-02-01", "-o", tmp_path / "archive", env=variables)
    assert len(list((tmp_path / "archive").iterdir())) == 31
    before = int(episoded(*COUNT, env=variables).stdout.split()[1])
    episoded("import", write_episodes(tmp_path / "b.jsonl", range(200, 225)), env=variables)
    assert int(episoded(*COUNT, env=variables).stdout.split()[1]) == before + 25 * 30
