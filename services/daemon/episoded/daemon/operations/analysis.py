"""What `episoded analyze` and `episoded audit` share: their options, and the analysis itself."""

import gc
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from episoded.daemon.terminal.options import Format
from episoded.schemas.errors import InputError
from episoded.schemas.findings import Severity

if TYPE_CHECKING:
    from episoded.analysis.episodes.report_data import ReportData
    from episoded.analysis.findings import Report
    from episoded.analysis.source import Project

Episode = Annotated[str | None, typer.Argument(metavar="[EPISODE]", help="An episode id, or a run number.")]
Source = Annotated[
    list[Path] | None, typer.Option(metavar="DIR...", help="Folders of Python code. It is never run.")
]
Entry = Annotated[
    str | None,
    typer.Option(metavar="SCRIPT|module:function", help="Only what this reaches. Default: all the code."),
]
Workflow = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Names the report. Default: the episode's workflow, the entry, or the folder."
    ),
]
Logs = Annotated[
    list[Path] | None, typer.Option(metavar="PATH...", help="More log files, or folders of them.")
]
StaticOnly = Annotated[bool, typer.Option("--static-only", help="Skip other git worktrees.")]
Symptom = Annotated[str | None, typer.Option(metavar="TEXT", help="The report's Symptom line.")]
Conventions = Annotated[
    Path | None, typer.Option(metavar="FILE", help="TOML with the code's own names, and exclusions.")
]
Now = Annotated[str | None, typer.Option(metavar="TIME", help="The report's date, in ISO 8601.")]
FailOn = Annotated[
    Severity | None,
    typer.Option(case_sensitive=False, help="Exit 1 if a new finding has this severity or a higher one."),
]
Baseline = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="An earlier <workflow>-analysis.json. Its findings are not new."),
]
Sarif = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the findings as SARIF 2.1.0.")]
_REASONS_PRINTED = 20
_COLUMNS = ("id", "priority_score", "severity", "category", "title", "where")


class ManyPaths(TyperCommand):
    """Lets `--source A B` mean `--source A --source B`, and likewise `--logs`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        option = None
        for word in args:
            if word.startswith("-"):
                option = word.partition("=")[0] if word.partition("=")[0] in ("--source", "--logs") else None
            elif option and spread[-1] != option and _is_path(word):
                spread.append(option)
            spread.append(word)
        return super().parse_args(ctx, spread)


def _is_path(word: str) -> bool:
    # A word with a digit that names nothing on disk is the episode.
    return "/" in word or Path(word[:255]).exists() or not any(map(str.isdigit, word))


@dataclass(frozen=True)
class Request:
    episode: str | None
    source: list[Path] | None
    entry: str | None
    workflow: str | None
    output: Path | None
    logs: list[Path] | None
    static_only: bool
    symptom: str | None
    conventions: Path | None
    now: str | None
    baseline: Path | None = None
    sarif: Path | None = None


@dataclass(frozen=True)
class Result:
    report: "Report"
    # The files in the output folder, the analysis first.
    written: list[Path]
    # The ids of the findings that the baseline has too.
    known: set[int]


def analyse(request: Request) -> Result:
    from episoded.analysis.findings import write_report
    from episoded.analysis.findings.baseline import known_findings, load_baseline
    from episoded.analysis.findings.output.sarif import write_sarif

    # The baseline is read first, because the output may replace it.
    baseline = load_baseline(request.baseline) if request.baseline else None
    report, files = _make_report(request)
    # The model of the code has reference cycles. Freeing it now makes room for the report's text.
    gc.collect()
    for skipped in report.details.skipped_files:
        tell(f"skipped {skipped.path}: {skipped.reason}")
    written = write_report(report, request.output) if request.output else []
    for path in written:
        tell(f"wrote {path}")
    known = known_findings(report.analysis, baseline) if baseline else None
    if request.sarif:
        write_sarif(report, request.sarif, files, known)
        tell(f"wrote {request.sarif}")
    return Result(report, written, known or set())


def _make_report(request: Request) -> tuple["Report", dict[str, Path]]:
    """The report, and where each of its source files is on disk."""
    analyzed_at = _time(request.now)
    if request.episode is not None:
        from episoded.analysis.episodes.report import analyze_episode

        if not request.source and (request.entry or request.logs or request.conventions):
            raise InputError("--entry, --logs and --conventions apply to code. Give --source DIR too.")
        data = _read_episode(request.episode)
        project = _read_project(request) if request.source else None
        return analyze_episode(data, analyzed_at, project, request.workflow, request.symptom), _files(project)
    if not request.source:
        raise InputError("Nothing to analyse. Name an episode, or give --source DIR.")
    from episoded.analysis.source import analyze_source

    project = _read_project(request)
    return analyze_source(project, analyzed_at, request.workflow, request.symptom), _files(project)


def _files(project: "Project | None") -> dict[str, Path]:
    return {file.path: file.root / file.relative for file in project.code.sources.files} if project else {}


def _read_episode(name: str) -> "ReportData":
    from episoded.analysis.episodes.report_data import read_report_data
    from episoded.daemon.wiring import Store, with_views
    from episoded.view.archived import find_unarchived

    async def read(store: Store) -> "ReportData":
        return await read_report_data(store.pool, await find_unarchived(store.pool, name))

    if "/" in name and Path(name[:255]).is_dir():
        raise InputError(f"{name} is a folder, not an episode. Give it as --source {name}.")
    data = with_views(read)
    if not data.summary.is_settled:
        tell(f"{data.summary.episode_id} is still {data.summary.status}, so its findings may change")
    return data


def _read_project(request: Request) -> "Project":
    from episoded.analysis.source import check_suppressions, read_project

    project = read_project(
        request.source or (),
        entry=request.entry,
        logs=request.logs or (),
        static_only=request.static_only,
        conventions_file=request.conventions,
        scratch=request.output,
    )
    for notice in check_suppressions(project):
        tell(f"notice: {notice}")
    return project


def _time(text: str | None) -> datetime:
    if text is None:
        return datetime.now(UTC).replace(microsecond=0)
    try:
        given = datetime.fromisoformat(text)
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        raise InputError(f"--now {text} is not a time. Write it as 2026-04-07T12:00:00Z.") from error


def tell(line: str) -> None:
    from episoded.analysis.findings.text import one_line

    print(one_line(line), file=sys.stderr)


def conclude(result: Result, output_format: Format, fail_on: Severity | None) -> None:
    """Print the new findings and what was left out. Exit 1 if one of them reaches `fail_on`."""
    from episoded.analysis.findings.baseline import failing_findings
    from episoded.analysis.findings.text import counted

    report = result.report
    _print_findings(result, output_format)
    _print_not_evaluated(report)
    if result.known:
        tell(f"not shown: {counted(len(result.known), 'finding')} that the baseline has")
    if report.details.suppressed:
        tell(f"not shown: {counted(len(report.details.suppressed), 'place')} suppressed or excluded")
    if fail_on and (failing := failing_findings(report, fail_on, result.known)):
        lowered = sum(report.details.findings[finding.id - 1].lowered_from is not None for finding in failing)
        unconfirmed = any(one.lowered_from and one.is_reachable for one in report.details.findings)
        where = "only in the source" if unconfirmed else "in unreachable code"
        note = f" ({lowered} {where}, listed as low)" if lowered else ""
        tell(f"failed: {counted(len(failing), 'finding')} of {fail_on} or above{note}")
        raise typer.Exit(1)


def _print_not_evaluated(report: "Report") -> None:
    from episoded.analysis.findings.grouping import grouped

    reasons = list(grouped(report.details.rules_not_evaluated, lambda entry: entry.reason).items())
    for reason, same in reasons[:_REASONS_PRINTED]:
        tell(f"not evaluated: {', '.join(entry.rule for entry in same)}: {reason}")
    if len(reasons) > _REASONS_PRINTED:
        tell(
            f"not evaluated: {len(reasons) - _REASONS_PRINTED:,} more, listed in the report that --output writes"
        )


def _print_findings(result: Result, output_format: Format) -> None:
    from episoded.daemon.terminal.output import print_rows

    report = result.report
    rows = [
        finding.model_dump(mode="json")
        | {"rule": detail.rule, "where": "".join(f"{at.file}:{at.line}" for at in detail.locations[:1])}
        for finding, detail in zip(report.analysis.findings, report.details.findings, strict=True)
        if finding.id not in result.known
    ]
    names = list(rows[0]) if rows and output_format is Format.JSON else list(_COLUMNS)
    if output_format is Format.TABLE:
        # A script may read CSV by position, so only the table has the rule among its columns.
        names.insert(names.index("title"), "rule")
        if not any(row["where"] for row in rows):
            names.remove("where")
    empty = "No new findings" if result.known else "No findings"
    empty += (
        " in what was evaluated."
        if report.details.rules_not_evaluated or report.details.skipped_files
        else "."
    )
    print_rows(names, [[row[name] for name in names] for row in rows], output_format, empty=empty)
