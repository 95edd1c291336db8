"""`episoded audit`."""

from pathlib import Path
from typing import Annotated

import typer

from episoded.daemon.operations import analysis as shared
from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

app = typer.Typer(add_completion=False)


@app.command("audit", cls=shared.ManyPaths)
def command(
    episode: shared.Episode = None,
    source: shared.Source = None,
    entry: shared.Entry = None,
    workflow: shared.Workflow = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for all that it writes.")
    ] = Path("reports/audit"),
    logs: shared.Logs = None,
    static_only: shared.StaticOnly = False,
    symptom: shared.Symptom = None,
    conventions: shared.Conventions = None,
    now: shared.Now = None,
    descriptor: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The duplication scan's descriptor.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME_OR_FILE", help="Scan for this profile's message types.")
    ] = None,
    fail_on: shared.FailOn = None,
    baseline: shared.Baseline = None,
    sarif: shared.Sarif = None,
    output_format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Analyse, validate, scan for duplication and draft issues, into one folder. Nothing is sent."""
    import os

    from episoded.analysis.auditing import scan_beside, write_drafts
    from episoded.analysis.findings import load_analysis
    from episoded.analysis.findings.text import counted
    from episoded.analysis.github.redaction import secrets_in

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
    result = shared.analyse(request)
    analysis = load_analysis(result.written[0])
    shared.tell(f"{result.written[0]} is valid: {counted(len(analysis.findings), 'finding')}")
    shared.tell(f"wrote {write_drafts(analysis, output, secrets_in(os.environ))}")
    if source:
        scan = scan_beside(analysis, output, source, descriptor, profile)
        for notice in scan.notices:
            shared.tell(f"notice: {notice}")
        for path in scan.written:
            shared.tell(f"wrote {path}: {counted(len(scan.findings), 'finding')}")
    else:
        shared.tell("notice: the duplication scan was left out, because it needs --source")
    shared.conclude(result, output_format, fail_on)
