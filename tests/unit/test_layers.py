"""A part's SQL names only its own tables, and those that a part below it lists as output."""

import ast
import importlib
import re
from pathlib import Path

import pytest
from sqlalchemy import Table

SERVICES = Path(__file__).parents[2] / "services"
# Lowest first, each with the module that declares its tables. The view reads only the public views.
PARTS = {
    "recorder": None,
    "store": "episoded.store.tables",
    "capture": "episoded.capture.tables",
    "episodes": "episoded.episodes.tables",
    "consumption": "episoded.consumption.tables",
    "analysis": "episoded.analysis.episodes.tables",
    "view": None,
    "daemon": "episoded.daemon.tables",
}
_SQL = re.compile(
    r"\b(?:select\b.*\bfrom|insert into|update \S+( \w+)? set|delete from|^\s*from \S+ \w* ?where)\b",
    re.DOTALL | re.MULTILINE,
)
_NAMED = re.compile(
    r"\b(?:from|join|into|update|using|table)\s+\(?(episoded\w*\.)?([a-z_]+)\b(?!\s*\(\w+ ?=>)"
)
_COMMENTS = re.compile(r"--.*|call episoded_log\.describe\((?s:.*?)\}'\);|comment on .*")


def sql_of(part):
    for path in sorted((SERVICES / part).rglob("*.sql")):
        yield path, path.read_text()
    for path in sorted((SERVICES / part).rglob("*.py")):
        yield from ((path, text) for text in sql_in(path.read_text()))


def sql_in(source):
    """String literals that read as SQL. Docstrings and the other bare strings do not count."""
    tree = ast.parse(source)
    skipped = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            skipped.update(node.values)
            text = "".join(each.value if isinstance(each, ast.Constant) else " ? " for each in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
            text = node.value
        else:
            continue
        if _SQL.search(text):
            yield text


def declared_by(part):
    """Its private tables and views, and its public views with their schema."""
    tables = vars(importlib.import_module(PARTS[part])).values() if PARTS[part] else ()
    scripts = "".join(path.read_text() for path in (SERVICES / part).rglob("*.sql"))
    views = re.findall(r"create (?:or replace )?view ([\w.]+)", scripts)
    return {table.name for table in tables if isinstance(table, Table)} | set(views)


def output_of(part):
    listed = getattr(importlib.import_module(PARTS[part]), "OUTPUT", ()) if PARTS[part] else ()
    return {*listed, *(name for name in declared_by(part) if "." in name)}


OWNERS = {name: part for part in PARTS for name in declared_by(part)}


def forbidden_in(part, text):
    below = list(PARTS)[: list(PARTS).index(part)]
    allowed = declared_by(part).union(*map(output_of, below))
    if part == "view":
        allowed = {name for name in OWNERS if "." in name}
    text = _COMMENTS.sub("", text)
    own_names = set(re.findall(r"\b(\w+) as (?:materialized )?\(", text))
    for schema, name in _NAMED.findall(text):
        name = name if schema in ("", "episoded_log.", "episoded_state.") else schema + name
        if name in OWNERS and name not in allowed and name not in own_names:
            yield name


@pytest.mark.parametrize("part", PARTS)
def test_a_part_reads_only_its_own_tables_and_the_output_of_those_below(part):
    found = {
        (str(path.relative_to(SERVICES)), name)
        for path, text in sql_of(part)
        for name in forbidden_in(part, text)
    }
    assert found == set()


@pytest.mark.parametrize("part", PARTS)
def test_a_part_lists_as_output_only_what_it_declares(part):
    assert output_of(part) - declared_by(part) == set()


@pytest.mark.parametrize(
    ("part", "source", "name"),
    [
        ("capture", 'Q = "select execution_id from episodes where live"', "episodes"),
        ("episodes", 'Q = f"select {x} from messages m join obligations o on true"', "obligations"),
        ("episodes", 'Q = "select * from episoded.alerts"', "episoded.alerts"),
        ("consumption", 'Q = "delete from episode_ranges"', "episode_ranges"),
        ("view", 'Q = "select * from messages"', "messages"),
    ],
)
def test_the_check_finds_a_read_upward_or_of_a_private_table(part, source, name):
    assert [found for text in sql_in(source) for found in forbidden_in(part, text)] == [name]
