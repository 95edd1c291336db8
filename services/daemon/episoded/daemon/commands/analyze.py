"""`episoded analyze`."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from episoded.daemon.options import ConfigFile, Format, FormatOption
from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from episoded.analysis.findings import Report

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
    # Any other word is the episode.
    return "/" in word or Path(word[:255]).exists()


app = typer.Typer(add_completion=False)


@app.command("analyze", cls=ManyPaths)
def command(
    episode: Annotated[str | None, typer.Argument(metavar="[EPISODE]", help="A captured episode.")] = None,
    source: Annotated[
        list[Path] | None, typer.Option(metavar="DIR...", help="Folders of Python code. It is never run.")
    ] = None,
    entry: Annotated[
        str | None,
        typer.Option(metavar="SCRIPT|module:function", help="Only what this reaches. Default: all the code."),
    ] = None,
    workflow: Annotated[
        str | None, typer.Option(metavar="NAME", help="Names the report. Default: the entry, or the folder.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write <workflow>-analysis.json and .md here."),
    ] = None,
    logs: Annotated[
        list[Path] | None, typer.Option(metavar="PATH...", help="More log files, or folders of them.")
    ] = None,
    static_only: Annotated[bool, typer.Option("--static-only", help="Skip other git worktrees.")] = False,
    symptom: Annotated[str | None, typer.Option(metavar="TEXT", help="The report's Symptom line.")] = None,
    conventions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="TOML that names the code's accessors and spawners.")
    ] = None,
    now: Annotated[str | None, typer.Option(metavar="TIME", help="The report's date, in ISO 8601.")] = None,
    output_format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Find what is wrong with a workflow, and what to fix first."""
    from episoded.analysis.findings import write_report
    from episoded.analysis.source import analyze_source, read_project

    if not source:
        raise InputError("Nothing to analyse. Give --source DIR.")
    if episode is not None:
        raise InputError(f"{episode} is not a folder, and only source can be analysed. Give --source DIR.")
    analyzed_at = _time(now)
    project = read_project(
        source,
        entry=entry,
        logs=logs or (),
        static_only=static_only,
        conventions_file=conventions,
        scratch=output,
    )
    report = analyze_source(project, analyzed_at, workflow, symptom)
    for skipped in report.details.skipped_files:
        _tell(f"skipped {skipped.path}: {skipped.reason}")
    for path in write_report(report, output) if output else ():
        _tell(f"wrote {path}")
    _print_findings(report, output_format)


def _time(text: str | None) -> datetime:
    if text is None:
        return datetime.now(UTC).replace(microsecond=0)
    try:
        given = datetime.fromisoformat(text)
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        raise InputError(f"--now {text} is not a time. Write it as 2026-04-07T12:00:00Z.") from error


def _tell(line: str) -> None:
    from episoded.analysis.findings.text import one_line

    print(one_line(line), file=sys.stderr)


def _print_findings(report: "Report", output_format: Format) -> None:
    from episoded.daemon.output import print_rows

    rows = [
        finding.model_dump(mode="json")
        | {"rule": detail.rule, "where": "".join(f"{at.file}:{at.line}" for at in detail.locations[:1])}
        for finding, detail in zip(report.analysis.findings, report.details.findings, strict=True)
    ]
    names = list(rows[0]) if rows and output_format is Format.JSON else _COLUMNS
    print_rows(names, [[row[name] for name in names] for row in rows], output_format, empty="No findings.")
