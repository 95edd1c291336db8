"""Writing a report's files, and reading an analysis back."""

import json
import os
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from episoded.analysis.findings.assemble import Report
from episoded.analysis.findings.output.markdown import render_markdown, render_method
from episoded.analysis.findings.text import counted
from episoded.analysis.findings.validate import list_faults
from episoded.schemas.errors import InputError
from episoded.schemas.findings import Analysis

_LARGEST_FILE = 50 * 2**20


class InvalidAnalysisError(InputError):
    def __init__(self, path: Path, faults: list[str]) -> None:
        super().__init__(f"{path} has {counted(len(faults), 'fault')} to fix: {'; '.join(faults)}")
        self.faults = faults


def analysis_json(report: Report) -> str:
    return _json(report.analysis)


def write_report(report: Report, folder: Path) -> list[Path]:
    """Write `<workflow>-analysis.json`, `-analysis.md`, `-details.json` and `-method.md`, in that order."""
    name = report.analysis.workflow
    texts = {
        f"{name}-analysis.json": analysis_json(report),
        f"{name}-analysis.md": render_markdown(report),
        f"{name}-details.json": _json(report.details),
        f"{name}-method.md": render_method(report),
    }
    return write_texts(folder, texts)


def write_texts(folder: Path, texts: dict[str, str], option: str = "--output") -> list[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            _replace(folder / name, text)
    except OSError as error:
        where = error.filename2 or folder
        raise InputError(f"Cannot write to {where}: {error.strerror}. Choose another {option}.") from error
    return [folder / name for name in texts]


def load_analysis(path: Path) -> Analysis:
    """Read an analysis from any writer, or raise `InvalidAnalysisError` with all of its faults."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a <workflow>-analysis.json.") from error
    if len(data) > _LARGEST_FILE:
        raise InputError(f"{path} is over {_LARGEST_FILE // 2**20} MB. Give a <workflow>-analysis.json.")
    try:
        # Given bytes, `json` tells UTF-8, -16 and -32 apart, with or without a BOM.
        document = json.loads(data, parse_float=_number)
        faults = list_faults(document)
    except (ValueError, RecursionError) as error:
        faults = [f"not JSON in UTF-8 or UTF-16: {error}"]
    if faults:
        raise InvalidAnalysisError(path, faults)
    return Analysis.model_validate(document)


def _number(text: str) -> float | int:
    # To JSON Schema, 8.0 is an integer.
    number = float(text)
    return int(number) if number.is_integer() else number


def _json(model: BaseModel) -> str:
    document = model.model_dump()
    text = json.dumps(document, indent=2, ensure_ascii=False, default=to_jsonable_python)
    # A lone surrogate, from a file name or a message, becomes its JSON escape.
    return text.encode("utf-8", "backslashreplace").decode() + "\n"


def _replace(path: Path, text: str) -> None:
    """A reader never sees half a file, and a link in its place is replaced rather than followed."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("xb") as file:
            file.write(text.encode())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
