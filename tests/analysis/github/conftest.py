import json
import sys
from contextlib import closing

import pytest

from episoded.analysis.github import client
from episoded.daemon.cli import main
from tests.analysis.github.stand_in import REPOSITORY, TOKEN, FakeClock, StandIn


def _finding(number, title, severity, score, cause, effects):
    return {
        "id": number,
        "title": title,
        "category": "silent-failure",
        "severity": severity,
        "affected_files": ["shop/jobs.py"],
        "affected_functions": ["submit"],
        "description": f"{title}, and nothing says so.",
        "evidence": "12:00:01 ERROR lost",
        "suggested_fix": "Check the result.",
        "cascades_from": cause,
        "cascades_to": effects,
        "priority_score": score,
    }


@pytest.fixture
def document():
    """A synthetic analysis, whose order of priority is not that of its ids."""
    return {
        "workflow": "nightly-build",
        "analyzed_at": "2026-04-07T12:00:00Z",
        "entry_point": "build",
        "source_files_analyzed": ["shop/jobs.py"],
        "findings": [
            _finding(1, "The log misleads", "medium", 5, None, []),
            _finding(2, "Files are lost", "high", 8, 3, []),
            _finding(3, "The worker dies", "critical", 12, None, [2]),
        ],
        "priority_order": [3, 2, 1],
        "cascade_graph": {"1": [], "2": [], "3": [2]},
    }


@pytest.fixture
def github(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(client, "Clock", lambda: clock)
    with closing(StandIn(clock)) as stand_in:
        yield stand_in
    assert stand_in.violations == []


@pytest.fixture
def run(github, document, tmp_path, monkeypatch, capsys):
    """`episoded issues` on `document`, against the stand-in."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GITHUB_API_URL", github.url)
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("GH_TOKEN", raising=False)

    def run(*words):
        (tmp_path / "a.json").write_text(json.dumps(document))
        monkeypatch.setattr(sys, "argv", ["episoded", "issues", "a.json", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        github.clock.sleep(1)
        return ended.value.code or 0, *capsys.readouterr()

    return run
