"""The title, labels and body of each finding's issue."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from episoded.analysis.findings.taxonomy import is_at_least
from episoded.analysis.findings.text import counted, markdown_block, markdown_code, markdown_text, one_line
from episoded.analysis.github.redaction import hide_secrets
from episoded.schemas.findings import Analysis, Finding, Severity

_LONGEST_TITLE = 256
# GitHub takes 65,536 characters; the rest is room for the cascade.
_LONGEST_TEXT = 50_000
_MOST_LINKS = 500
_MOST_TITLED_LINKS = 10
_KEY = re.compile(r"<!-- episoded finding ([0-9a-f]{16}) -->")
_CASCADE_START, _CASCADE_END = "<!-- episoded cascade -->", "<!-- episoded cascade end -->"


@dataclass(frozen=True)
class IssueDraft:
    finding_id: int
    key: str
    """The same for the same finding in a later analysis, whatever its id there."""
    title: str
    labels: list[str]
    body: str
    cascade: str
    """The part of the body that names causes and effects."""


def draft_issues(
    analysis: Analysis,
    numbers: Mapping[int, int] | None = None,
    secrets: Sequence[str] = (),
    floor: Severity = Severity.LOW,
) -> list[IssueDraft]:
    """The findings at or above `floor`, in priority order.

    `numbers` maps findings to their issues; `secrets` adds to what is always hidden.
    """
    findings = {finding.id: _without_secrets(finding, secrets) for finding in analysis.findings}
    keys = _keys(analysis)
    entry_point = hide_secrets(analysis.entry_point, secrets)
    drafts = []
    for rank, finding in enumerate((findings[number] for number in analysis.priority_order), 1):
        if not is_at_least(finding.severity, floor):
            continue
        facts = [
            f"**Workflow:** {markdown_code(_clipped(analysis.workflow, 200))}",
            f"**Entry point:** {markdown_code(_clipped(entry_point, 500))}",
            f"**Analyzed:** {analysis.analyzed_at.isoformat()}",
            f"**Category:** {finding.category}",
            f"**Severity:** {finding.severity}",
            f"**Priority score:** {finding.priority_score} (rank {rank} of {len(findings)})",
        ]
        cascade = _cascade(finding, findings, numbers or {})
        parts = ["\n".join(f"- {fact}" for fact in facts), _description(finding), cascade]
        body = "\n\n".join([*parts, f"<!-- episoded finding {keys[finding.id]} -->"]) + "\n"
        title = one_line(finding.title) or f"Finding {finding.id}"
        title = title if len(title) <= _LONGEST_TITLE else title[: _LONGEST_TITLE - 1] + "…"
        labels = [finding.category.value, f"severity:{finding.severity}"]
        drafts.append(IssueDraft(finding.id, keys[finding.id], title, labels, body, cascade))
    return drafts


def render_drafts(analysis: Analysis, secrets: Sequence[str] = (), floor: Severity = Severity.LOW) -> str:
    """One Markdown document with every issue that would be created."""
    drafts = draft_issues(analysis, secrets=secrets, floor=floor)
    parts = [f"# Issue drafts: {markdown_code(analysis.workflow)}", f"{counted(len(drafts), 'issue')}."]
    for draft in drafts:
        labels = ", ".join(map(markdown_code, draft.labels))
        parts += ["---", f"## Finding {draft.finding_id}: {_prose(draft.title)}", f"Labels: {labels}"]
        parts.append(draft.body.rstrip())
    return "\n\n".join(parts) + "\n"


def key_in(body: str) -> str | None:
    # The last one, since evidence may quote another issue.
    return next(reversed(_KEY.findall(body)), None)


def with_cascade(body: str, cascade: str) -> str:
    """Replace only the cascade section, to keep what people have added to the issue."""
    before, start, rest = body.rpartition(_CASCADE_START)
    _, end, after = rest.partition(_CASCADE_END)
    return before + cascade + after if start and end else f"{body.rstrip()}\n\n{cascade}\n"


def _keys(analysis: Analysis) -> dict[int, str]:
    keys = {}
    seen: Counter[str] = Counter()
    for finding in sorted(analysis.findings, key=lambda finding: finding.id):
        places = sorted(finding.affected_files), sorted(finding.affected_functions)
        identity = json.dumps([analysis.workflow, finding.category, hide_secrets(finding.title), places])
        seen[identity] += 1
        keys[finding.id] = hashlib.sha256(f"{identity}{seen[identity]}".encode()).hexdigest()[:16]
    return keys


def _without_secrets(finding: Finding, secrets: Sequence[str]) -> Finding:
    texts = ("title", "description", "evidence", "suggested_fix")
    hidden: dict[str, object] = {name: hide_secrets(getattr(finding, name), secrets) for name in texts}
    for name in ("affected_files", "affected_functions"):
        hidden[name] = [hide_secrets(item, secrets) for item in getattr(finding, name)]
    return finding.model_copy(update=hidden)


def _description(finding: Finding, room: int = _LONGEST_TEXT) -> str:
    affected = [
        *finding.affected_files,
        *(f"{name.removesuffix('()')}()" for name in finding.affected_functions),
    ]
    listed = [f"- {markdown_code(_clipped(item, room))}" for item in affected[: room // 50]]
    if len(affected) > len(listed):
        listed.append(f"- and {len(affected) - len(listed):,} more, in the analysis file")
    sections = {
        "What happened": _prose(_clipped(finding.description, room // 4)),
        "Evidence": markdown_block(_clipped(finding.evidence, room)),
        "Affected code": "\n".join(listed),
        "Suggested fix": _prose(_clipped(finding.suggested_fix, room // 4)),
    }
    account = "\n\n".join(f"### {heading}\n\n{text}" for heading, text in sections.items() if text)
    return account if len(account) <= _LONGEST_TEXT else _description(finding, room // 2)


def _cascade(finding: Finding, findings: Mapping[int, Finding], numbers: Mapping[int, int]) -> str:
    def link(other: int, titled: bool = True) -> str:
        name = f"#{numbers[other]}" if other in numbers else f"finding {other}"
        return f"{name} ({_prose(one_line(findings[other].title)[:80])})" if titled else name

    cause, effects = finding.cascades_from, finding.cascades_to
    lines = ["- Root cause" if cause is None else f"- Caused by {link(cause)}"]
    if len(effects) <= _MOST_TITLED_LINKS:
        lines += [f"- Cascades to {link(effect)}" for effect in effects]
    else:
        more = f" and {len(effects) - _MOST_LINKS:,} more" if len(effects) > _MOST_LINKS else ""
        lines.append(
            f"- Cascades to {', '.join(link(effect, False) for effect in effects[:_MOST_LINKS])}{more}"
        )
    return "\n".join([_CASCADE_START, "### Cascade", "", *lines, "", _CASCADE_END])


def _clipped(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    return f"{text[:room]}… ({len(text) - room:,} more characters are in the analysis file)"


def _prose(text: str) -> str:
    escaped = "\n".join(map(markdown_text, text.splitlines())).strip()
    # GitHub finds mentions and issue numbers after it has read the escapes. A zero-width space stops it.
    return re.sub(r"@(?=\w)|#(?=\d)|\bGH-(?=\d)", r"\g<0>&#8203;", escaped)
