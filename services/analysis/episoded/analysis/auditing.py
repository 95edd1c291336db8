"""The parts of an audit that follow its analysis."""

import glob
from collections.abc import Sequence
from pathlib import Path

from episoded.analysis.duplication import Scan, ScanOptions, scan_and_report
from episoded.analysis.findings.output.files import write_texts
from episoded.analysis.github import render_drafts
from episoded.schemas.findings import Analysis


def write_drafts(analysis: Analysis, folder: Path, secrets: Sequence[str]) -> Path:
    return write_texts(folder, {f"{analysis.workflow}-issues.md": render_drafts(analysis, secrets)})[0]


def scan_beside(
    analysis: Analysis, folder: Path, roots: Sequence[Path], descriptor: Path | None, profile: str | None
) -> Scan:
    # The audit's own files quote the values that the scan looks for.
    inside = [
        folder.resolve().relative_to(root.resolve())
        for root in roots
        if root.resolve() in folder.resolve().parents
    ]
    options = ScanOptions(
        roots, descriptor, profile, exclude=[f"{glob.escape(path.as_posix())}/**" for path in inside]
    )
    scan_id = f"scan-{analysis.analyzed_at:%Y%m%d-%H%M%S}"
    return scan_and_report(options, output=folder / "duplication", scan_id=scan_id, target=analysis.workflow)
