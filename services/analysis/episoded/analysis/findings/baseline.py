"""Compares a report with an earlier one, so that CI fails only on what is new."""

import re
from collections.abc import Collection
from pathlib import Path

from episoded.analysis.findings.assemble import Report
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.findings.output.files import InvalidAnalysisError, load_analysis
from episoded.analysis.findings.taxonomy import is_at_least
from episoded.schemas.errors import InputError
from episoded.schemas.findings import Analysis, Finding, Severity

# As in "3 HTTP requests with no timeout", which stays the same finding when one of them is fixed.
_LEADING_COUNT = re.compile(r"^[\d,]+ (.+?)s? (?=with )")
_CODE_OF_QUOTE = re.compile(r"^.+?\.py:\d+: (.*)$", re.MULTILINE)
_QUOTED_CODE = re.compile(r"^.+?\.py:\d+: |^and (\d+) more places$", re.MULTILINE)


def load_baseline(path: Path) -> Analysis:
    try:
        return load_analysis(path)
    except InvalidAnalysisError as error:
        raise InputError(
            f"The baseline {path} is not an analysis: {error.faults[0]}. "
            "Give the <workflow>-analysis.json that --output wrote."
        ) from error


def identity(finding: Finding) -> tuple[str, ...]:
    """What stays the same when lines move, and when ids, scores and severities change."""
    return (finding.category, _LEADING_COUNT.sub(r"\1 ", finding.title), *finding.affected_files[:1])


def known_findings(analysis: Analysis, baseline: Analysis) -> set[int]:
    """The ids of the findings that the baseline has too. One that has spread to more places is new."""
    earlier = grouped(baseline.findings, identity)
    known = set()
    for finding in analysis.findings:
        candidates = earlier[identity(finding)]
        if same := next((old for old in candidates if _is_within(finding, old)), None):
            candidates.remove(same)
            known.add(finding.id)
    return known


def failing_findings(report: Report, floor: Severity, known: Collection[int] = ()) -> list[Finding]:
    """The new findings at or above the floor.

    Being ranked last does not excuse a finding, because that depends on which other findings there are.
    """
    pairs = zip(report.analysis.findings, report.details.findings, strict=True)
    return [
        f
        for f, detail in pairs
        if f.id not in known and is_at_least(detail.lowered_from or f.severity, floor)
    ]


def _is_within(finding: Finding, old: Finding) -> bool:
    return (
        _count_places(finding) <= _count_places(old)
        and set(finding.affected_files) <= set(old.affected_files)
        and not _is_elsewhere(finding, old)
    )


def _is_elsewhere(finding: Finding, old: Finding) -> bool:
    """Other code in another function is a new fault. Either alone is only an edit or a renaming."""
    code, old_code = (set(_CODE_OF_QUOTE.findall(one.evidence)) for one in (finding, old))
    return bool(code - old_code) and bool(set(finding.affected_functions) - set(old.affected_functions))


def _count_places(finding: Finding) -> int:
    return sum(int(more or 1) for more in _QUOTED_CODE.findall(finding.evidence))
