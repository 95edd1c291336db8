"""One GitHub issue for each finding of an analysis."""

from episoded.analysis.github.drafts import IssueDraft, draft_issues, render_drafts

__all__ = ["IssueDraft", "draft_issues", "render_drafts"]
