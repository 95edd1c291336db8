"""`episoded duplication`, and its halves `detect` and `report`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from episoded.analysis.duplication import Scan

Roots = Annotated[
    list[Path] | None,
    typer.Option("--project-root", metavar="DIR…", help="The folders to scan. Default: the current one."),
]
DescriptorFile = Annotated[
    Path | None, typer.Option(help="The descriptor. Default: .engineering/docs/product-workflows.md.")
]
Profile = Annotated[
    str | None, typer.Option(metavar="NAME_OR_FILE", help="Look for this capture profile's message types.")
]
MinActiveOwners = Annotated[int, typer.Option(min=0, help="Active owner layers that make a finding.")]
MinOwners = Annotated[
    int,
    typer.Option(
        min=0, help="Owner layers, of any surface, that a finding needs. 3 hides two-layer repeats."
    ),
]
Exclude = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Files to leave out. Repeatable.")]
IgnoreValue = Annotated[list[str] | None, typer.Option(help="A value that may be repeated. Repeatable.")]
ScanId = Annotated[str | None, typer.Option(help="The scan's name. Default: scan-<UTC time>.")]
Target = Annotated[str, typer.Option(help="What the report says was scanned.")]
Check = Annotated[bool, typer.Option("--check", help="List the findings, and exit 1 if there are any.")]


class _SeveralRoots(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reads `--project-root A B` as `--project-root A --project-root B`."""
        spread: list[str] = []
        for word in args:
            if spread[-2:-1] == ["--project-root"] and not word.startswith("-") and word not in self.commands:
                spread.append("--project-root")
            spread.append(word)
        ctx.meta["first_word"] = args[0] if args else None
        return super().parse_args(ctx, spread)


app = typer.Typer(cls=_SeveralRoots, add_completion=False)


@app.callback(invoke_without_command=True)
def scan_whole(
    context: typer.Context,
    roots: Roots = None,
    descriptor: DescriptorFile = None,
    profile: Profile = None,
    min_active_owners: MinActiveOwners = 2,
    min_owners: MinOwners = 0,
    exclude: Exclude = None,
    ignore_value: IgnoreValue = None,
    scan_id: ScanId = None,
    target: Target = "product workflow",
    check: Check = False,
) -> None:
    """Find workflow knowledge that several layers of a project repeat."""
    if half := context.invoked_subcommand:
        if context.meta["first_word"] != half:
            raise InputError(f"Options before `{half}` would have no effect. Put them after it.")
        return
    from episoded.analysis.duplication import ScanOptions, scan_and_report

    options = ScanOptions(
        roots or [Path()],
        descriptor,
        profile,
        min_active_owners,
        min_owners,
        exclude or (),
        ignore_value or (),
    )
    _conclude(scan_and_report(options, scan_id=scan_id, target=target), check)


@app.command()
def detect(
    output: Annotated[Path, typer.Option(help="The JSON Lines file to write.")],
    roots: Roots = None,
    descriptor: DescriptorFile = None,
    profile: Profile = None,
    min_active_owners: MinActiveOwners = 2,
    min_owners: MinOwners = 0,
    exclude: Exclude = None,
    ignore_value: IgnoreValue = None,
    check: Check = False,
) -> None:
    """Scan, and write one line for each finding."""
    from episoded.analysis.duplication import ScanOptions, detection
    from episoded.analysis.duplication.scan import write_detections

    options = ScanOptions(
        roots or [Path()],
        descriptor,
        profile,
        min_active_owners,
        min_owners,
        exclude or (),
        ignore_value or (),
    )
    scan = detection.detect(options)
    write_detections(scan, output)
    _conclude(scan, check)


@app.command()
def report(
    detections: Annotated[Path, typer.Option(help="The file that `detect` wrote.")],
    output_md: Annotated[Path, typer.Option(help="The Markdown report to write.")],
    output_json: Annotated[Path | None, typer.Option(help="The findings file to write.")] = None,
    roots: Annotated[
        list[Path] | None,
        typer.Option("--project-root", metavar="DIR…", help="Add context from these folders."),
    ] = None,
    descriptor: DescriptorFile = None,
    profile: Profile = None,
    scan_id: ScanId = None,
    target: Target = "product workflow",
    check: Check = False,
) -> None:
    """Turn detections into report.md and findings.json."""
    from episoded.analysis.duplication import ScanOptions
    from episoded.analysis.duplication.scan import new_scan_id, read_detections, write_report

    scan = read_detections(detections, ScanOptions(roots, descriptor, profile) if roots else None)
    write_report(scan, output_md, output_json, scan_id or new_scan_id(), target)
    _conclude(scan, check)


def _conclude(scan: "Scan", check: bool) -> None:
    from episoded.analysis.findings.text import counted, one_line

    for notice in scan.notices:
        print(f"notice: {one_line(notice)}", file=sys.stderr)
    for path in scan.written:
        print(f"wrote {path}: {counted(len(scan.findings), 'finding')}")
    if check and scan.findings:
        for finding in scan.findings:
            for file, lines in (finding.active_lines or {finding.file: [finding.lineno]}).items():
                owner = finding.canonical_owner
                print(
                    f"{one_line(file)}:{lines[0]}: `{finding.value}` belongs to the {owner}", file=sys.stderr
                )
        raise typer.Exit(1)
