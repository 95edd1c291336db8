"""The full report on an episode, with or without its source code."""

from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from episoded.analysis.episodes.evidence import type_name
from episoded.analysis.episodes.report_data import ReportData
from episoded.analysis.episodes.rules import evaluate
from episoded.analysis.episodes.steps import step_tables
from episoded.analysis.findings import Report, Subject, assemble

if TYPE_CHECKING:
    from episoded.analysis.source import Project


def analyze_episode(
    data: ReportData,
    now: datetime,
    project: "Project | None" = None,
    workflow: str | None = None,
    symptom: str | None = None,
) -> Report:
    episode = data.summary
    opening = "".join(f": {type_name(f.msg_type)} from {f.sender or 'someone'}" for f in episode.flows[:1])
    subject = Subject(
        workflow=workflow or episode.workflow or episode.episode_id,
        entry_point=episode.episode_id + opening,
        analyzed_at=now,
        symptom=symptom or _symptom(data),
        steps=step_tables(data),
    )
    if project is None:
        return assemble(subject, evaluate(episode))
    # jedi is slow to load, and only source needs it.
    from episoded.analysis.episodes.joining import evaluate_both
    from episoded.analysis.source import describe

    code = describe(project, now)
    both = replace(
        code,
        workflow=subject.workflow,
        entry_point=subject.entry_point,
        symptom=subject.symptom,
        steps=[*subject.steps, *code.steps],
    )
    return assemble(both, evaluate_both(data, project))


def _symptom(data: ReportData) -> str:
    lost = sum(handover.lost for handover in data.handovers)
    awaited = sum(handover.messages for handover in data.handovers)
    told = f"; {lost:,} of {awaited:,} awaited messages were unconsumed or failed" if lost else ""
    return f"The episode is {data.summary.status}{told}."
