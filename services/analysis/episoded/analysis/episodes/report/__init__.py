"""The full report on an episode, with or without its source code."""

from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from episoded.analysis.episodes.evidence import type_name
from episoded.analysis.episodes.report.steps import step_tables
from episoded.analysis.episodes.report_data import ReportData
from episoded.analysis.episodes.rules import evaluate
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
    # Imported here because they load jedi, which is slow, and is needed only for source code.
    from episoded.analysis.episodes.report.with_source import evaluate_with_source
    from episoded.analysis.source import describe

    code = describe(project, now)
    subject_with_code = replace(
        code,
        workflow=subject.workflow,
        entry_point=subject.entry_point,
        symptom=subject.symptom,
        steps=[*subject.steps, *code.steps],
    )
    return assemble(subject_with_code, evaluate_with_source(data, project))


def _symptom(data: ReportData) -> str:
    lost = sum(consumption.lost for consumption in data.consumptions)
    awaited = sum(consumption.messages for consumption in data.consumptions)
    losses = f"; {lost:,} of {awaited:,} awaited messages were unconsumed or failed" if lost else ""
    return f"The episode is {data.summary.status}{losses}."
