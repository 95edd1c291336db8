"""Creates the missing issues in priority order, then links their cascades by number."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from episoded.analysis.github.client import GitHub, Refused
from episoded.analysis.github.drafts import IssueDraft, draft_issues, with_cascade
from episoded.analysis.github.issue_map import Filed, IssueMap
from episoded.schemas.findings import Analysis, Severity


@dataclass
class Filing:
    """One run. `rows` and `faults` say how far it came, even when it ends in an error."""

    analysis: Analysis
    github: GitHub
    issue_map: IssueMap
    tell: Callable[[str], None]
    secrets: Sequence[str] = ()
    floor: Severity = Severity.LOW
    rows: list[dict[str, object]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def run(self) -> None:
        drafts = draft_issues(self.analysis, secrets=self.secrets, floor=self.floor)
        filed = self.issue_map.filed
        self._recover(drafts)
        # Nothing is created until the map is known to be writable.
        self.issue_map.save()
        for draft in drafts:
            state = "exists" if draft.key in filed else self._create(draft)
            issue = filed.get(draft.key)
            number, url = (issue.number, issue.url) if issue else (None, None)
            self.rows.append(
                {
                    "finding": draft.finding_id,
                    "state": state,
                    "issue": number,
                    "url": url,
                    "title": draft.title,
                }
            )
        # A finding below the floor may have an issue from an earlier run, and links to it stay.
        every = draft_issues(self.analysis, secrets=self.secrets)
        numbers = {draft.finding_id: filed[draft.key].number for draft in every if draft.key in filed}
        for draft in draft_issues(self.analysis, numbers, self.secrets):
            if draft.key in filed and filed[draft.key].cascade != _digest(draft):
                self._link(draft, filed[draft.key])

    def _recover(self, drafts: list[IssueDraft]) -> None:
        """The map may be lost, or a run may have died between creating an issue and noting it."""
        missing = {draft.key: draft for draft in drafts if draft.key not in self.issue_map.filed}
        if not missing:
            return
        for key, issue in self.github.filed_issues():
            if draft := missing.pop(key, None):
                self.issue_map.filed[key] = Filed(
                    finding=draft.finding_id, number=issue.number, url=issue.html_url
                )
            if not missing:
                break

    def _create(self, draft: IssueDraft) -> str:
        try:
            issue = self.github.create(draft)
        except Refused as refusal:
            if refusal.status != 422:
                raise
            self.faults.append(f"Finding {draft.finding_id} has no issue. {refusal}")
            return "refused"
        self.issue_map.filed[draft.key] = Filed(
            finding=draft.finding_id, number=issue.number, url=issue.html_url, cascade=_digest(draft)
        )
        self.issue_map.save()
        self.tell(f"Created #{issue.number} for finding {draft.finding_id}.")
        return "created"

    def _link(self, draft: IssueDraft, issue: Filed) -> None:
        try:
            # GitHub's editor saves CRLF.
            body = self.github.body_of(issue.number).replace("\r\n", "\n")
            if (linked := with_cascade(body, draft.cascade)) != body:
                self.github.set_body(issue.number, linked)
        except Refused as refusal:
            if refusal.status == 422:
                self.faults.append(f"The cascade of #{issue.number} is not linked. {refusal}")
                return
            if refusal.status not in (404, 410):
                raise
            self.tell(f"#{issue.number} was deleted or moved, so its cascade is not linked.")
        issue.finding, issue.cascade = draft.finding_id, _digest(draft)
        self.issue_map.save()


def _digest(draft: IssueDraft) -> str:
    return hashlib.sha256(draft.cascade.encode()).hexdigest()[:16]
