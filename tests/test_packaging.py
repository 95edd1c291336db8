"""The program as users get it: installed outside the checkout, with none of the development tools."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.marks import first
from tests.support.tools import missing

CHECKOUT = Path(__file__).resolve().parent.parent
(RECORDING,) = CHECKOUT.glob("tests/recordings/a-*/bus.jsonl.gz")


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*arguments, cwd):
    return run(find_uv_bin(), *arguments, cwd=cwd)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, cwd=CHECKOUT)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture
def git_url():
    """It installs the last commit, so a file that was never added shows up here."""
    if not shutil.which("git") or not (CHECKOUT / ".git").exists():
        missing("installing from a git URL needs git and a clone")
    return f"episoded @ git+{CHECKOUT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=CHECKOUT).strip()}"


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(wheel):
    build = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    on_disk = {
        path.relative_to(CHECKOUT / parent).as_posix()
        for parent in build["dev-mode-dirs"]
        for path in (CHECKOUT / parent / "episoded").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == on_disk
    assert {".sql", ".toml", ".typed"} <= {Path(name).suffix for name in packed}
    assert "episoded/__init__.py" not in packed


@pytest.mark.parametrize("source", first(1, ["wheel", "git_url"]))
def test_an_installed_copy_imports_a_recording_and_answers_a_query(source, request, tmp_path):
    # The locked versions are in uv's cache already. As constraints they add no package.
    locked = tmp_path / "locked.txt"
    locked.write_text(uv("export", "--frozen", "--no-hashes", "--no-emit-project", cwd=CHECKOUT))
    uv("venv", "--python", sys.executable, "venv", cwd=tmp_path)
    package = request.getfixturevalue(source)
    uv("pip", "install", "--python", "venv/bin/python", "--constraints", locked, package, cwd=tmp_path)

    episoded = tmp_path / "venv/bin/episoded"
    place = {"cwd": tmp_path, "env": {"EPISODED_DATA_DIR": os.fspath(tmp_path / "data")}}
    run(episoded, "import", RECORDING, **place)
    printed = run(episoded, "sql", "--format", "json", "select count(*) as n from messages", **place)
    assert json.loads(printed) == [{"n": 48}]


@pytest.mark.parametrize("source", ["folder", "git_url"])
def test_the_recorder_installs_alone_and_records(source, request, tmp_path):
    package = CHECKOUT / "services/recorder"
    if source == "git_url":
        url = request.getfixturevalue(source).partition(" @ ")[2]
        package = f"episoded-recorder @ {url}#subdirectory=services/recorder"
    uv("venv", "--python", sys.executable, "venv", cwd=tmp_path)
    uv("pip", "install", "--python", "venv/bin/python", package, cwd=tmp_path)
    installed = json.loads(uv("pip", "list", "--python", "venv/bin/python", "--format", "json", cwd=tmp_path))
    assert installed == [{"name": "episoded-recorder", "version": version("episoded")}]

    program = """
from episoded.recorder import Recorder
with Recorder("a", namespace=None, transport=lambda batch: print(*map(bytes.decode, batch), sep="\\n")) as recorder:
    recorder.sent("orders", "an order")
"""
    lines = run("venv/bin/python", "-c", program, cwd=tmp_path).splitlines()
    assert [json.loads(line)["msg_type"] for line in lines] == [
        "agent_started",
        "message_sent",
        "agent_exited",
    ]
