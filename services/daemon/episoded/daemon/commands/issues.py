"""`episoded issues`."""

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from episoded.daemon.terminal.options import Format, FormatOption
from episoded.schemas.findings import Severity


def command(
    analysis_file: Annotated[
        Path, typer.Argument(metavar="ANALYSIS.json", help="An analysis, from any writer.")
    ],
    repo: Annotated[
        str | None,
        typer.Option(metavar="OWNER/NAME", help="Default: GITHUB_REPOSITORY, else the git origin."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the issues, and send nothing.")] = False,
    max_wait: Annotated[
        int, typer.Option(min=0, help="The longest wait for a rate limit, in seconds.")
    ] = 900,
    min_severity: Annotated[
        Severity, typer.Option(case_sensitive=False, help="Leave out findings below this severity.")
    ] = Severity.LOW,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Validate an analysis, then create one GitHub issue for each finding, in priority order."""
    from episoded.analysis.findings import load_analysis
    from episoded.analysis.github import draft_issues, render_drafts
    from episoded.analysis.github.client import Clock, GitHub, Unavailable
    from episoded.analysis.github.filing import Filing
    from episoded.analysis.github.issue_map import IssueMap, map_path, only_run
    from episoded.analysis.github.redaction import secrets_in
    from episoded.analysis.github.target import checked_repository, find_target
    from episoded.daemon.terminal.output import print_rows

    analysis = load_analysis(analysis_file)
    secrets = secrets_in(os.environ)
    if repo is not None:
        checked_repository(repo)
    if dry_run and output_format is Format.TABLE:
        print(render_drafts(analysis, secrets, min_severity), end="")
        return
    drafts = draft_issues(analysis, secrets=secrets, floor=min_severity)
    if dry_run or not drafts:
        rows = [(draft.finding_id, draft.title, draft.labels, draft.body) for draft in drafts]
        if rows or output_format is not Format.TABLE:
            print_rows(("finding", "title", "labels", "body"), rows, output_format)
        above = f" of {min_severity} or above" if analysis.findings else ""
        _tell("Nothing was sent." if rows else f"The analysis has no findings{above}, so nothing was sent.")
        return

    target = find_target(repo, os.environ)
    with only_run(analysis_file), closing(GitHub(target, _tell, max_wait, Clock())) as github:
        filing = Filing(
            analysis, github, IssueMap(map_path(analysis_file), target), _tell, secrets, min_severity
        )
        try:
            filing.run()
        except Unavailable as error:
            filing.faults.append(f"{error} Run the same command again to go on from here.")
    names = ("finding", "state", "issue", "url", "title")
    print_rows(
        names, [[row[name] for name in names] for row in filing.rows], output_format, "Nothing was filed."
    )
    for fault in filing.faults:
        _tell(f"episoded: {fault}")
    if filing.faults:
        raise typer.Exit(1)


def _tell(line: str) -> None:
    print(line, file=sys.stderr)
