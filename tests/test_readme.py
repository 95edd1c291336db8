"""The README's quick start runs as written, and the manual's links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

from episoded.consumption.rules.alerts import AlertKind

ROOT = Path(__file__).parents[1]


def test_the_quick_start_runs(database_url, tmp_path):
    script = re.search(r"(?s)## Quick start.*?```sh\n(.*?)```", (ROOT / "README.md").read_text())[1]
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    variables = {"EPISODED_DATABASE_URL": database_url, "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"unconsumed +7\n", done.stdout)
    assert (tmp_path / "run.html").stat().st_size


def test_every_relative_link_leads_to_a_file():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
    assert {page.name for page in pages[1:]} <= {Path(link).name for page, link in links if page == pages[0]}


def test_every_kind_of_alert_has_a_row_in_the_manual():
    rows = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/alerts.md").read_text())
    assert set(AlertKind) <= set(rows)


def test_the_code_tour_names_only_files_that_exist():
    paths = re.findall(r"`([a-z]+)/([\w/.]+)`", (ROOT / "docs/code-tour.md").read_text())
    folders = {part.name: part / "episoded" / part.name for part in (ROOT / "services").iterdir()}
    named = [folders[part] / rest for part, rest in paths if part in folders]
    assert len(named) > 25
    assert [path for path in named if not path.exists()] == []
