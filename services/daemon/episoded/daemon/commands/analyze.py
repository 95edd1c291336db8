"""`episoded analyze`."""

from pathlib import Path
from typing import Annotated

import typer

from episoded.daemon.operations import analysis as shared
from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

app = typer.Typer(add_completion=False)


@app.command("analyze", cls=shared.ManyPaths)
def command(
    episode: shared.Episode = None,
    source: shared.Source = None,
    entry: shared.Entry = None,
    workflow: shared.Workflow = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write <workflow>-analysis.json and .md here."),
    ] = None,
    logs: shared.Logs = None,
    static_only: shared.StaticOnly = False,
    symptom: shared.Symptom = None,
    conventions: shared.Conventions = None,
    now: shared.Now = None,
    fail_on: shared.FailOn = None,
    baseline: shared.Baseline = None,
    sarif: shared.Sarif = None,
    output_format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Find what is wrong with an episode, with source code or with both, and what to fix first."""
    request = shared.Request(
        episode,
        source,
        entry,
        workflow,
        output,
        logs,
        static_only,
        symptom,
        conventions,
        now,
        baseline,
        sarif,
    )
    shared.conclude(shared.analyse(request), output_format, fail_on)
