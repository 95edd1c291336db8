"""Nothing that is listed in `interface.txt` may go away. Additions pass."""

import sys

import pytest

from tests.released import interface
from tests.support.database import create_database, drop_database, run

DECLARED = ["command", "flag", "format", "setting", "variable", "profile", "record", "python"]
SERVED = ["route", "metric", "column"]
RELEASED = interface.SAVED.read_text().splitlines()


@pytest.fixture(scope="module")
def declared():
    return interface.declared(sys.executable)


@pytest.fixture(scope="module")
def served(server_url):
    url = create_database(server_url)
    yield run(interface.served(sys.executable, url))
    drop_database(server_url, url)


def assert_still_there(kind, present):
    released = [line for line in RELEASED if line.startswith(f"{kind} ")]
    gone = [line for line in released if line not in present]
    assert released
    assert not gone, "released, and now gone:\n" + "\n".join(gone)


@pytest.mark.parametrize("kind", DECLARED)
def test_what_the_release_declared_is_still_there(kind, declared):
    assert_still_there(kind, declared)


@pytest.mark.parametrize("kind", SERVED)
def test_what_the_release_served_is_still_there(kind, served):
    assert_still_there(kind, served)


def test_every_line_of_the_list_is_of_a_kind_that_is_checked():
    assert {line.partition(" ")[0] for line in RELEASED} == {*DECLARED, *SERVED}
