"""What every analysis shares, whether it reads source code or an episode.

Rules in a `RuleBook` yield `Draft`s; `assemble` links, scores and numbers them into a `Report`;
`write_report` saves it. `load_analysis` reads such a file back, whoever wrote it.
"""

from episoded.analysis.findings.assemble import Report, Subject, assemble, kebab_case
from episoded.analysis.findings.output.files import (
    InvalidAnalysisError,
    analysis_json,
    load_analysis,
    write_report,
)
from episoded.analysis.findings.output.markdown import render_markdown, render_method
from episoded.analysis.findings.rules import (
    CannotEvaluateError,
    Draft,
    Evaluation,
    Match,
    Rule,
    RuleBook,
    Unchecked,
)
from episoded.analysis.findings.validate import list_faults

__all__ = [
    "CannotEvaluateError",
    "Draft",
    "Evaluation",
    "InvalidAnalysisError",
    "Match",
    "Report",
    "Rule",
    "RuleBook",
    "Subject",
    "Unchecked",
    "analysis_json",
    "assemble",
    "kebab_case",
    "list_faults",
    "load_analysis",
    "render_markdown",
    "render_method",
    "write_report",
]
