"""The whole scan and its two halves, with all that they write."""

import json
import os
import re
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from episoded.analysis.duplication.detection import detect
from episoded.analysis.duplication.model import Repeat, Scan, ScanOptions
from episoded.analysis.duplication.project.files import REPORTS, real_path
from episoded.analysis.duplication.reading.text import Unreadable, read_text
from episoded.analysis.duplication.report import findings_json, report_markdown
from episoded.schemas.errors import InputError, describe_invalid

DEFAULT_TARGET = "product workflow"
_MAX_DETECTIONS_BYTES = 256 * 2**20


def scan_and_report(
    options: ScanOptions,
    *,
    output: Path | None = None,
    scan_id: str | None = None,
    target: str = DEFAULT_TARGET,
) -> Scan:
    """Writes the three files into `output`, or else under the first root's `reports` folder."""
    scan_id = scan_id or new_scan_id()
    if not re.fullmatch(r"\w[\w.:+@ -]{0,99}", scan_id):
        raise InputError(f"The scan id {scan_id!r} is no folder name. Use letters, digits, `.`, `_` and `-`.")
    scan = detect(options)
    if output is None:
        output = options.roots[0].joinpath(*REPORTS, scan_id)
        if not real_path(output).is_relative_to(real_path(options.roots[0])):
            raise InputError(f"{output} leads out of the project root. Replace the link with a folder.")
    write_detections(scan, output / "detections.jsonl")
    write_report(scan, output / "report.md", output / "findings.json", scan_id, target)
    return scan


def new_scan_id() -> str:
    return f"scan-{datetime.now(UTC):%Y%m%d-%H%M%S}"


def write_detections(scan: Scan, path: Path) -> None:
    records = (json.dumps(finding.model_dump(), ensure_ascii=False) + "\n" for finding in scan.findings)
    _write(scan, path, "".join(records))


def write_report(scan: Scan, markdown: Path, findings: Path | None, scan_id: str, target: str) -> None:
    _write(scan, markdown, report_markdown(scan, scan_id, target))
    if findings is not None:
        _write(scan, findings, findings_json(scan))


def read_detections(path: Path, options: ScanOptions | None = None) -> Scan:
    """Detections hold only findings, so the project is scanned again for context and notices."""
    try:
        text = read_text(path, limit=_MAX_DETECTIONS_BYTES)
    except Unreadable as error:
        raise InputError(f"{path} {error}. Give the file that `duplication detect` wrote.") from error
    scan = Scan()
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                scan.findings.append(Repeat.model_validate(json.loads(line)))
        except (ValueError, RecursionError) as error:
            fault = describe_invalid(error) if isinstance(error, ValidationError) else "not one JSON object"
            raise InputError(f"{path}:{number}: {fault}. Run `duplication detect` again.") from error
    if options is not None:
        fresh = detect(options)
        promoted = {(finding.kind, finding.value) for finding in scan.findings}
        repeats = sorted(fresh.findings + fresh.context, key=lambda repeat: (repeat.kind, repeat.value))
        scan.context = [repeat for repeat in repeats if (repeat.kind, repeat.value) not in promoted]
        scan.notices = fresh.notices
    return scan


def _write(scan: Scan, path: Path, text: str) -> None:
    # Renaming replaces a link at `path`, where opening would write through it.
    partial = path.parent / f".{path.name}.{os.getpid()}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("x", encoding="utf-8", errors="backslashreplace") as file:
            try:
                file.write(text)
                file.flush()
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Make it a writable place.") from error
    scan.written.append(path)
