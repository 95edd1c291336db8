import sys

import pytest

from episoded.daemon.cli import main


@pytest.fixture
def analyze(monkeypatch, capsys, tmp_path):
    """Runs `episoded analyze` in the test's folder, and returns its exit code, stdout and stderr."""

    def run(*words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["episoded", "analyze", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return (ended.value.code or 0, *capsys.readouterr())

    return run
