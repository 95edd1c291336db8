"""The Markdown report and the method's tables. Every value passes through one of the functions of `text`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from episoded.analysis.findings.assemble import Report
from episoded.analysis.findings.text import (
    counted,
    markdown_block,
    markdown_code,
    markdown_text,
    mermaid_label,
)
from episoded.schemas.findings import Finding, FindingDetail, Severity, StepTable

_ROWS_SHOWN = 200
_FILES_SHOWN = 10
# Mermaid refuses, by default, a diagram of over 50,000 characters or 500 edges.
_NODES_SHOWN = 100


def render_markdown(report: Report) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def render_method(report: Report) -> str:
    """The tables of the method's steps, which are too long for the report itself."""
    name = report.analysis.workflow
    steps = (block for table in report.details.steps for block in _step(table, f"{name}-details.json"))
    return "\n\n".join([f"# Method: {markdown_code(name)}", *steps]) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    analysis, details = report.analysis, report.details
    by_id = {finding.id: finding for finding in analysis.findings}
    detail_of = {detail.id: detail for detail in details.findings}
    ranked = [by_id[number] for number in analysis.priority_order]

    yield f"# Workflow Analysis: {markdown_code(analysis.workflow)}"
    yield (
        f"**Date:** {analysis.analyzed_at.isoformat().replace('+00:00', 'Z')}  \n"
        f"**Entry Point:** {markdown_code(analysis.entry_point)}  \n"
        f"**Symptom:** {markdown_text(details.symptom or 'None was given.')}"
    )
    yield from ("---", "## Executive Summary", _summary(report, ranked), "---", "## Findings")
    for finding in ranked:
        yield from _finding(finding, detail_of[finding.id], by_id)
        yield "---"
    if not ranked:
        yield from ("None.", "---")
    yield "## Cascade Graph"
    yield from _graph(ranked)
    yield "## Priority Order"
    yield _table(
        ["Priority", "ID", "Title", "Severity", "Score"],
        ([rank, f.id, f.title, f.severity, f.priority_score] for rank, f in enumerate(ranked, start=1)),
    )
    yield from ("## Files Analyzed", *_folded(analysis.source_files_analyzed))
    yield from _appendices(report)


def _summary(report: Report, ranked: list[Finding]) -> str:
    details = report.details
    rules = counted(len(details.rules_evaluated), "rule")
    if ranked:
        tally = Counter(finding.severity for finding in ranked)
        levels = ", ".join(f"{tally[level]} {level}" for level in Severity if tally[level])
        sentences = [f"{rules} gave {counted(len(ranked), 'finding')}: {levels}."]
        sentences.append(f"Fix first: {_link(ranked[0])}.")
    else:
        sentences = [f"{rules} gave no findings."]
    if roots := [finding for finding in ranked if finding.cascades_to and finding.cascades_from is None]:
        sentences.append(f"Root causes of other findings: {'; '.join(map(_link, roots[:10]))}.")
    if confirmed := sum(detail.confirmed is not None for detail in details.findings):
        sentences.append(f"A real run confirms {counted(confirmed, 'finding')} from code.")
    if details.rules_not_evaluated:
        incomplete = {entry.rule for entry in details.rules_not_evaluated}
        sentences.append(f"{counted(len(incomplete), 'rule')} could not be evaluated, or only in part.")
    if details.skipped_files:
        sentences.append(f"{counted(len(details.skipped_files), 'file')} had to be skipped.")
    return " ".join(sentences)


def _link(finding: Finding) -> str:
    return f"[{markdown_text(finding.title)}](#finding-{finding.id})"


def _finding(finding: Finding, detail: FindingDetail, by_id: dict[int, Finding]) -> Iterator[str]:
    # Renderers differ in the anchors that they make of headings.
    yield f'<a id="finding-{finding.id}"></a>'
    yield f"### {finding.id}. {markdown_text(finding.title)} ({finding.severity} — {finding.category})"
    facts = [f"**Priority Score:** {finding.priority_score}", f"**Rule:** {markdown_code(detail.rule)}"]
    if detail.lowered_from:
        why = "code that the episode does not implicate" if detail.is_reachable else "unreachable code"
        facts.append(f"**Ranked last:** {why}, which would otherwise be {detail.lowered_from}")
    if detail.confirmed:
        facts.append(f"**Confirmed:** {markdown_text(detail.confirmed)}")
    yield "  \n".join(facts)
    yield from ("#### What happened", markdown_text(finding.description))
    yield from ("#### Evidence", markdown_block(finding.evidence))
    yield from ("#### Impact", markdown_text(detail.impact))
    if finding.cascades_to:
        yield "Cascades to: " + "; ".join(_link(by_id[child]) for child in finding.cascades_to)
    if finding.cascades_from is not None:
        yield f"Cascades from: {_link(by_id[finding.cascades_from])}"
    if detail.related:
        yield "Shares code, a key or a destination with: " + "; ".join(
            _link(by_id[n]) for n in detail.related
        )
    yield from ("#### Affected Code", "**Files**", _code_list(finding.affected_files))
    yield from ("**Functions**", _code_list([f"{name}()" for name in finding.affected_functions]))
    yield from ("#### Suggested Fix", markdown_text(finding.suggested_fix))


def _graph(ranked: list[Finding]) -> Iterator[str]:
    linked_first = sorted(ranked, key=lambda f: f.cascades_from is None and not f.cascades_to)
    shown = {finding.id: finding for finding in linked_first[:_NODES_SHOWN]}
    lines = [f'F{f.id}["{mermaid_label(f"{f.id}. {f.title[:80]}")}"]' for f in shown.values()]
    lines += [f"F{f.id} --> F{child}" for f in shown.values() for child in f.cascades_to if child in shown]
    body = "\n".join(f"    {line}" for line in lines or ['none["No findings"]'])
    yield f"```mermaid\nflowchart LR\n{body}\n```"
    if len(shown) < len(ranked):
        yield f"The graph shows {len(shown)} of {len(ranked):,} findings; the JSON has them all."


def _appendices(report: Report) -> Iterator[str]:
    analysis, details = report.analysis, report.details
    if analysis.log_files_analyzed:
        yield from ("## Logs Analyzed", *_folded(analysis.log_files_analyzed))
    if details.skipped_files:
        yield "## Files Skipped"
        yield _table(["File", "Reason"], ([entry.path, entry.reason] for entry in details.skipped_files))
    if details.rules_not_evaluated:
        yield "## Rules Not Evaluated"
        yield _table(["Rule", "Reason"], ([e.rule, e.reason] for e in details.rules_not_evaluated))
    if details.suppressed:
        yield "## Suppressed"
        rows = ([e.rule, f"{e.location.file}:{e.location.line}", e.reason] for e in details.suppressed)
        yield _table(["Rule", "Where", "Reason"], rows)
    if details.steps:
        name = f"{analysis.workflow}-method.md"
        yield from ("## Method", f"The tables of each step are in [{name}]({name}).")


def _folded(files: Sequence[str]) -> list[str]:
    if len(files) <= _FILES_SHOWN:
        return [_code_list(files)]
    return [f"<details><summary>{counted(len(files), 'file')}</summary>", _code_list(files), "</details>"]


def _step(table: StepTable, details_file: str) -> Iterator[str]:
    yield f"## Step {table.step}: {markdown_text(table.title)}"
    if table.note:
        yield markdown_text(table.note)
    yield _table(table.columns, table.rows[:_ROWS_SHOWN]) if table.rows else "None."
    if len(table.rows) > _ROWS_SHOWN:
        yield f"These are {_ROWS_SHOWN} of {len(table.rows):,} rows; {markdown_code(details_file)} has all."


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(markdown_text(str(cell)) for cell in cells) + " |"

    return "\n".join([line(columns), "|" + "---|" * len(columns), *map(line, rows)])


def _code_list(names: Sequence[str]) -> str:
    return "\n".join(f"- {markdown_code(name)}" for name in names) or "None."
