"""Findings from source code and its logs.

`read_project` gives the model: `senders_of`, `handlers_of`, `sends_to` and `listeners_on` answer by message
type and destination, each with a `location`. `analyze_source` turns a model into a report.
"""

from datetime import datetime

from episoded.analysis.findings import Evaluation, Report, Subject, assemble
from episoded.analysis.source.facts.messaging.bus import Send, Subscription
from episoded.analysis.source.facts.messaging.handlers import Handler
from episoded.analysis.source.project import Project, read_project
from episoded.analysis.source.rules import RULES
from episoded.analysis.source.steps import step_tables

__all__ = [
    "RULES",
    "Handler",
    "Project",
    "Send",
    "Subscription",
    "analyze_source",
    "check_suppressions",
    "describe",
    "evaluate",
    "read_project",
]


def describe(
    project: Project, now: datetime, workflow: str | None = None, symptom: str | None = None
) -> Subject:
    sources, logs = project.code.sources, project.logs.files
    names = list(
        dict.fromkeys(entry.name for entry in ([project.entry] if project.entry else project.entries))
    )
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return Subject(
        workflow=workflow or (project.entry.name if project.entry else sources.roots[0].name),
        entry_point=", ".join(names[:3]) + more or "none found",
        analyzed_at=now,
        symptom=symptom,
        source_files=[file.path for file in sources.files],
        log_files=list(logs.lines),
        skipped_files=[*sources.skipped, *logs.skipped],
        steps=step_tables(project),
        external_context=logs.external,
    )


def check_suppressions(project: Project) -> list[str]:
    """Notices about comments and exclusions that have no effect. An unknown excluded rule is an error."""
    return project.suppressions.check([rule.id for rule in RULES.rules])


def evaluate(project: Project) -> Evaluation:
    """The results of all rules, without those that the project suppresses."""
    return project.suppressions.apply(RULES.evaluate(project))


def analyze_source(
    project: Project, now: datetime, workflow: str | None = None, symptom: str | None = None
) -> Report:
    return assemble(describe(project, now, workflow, symptom), evaluate(project))
