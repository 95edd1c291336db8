"""`report.md` and `findings.json`, both made from the same list so that they agree."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from episoded.analysis.duplication.model import Repeat, Scan
from episoded.analysis.findings.text import markdown_code, markdown_text


def _buckets(scan: Scan) -> dict[str, int]:
    return dict(sorted(Counter(finding.pattern for finding in scan.findings).items()))


def findings_json(scan: Scan) -> str:
    document = {
        "findings": [finding.model_dump() for finding in scan.findings],
        "summary": {"buckets": _buckets(scan), "findings_total": len(scan.findings)},
    }
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def report_markdown(scan: Scan, scan_id: str, target: str) -> str:
    lines = [
        f"# Workflow duplication: {markdown_text(scan_id)}",
        "",
        f"**Target:** {markdown_text(target)}",
        "",
        f"**Findings:** {len(scan.findings)}",
    ]
    if scan.findings:
        lines += ["", "## Buckets", "", "| Bucket | Findings |", "|---|---|"]
        lines += [
            f"| {_cell(markdown_code(pattern))} | {count} |" for pattern, count in _buckets(scan).items()
        ]
        lines += ["", "## Findings"]
        for number, finding in enumerate(scan.findings, 1):
            lines += _finding(number, finding)
    if scan.context:
        lines += ["", "## Context", "", "These repeats are below the threshold, and are not findings.", ""]
        lines += ["| Value | Kind | Active layers | Surfaces | Files |", "|---|---|---|---|---|"]
        for repeat in scan.context:
            layers, files = _codes(repeat.active_owners), _codes(repeat.files)
            cells = (markdown_code(repeat.value), repeat.kind, layers, _surfaces(repeat), files)
            lines.append(f"| {' | '.join(map(_cell, cells))} |")
    if scan.notices:
        lines += ["", "## Notices", "", *(f"- {markdown_text(notice)}" for notice in scan.notices)]
    return "\n".join(lines) + "\n"


def _finding(number: int, finding: Repeat) -> Iterator[str]:
    yield from ("", f"### {number}. {markdown_code(finding.value)} ({markdown_text(finding.kind)})", "")
    yield f"- **Bucket:** {markdown_code(finding.pattern)}"
    yield f"- **Canonical owner:** {markdown_text(finding.canonical_owner)}"
    yield f"- **Active layers:** {_codes(finding.active_owners)}"
    yield f"- **Hits:** {finding.count} ({_surfaces(finding)})"
    yield f"- **First hit:** {markdown_code(f'{finding.file}:{finding.lineno}')}"
    yield f"- **Recommendation:** {markdown_text(finding.recommendation)}"
    yield "- **Active files:**" if finding.active_files else "- **Active files:** none"
    for file in finding.active_files:
        numbers = ",".join(map(str, finding.active_lines.get(file, ())))
        yield f"  - {markdown_code(f'{file}:{numbers}' if numbers else file)}"
    yield f"- **Deferred files:** {_codes(finding.deferred_files)}"


def _surfaces(repeat: Repeat) -> str:
    return ", ".join(f"{markdown_text(surface)} {count}" for surface, count in repeat.surface_counts.items())


def _codes(texts: Iterable[str]) -> str:
    return ", ".join(map(markdown_code, texts)) or "none"


def _cell(text: str) -> str:
    return text.replace("|", "\\|")
