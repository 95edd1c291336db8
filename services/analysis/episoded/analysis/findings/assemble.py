"""Steps 7 and 8: drafts become findings with parents, scores and ids."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from episoded.analysis.findings.cascade import count_descendants, find_related, link_causes
from episoded.analysis.findings.rules import Evaluation, Match
from episoded.analysis.findings.taxonomy import SEVERITY_WEIGHT, priority_score
from episoded.analysis.findings.text import one_line, visible
from episoded.schemas.findings import (
    Analysis,
    AnalysisDetails,
    ExternalContext,
    Finding,
    FindingDetail,
    FixSize,
    Severity,
    SkippedFile,
    StepTable,
)

_LONGEST_NAME = 100
_LONGEST_TITLE = 200
_FURTHER_CAUSES_NAMED = 5
_ENTITIES_KEPT = 100
_RELATED_KEPT = 10
_LOWEST_SCORE = priority_score(Severity.LOW, 0, FixSize.LARGE)
_UNREACHABLE = " No entry point reaches this code."


@dataclass(frozen=True)
class Subject:
    """What was analysed, and what the steps before the rules worked out."""

    workflow: str
    entry_point: str
    analyzed_at: datetime
    symptom: str | None = None
    source_files: Sequence[str] = ()
    log_files: Sequence[str] = ()
    skipped_files: Sequence[SkippedFile] = ()
    steps: Sequence[StepTable] = ()
    external_context: ExternalContext | None = None


@dataclass(frozen=True)
class Report:
    """Both lists of findings are in priority order, and ids follow that order."""

    analysis: Analysis
    details: AnalysisDetails


class Ranked(NamedTuple):
    finding: Finding
    match: Match
    descendants: int


def kebab_case(name: str) -> str:
    """The name as a workflow id, which is also safe as a file name."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "-", plain).lower())
    return "-".join(words)[:_LONGEST_NAME].rstrip("-") or "workflow"


def assemble(subject: Subject, evaluation: Evaluation) -> Report:
    """The same matches give the same report, in whatever order the rules found them."""
    ranked = rank(evaluation)
    findings = [entry.finding for entry in ranked]
    related = find_related([entry.match for entry in ranked])
    analysis = Analysis(
        workflow=kebab_case(subject.workflow),
        analyzed_at=subject.analyzed_at.astimezone(UTC),
        entry_point=one_line(subject.entry_point),
        source_files_analyzed=_distinct(sorted(subject.source_files)),
        log_files_analyzed=_distinct(sorted(subject.log_files)),
        findings=findings,
        priority_order=[finding.id for finding in findings],
        cascade_graph={str(finding.id): finding.cascades_to for finding in findings},
        external_context=subject.external_context,
    )
    return Report(
        analysis,
        AnalysisDetails(
            symptom=subject.symptom,
            findings=[_detail(entry, related[place]) for place, entry in enumerate(ranked)],
            steps=sorted(subject.steps, key=lambda table: table.step),
            rules_evaluated=sorted(evaluation.evaluated),
            rules_not_evaluated=sorted(evaluation.not_evaluated, key=lambda entry: entry.rule),
            skipped_files=sorted(subject.skipped_files, key=lambda entry: entry.path),
            suppressed=sorted(
                evaluation.suppressed, key=lambda s: (s.location.file, s.location.line, s.rule)
            ),
        ),
    )


def _canonical_order(match: Match) -> tuple[object, ...]:
    draft = match.draft
    return (
        draft.at or datetime.max.replace(tzinfo=UTC),
        match.rule.id,
        [(place.file, place.line) for place in draft.locations],
        draft.title,
        draft.description,
        draft.evidence,
        sorted(draft.entities),
    )


def rank(evaluation: Evaluation) -> list[Ranked]:
    matches = sorted(set(evaluation.matches), key=_canonical_order)
    last = _ranked_last(matches)
    forest = link_causes(matches, left_out=last)
    below = {node: count or 0 for node, count in count_descendants(forest.parents).items()}
    own = {n: _severity(matches[n], forest.parents[n] is None and below[n] > 0) for n in below}
    severity = own | dict.fromkeys(last, Severity.LOW)
    score = {n: priority_score(severity[n], below[n], matches[n].rule.fix_size) for n in below}
    score |= {n: _LOWEST_SCORE for n in last if matches[n].draft.is_only_in_source}
    order = sorted(
        below,
        key=lambda node: (
            -score[node],
            -below[node],
            node in last,
            not matches[node].draft.is_reachable,
            -SEVERITY_WEIGHT[own[node]] if node in last else 0,
            node,
        ),
    )
    ids = {node: number for number, node in enumerate(order, start=1)}
    children = defaultdict(list)
    for node in order:
        children[forest.parents[node]].append(ids[node])

    ranked = []
    for node in order:
        rule, draft, parent = matches[node].rule, matches[node].draft, forest.parents[node]
        further = [f"{ids[cause]} ({_title(matches[cause])})" for cause in forest.further_causes[node]]
        finding = Finding(
            id=ids[node],
            title=_title(matches[node]),
            category=rule.category,
            severity=severity[node],
            affected_files=_distinct(place.file for place in draft.locations),
            affected_functions=_distinct(place.function for place in draft.locations),
            description=visible(
                draft.description
                + _name_further_causes(further)
                + ("" if draft.is_reachable else _UNREACHABLE)
            ),
            evidence=_evidence(matches[node]),
            suggested_fix=visible(draft.suggested_fix or rule.suggested_fix),
            cascades_from=None if parent is None else ids[parent],
            cascades_to=children[node],
            priority_score=score[node],
        )
        ranked.append(Ranked(finding, matches[node], below[node]))
    return ranked


def _ranked_last(matches: Sequence[Match]) -> set[int]:
    """The findings in unreachable code, and those that an episode does not confirm, if there are others.

    The format orders findings by score, so these can only come last as `low` and outside any cascade.
    """
    last = {node for node, match in enumerate(matches) if _is_unproven(match)}
    return last if len(last) < len(matches) else set()


def _is_unproven(match: Match) -> bool:
    return match.draft.is_only_in_source or not match.draft.is_reachable


def _detail(entry: Ranked, related_places: set[int]) -> FindingDetail:
    in_cascade = {entry.finding.cascades_from, *entry.finding.cascades_to}
    related = sorted(place + 1 for place in related_places if place + 1 not in in_cascade)
    rule, draft = entry.match.rule, entry.match.draft
    own = _severity(entry.match, is_root_cause=False)
    return FindingDetail(
        id=entry.finding.id,
        rule=rule.id,
        fix_size=rule.fix_size,
        descendants=entry.descendants,
        impact=rule.impact,
        confirmed=draft.confirmed,
        locations=list(draft.locations),
        log_positions=list(draft.log_positions),
        entities=sorted(draft.entities)[:_ENTITIES_KEPT],
        related=related[:_RELATED_KEPT],
        is_reachable=draft.is_reachable,
        lowered_from=own
        if _is_unproven(entry.match) and entry.finding.severity is Severity.LOW and own is not Severity.LOW
        else None,
    )


def _severity(match: Match, is_root_cause: bool) -> Severity:
    own = match.draft.severity or match.rule.severity
    if is_root_cause and match.rule.severity_as_root:
        return max(own, match.rule.severity_as_root, key=SEVERITY_WEIGHT.__getitem__)
    return own


def _title(match: Match) -> str:
    title = one_line(match.draft.title)
    return title if len(title) <= _LONGEST_TITLE else title[: _LONGEST_TITLE - 1] + "…"


def _evidence(match: Match) -> str:
    draft = match.draft
    lines = [*draft.evidence, *(f"{log.file}:{log.line}: {log.text}" for log in draft.log_positions)]
    if draft.confirmed:
        lines.append(f"Confirmed: {draft.confirmed}")
    return visible("\n".join(lines))


def _name_further_causes(causes: list[str]) -> str:
    if not causes:
        return ""
    left_out = len(causes) - _FURTHER_CAUSES_NAMED
    named = ", ".join(f"finding {cause}" for cause in causes[:_FURTHER_CAUSES_NAMED])
    return f" Further causes: {named}{f' and {left_out} more' if left_out > 0 else ''}."


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(visible(name) for name in names if name))
