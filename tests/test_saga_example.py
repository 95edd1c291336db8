"""The README of examples/saga runs as written, and its alert is for the order that the shop really lost."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_three_commands_reach_the_alert(kafka, tmp_path):
    readme = (ROOT / "examples/saga/README.md").read_text()
    install, *commands = re.search(r"(?s)```sh\n(.*?)```", readme)[1].splitlines()
    assert (install, len(commands)) == ("make setup", 2)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    variables = os.environ | {"SAGA_KAFKA": kafka.bootstrap, "COLUMNS": "250"}
    ran, listed = (
        subprocess.run(command, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True)
        for command in commands
    )
    assert ran.returncode == 0, ran.stderr
    lost = re.search(r"(\S+) is in Swiss francs", ran.stdout)[1]
    assert re.findall(r"order-\w+-\d+", listed.stdout) == [lost], listed.stdout + listed.stderr
    assert re.search(r"one alert, `(.+?)`", readme)[1] in listed.stdout
    assert "KeyError: 'CHF'" in (tmp_path / "saga-run/shop.log").read_text()
