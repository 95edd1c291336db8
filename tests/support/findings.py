"""The published schema of an analysis, and small reports to try things on."""

import json
from datetime import UTC, datetime
from pathlib import Path

from jsonschema import Draft201909Validator

from episoded.analysis.findings import Draft, Evaluation, Match, Rule, Subject, assemble, list_faults
from episoded.schemas.findings import Category, FixSize, Severity

NOW = datetime(2026, 4, 7, 12, tzinfo=UTC)
_SCHEMA = Path(__file__).parents[1] / "analysis" / "findings" / "workflow-analysis.schema.json"
PUBLISHED_SCHEMA = Draft201909Validator(json.loads(_SCHEMA.read_text()))


def assert_valid(document):
    PUBLISHED_SCHEMA.validate(document)
    assert list_faults(document) == []


def match(rule_id, severity="medium", fix="small", caused_by=(), as_root=None, about=("x",), **draft):
    rule = Rule(
        rule_id,
        Category.RACE_CONDITION,
        Severity(severity),
        FixSize(fix),
        "Bad.",
        "Fix it.",
        caused_by,
        as_root,
    )
    fields = {"title": rule_id, "description": "It happened.", "evidence": ("seen",)} | draft
    return Match(rule, Draft(entities=frozenset(about), **fields))


def report_of(*matches, **subject):
    fields = {"workflow": "Nightly Build", "entry_point": "build", "analyzed_at": NOW} | subject
    return assemble(Subject(**fields), Evaluation(matches, tuple({m.rule.id for m in matches})))
