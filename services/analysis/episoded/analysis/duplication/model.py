"""What a scan is asked, and what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from pydantic import BaseModel, model_validator


class Kind(StrEnum):
    LABEL = "label"
    TAB_ID = "tab_id"
    ROUTE = "route_literal"
    MESSAGE_TYPE = "message_type"


class Surface(StrEnum):
    ACTIVE = "active_executable"
    LEGACY = "legacy_unloaded"
    ROUTE_DEFINITION = "route_definition"
    DOCS = "docs"
    TESTS = "tests"


PATTERNS = {
    Kind.LABEL: "duplicated_workflow_label",
    Kind.TAB_ID: "duplicated_workflow_tab_id",
    Kind.ROUTE: "duplicated_route_literal",
    Kind.MESSAGE_TYPE: "duplicated_workflow_knowledge",
}


def default_owner(kind: str) -> str:
    return "route helper/router" if kind == Kind.ROUTE else "workflow registry"


class Repeat(BaseModel):
    """One value and all its hits: a finding at or above the threshold, context below it."""

    pattern: str
    kind: str
    value: str
    file: str
    lineno: int
    count: int
    owners: list[str]
    active_owners: list[str]
    surface_counts: dict[str, int]
    files: list[str]
    active_files: list[str]
    deferred_files: list[str]
    active_lines: dict[str, list[int]] = {}
    summary: str
    recommendation: str
    canonical_owner: str

    @model_validator(mode="before")
    @classmethod
    def _name_an_owner(cls, data: Any) -> Any:
        # Detections written by other scanners name none.
        if isinstance(data, dict) and not data.get("canonical_owner"):
            return {**data, "canonical_owner": default_owner(data.get("kind", ""))}
        return data


@dataclass(frozen=True)
class ScanOptions:
    roots: Sequence[Path]
    descriptor: Path | None = None
    profile: str | None = None
    min_active_owners: int = 2
    min_owners: int = 0
    exclude: Sequence[str] = ()
    ignore_values: Sequence[str] = ()


@dataclass
class Scan:
    findings: list[Repeat] = field(default_factory=list)
    context: list[Repeat] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    files_scanned: int = 0
    written: list[Path] = field(default_factory=list)
