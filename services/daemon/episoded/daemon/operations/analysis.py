"""What `episoded analyze` and `episoded audit` share: their options, and the analysis itself."""

import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from episoded.daemon.terminal.options import Format
from episoded.schemas.errors import InputError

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
    Path | None, typer.Option(metavar="FILE", help="TOML that names the code's accessors and spawners.")
]
Now = Annotated[str | None, typer.Option(metavar="TIME", help="The report's date, in ISO 8601.")]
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


def analyse(request: Request) -> tuple["Report", list[Path]]:
    """The report, and the files that were written."""
    from episoded.analysis.findings import write_report

    analyzed_at = _time(request.now)
    if request.episode is not None:
        from episoded.analysis.episodes.report import analyze_episode

        if not request.source and (request.entry or request.logs or request.conventions):
            raise InputError("--entry, --logs and --conventions apply to code. Give --source DIR too.")
        data = _read_episode(request.episode)
        project = _read_project(request) if request.source else None
        report = analyze_episode(data, analyzed_at, project, request.workflow, request.symptom)
    elif request.source:
        from episoded.analysis.source import analyze_source

        report = analyze_source(_read_project(request), analyzed_at, request.workflow, request.symptom)
    else:
        raise InputError("Nothing to analyse. Name an episode, or give --source DIR.")
    for skipped in report.details.skipped_files:
        tell(f"skipped {skipped.path}: {skipped.reason}")
    written = write_report(report, request.output) if request.output else []
    for path in written:
        tell(f"wrote {path}")
    return report, written


def _read_episode(name: str) -> "ReportData":
    from episoded.analysis.episodes.report_data import read_report_data
    from episoded.daemon.wiring import Store, with_views
    from episoded.view.lookup import find_episode

    async def read(store: Store) -> "ReportData":
        return await read_report_data(store.pool, await find_episode(store.pool, name))

    if "/" in name and Path(name[:255]).is_dir():
        raise InputError(f"{name} is a folder, not an episode. Give it as --source {name}.")
    data = with_views(read)
    if not data.summary.is_settled:
        tell(f"{data.summary.episode_id} is still {data.summary.status}, so its findings may change")
    return data


def _read_project(request: Request) -> "Project":
    from episoded.analysis.source import read_project

    return read_project(
        request.source or (),
        entry=request.entry,
        logs=request.logs or (),
        static_only=request.static_only,
        conventions_file=request.conventions,
        scratch=request.output,
    )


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


def print_findings(report: "Report", output_format: Format) -> None:
    from episoded.daemon.terminal.output import print_rows

    rows = [
        finding.model_dump(mode="json")
        | {"rule": detail.rule, "where": "".join(f"{at.file}:{at.line}" for at in detail.locations[:1])}
        for finding, detail in zip(report.analysis.findings, report.details.findings, strict=True)
    ]
    names = list(rows[0]) if rows and output_format is Format.JSON else list(_COLUMNS)
    if output_format is Format.TABLE and not any(row["where"] for row in rows):
        names.remove("where")
    print_rows(names, [[row[name] for name in names] for row in rows], output_format, empty="No findings.")
