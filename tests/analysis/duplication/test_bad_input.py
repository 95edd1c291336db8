import os

import pytest

from episoded.analysis.duplication import ScanOptions, scan_and_report
from episoded.analysis.duplication.reading.text import MAX_BYTES
from episoded.schemas.errors import InputError

PAIR = {"views.py": '\nx = "Ship"', "a.html": "\nShip"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_files_give_the_same_result_however_they_were_saved(project, encoding, ending):
    project.write(PAIR | {"api.py": 'x = "Ship Abroad"', "b.js": 'x = "Ship Abroad"'})
    clean = project.scan()
    for path in filter(os.path.isfile, project.root.rglob("*")):
        path.write_bytes(path.read_text().replace("\n", ending).encode(encoding))
    assert len(clean.findings) == 2
    assert project.scan() == clean


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        pytest.param(b'x = "Ship"\ndef (', "does not parse (line 2", id="syntax"),
        pytest.param(b"x = " + b"1+" * 50_000 + b"1", "does not parse", id="depth"),
        pytest.param(b'# coding: ascii\nx = "Ship \xe9"', "has an encoding", id="encoding"),
        pytest.param(b'x = "Ship"\0', "is binary", id="binary"),
        pytest.param(b"#" * (MAX_BYTES + 1), "is larger than 2 MiB", id="size"),
    ],
)
def test_an_unreadable_file_is_named_and_the_rest_is_scanned(project, content, reason):
    scan = project.scan(PAIR | {"bad.py": content})
    assert scan.findings[0].files == ["a.html", "views.py"]
    assert [notice.startswith(f"bad.py: skipped: {reason}") for notice in scan.notices] == [True]


def test_python_is_read_in_the_encoding_that_it_declares(project):
    assert list(project.everything({"a.py": b'# coding: latin-1\nx = "Ship \xe9"'})) == ["Ship"]


def test_a_label_is_found_in_a_windows_1252_file(project):
    project.declare("## Labels\n- Café Order\n")
    assert list(project.everything({"a.html": "<b>Café Order</b>".encode("cp1252")})) == ["Café Order"]


def test_a_pipe_is_skipped_rather_than_waited_for(project):
    os.mkfifo(project.root / "pipe.py")
    assert project.scan().notices == ["pipe.py: skipped: is not a regular file"]


def test_links_and_globs_do_not_lead_out_of_the_root(project, tmp_path):
    project.write({"../other/views.py": 'x = "Ship"', "a.html": "Ship"})
    (project.root / "folder").symlink_to(tmp_path / "other")
    (project.root / "file.py").symlink_to(tmp_path / "other/views.py")
    (project.root / "loop").symlink_to("loop")
    project.declare(f"## Text globs\n- ../other/*.py\n- {tmp_path}/other/*.py\n")
    scan = project.scan(min_active_owners=0)
    assert scan.findings[0].files == ["a.html"]
    assert sum("out of the project root" in notice for notice in scan.notices) == 4


def test_reports_are_not_written_through_a_link(project, tmp_path):
    (tmp_path / "other").mkdir()
    (project.root / "reports").symlink_to(tmp_path / "other")
    with pytest.raises(InputError, match="leads out of the project root"):
        scan_and_report(ScanOptions([project.root]))
    assert list((tmp_path / "other").iterdir()) == []


def test_a_row_that_cannot_be_read_is_reported_with_its_line(project):
    project.descriptor.write_text(
        "## WORKFLOW STEPS\n* `ship | Ship | s | /s/` — fine\n- `a | b`\n## Targets\n- x | y\n"
        "## Route shape\n- `prefix | x`\n## Text-file glob\n- x\n## Text file globs:\n1. `*.py`\n- *.html\n"
    )
    scan = project.scan(PAIR)
    assert [notice.split(":")[1] for notice in scan.notices] == ["3", "7", "8"]
    assert [found.value for found in scan.findings] == ["Ship"]


def test_a_glob_that_matches_nothing_is_pointed_out(project):
    project.declare("## UI template globs\n- tempaltes/*.html\n")
    assert project.scan().notices == ["The glob tempaltes/*.html matches no file."]


def test_installed_packages_are_not_the_project(project):
    files = {"node_modules/a.js": '"Ship"', "env/pyvenv.cfg": "", "env/bin/a.py": 'x = "Ship"'}
    assert project.everything(files) == {}


@pytest.mark.timeout(60)
@pytest.mark.parametrize("name", ["a.js", "a.html", "a.md", "a.yaml"])
def test_unclosed_syntax_does_not_hide_what_came_before(project, name):
    for opening in ("{{", "{%", "<a ", "/*", "=/[", "`${", "\\'", "<!--", "<script>", "/{", "> "):
        assert "Ship" in project.everything({name: '"Ship"\n' + opening * 3000})
