"""The embedded database on a small file system that is really full."""

import subprocess
from contextlib import suppress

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
