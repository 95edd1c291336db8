"""A project's configuration: its names for state, background work and messages, and its exclusions."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from episoded.analysis.duplication.project.files import Glob
from episoded.analysis.source.code.files import LARGEST_FILE, leads_within
from episoded.schemas.errors import InputError, describe_invalid
from episoded.schemas.text import decode_text


class SettingDependency(BaseModel):
    """A dictionary entry that has no effect unless another setting is made too."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    key: str
    # None: any value.
    value: str | bool | int | None = None
    needs: str
    # What findings call the needed setting.
    kind: str = "dependent setting"


class Conventions(BaseModel):
    """The defaults. Names that a project configures are added to them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    state_readers: tuple[str, ...] = ("get_value", "get_state", "get_setting", "require_setting")
    state_writers: tuple[str, ...] = ("set_value", "set_state", "set_setting")
    state_clearers: tuple[str, ...] = ("delete_value", "clear_value", "clear_state", "clear_workflow_state")
    spawners: tuple[str, ...] = ("run_function_in_background", "run_in_background")
    senders: tuple[str, ...] = (
        "send",
        "send_message",
        "send_and_wait",
        "publish",
        "basic_publish",
        "produce",
    )
    subscribers: tuple[str, ...] = (
        "subscribe",
        "subscriber",
        "basic_consume",
        "KafkaConsumer",
        "AIOKafkaConsumer",
    )
    receivers: tuple[str, ...] = ("on_message",)
    type_keys: tuple[str, ...] = (
        "msg_type",
        "message_type",
        "event_type",
        "type",
        "event",
        "kind",
        "command",
    )
    correlation_keys: tuple[str, ...] = ("correlation_id", "trace_id", "request_id")
    # Shell patterns for the destinations, keys and settings that another system serves.
    external: tuple[str, ...] = ()
    setting_dependencies: tuple[SettingDependency, ...] = (
        SettingDependency(
            key="runOn", value="folderOpen", needs="task.allowAutomaticTasks", kind="editor setting"
        ),
    )


class _Table(Conventions):
    """`[tool.episoded.analysis]` as written in one file."""

    exclude: tuple[str, ...] = ()
    exclude_rules: tuple[str, ...] = ()
    exclude_rules_by_path: dict[str, tuple[str, ...]] = {}


@dataclass(frozen=True)
class Exclusion:
    """Hides the findings of these rules (of all, if there are none) in the files that match."""

    declared_in: Path
    # The folders that `paths` is relative to.
    bases: tuple[Path, ...]
    paths: Glob
    rules: tuple[str, ...] = ()


def load_configuration(roots: Sequence[Path], file: Path | None) -> tuple[Conventions, list[Exclusion]]:
    """From `[tool.episoded.analysis]` in each root's pyproject.toml, and from a file with the same keys."""
    tables: dict[Path, tuple[dict[str, Any], tuple[Path, ...]]] = {}
    for manifest in filter(None, map(_manifest_of, roots)):
        tables[manifest] = table_at(read_manifest(manifest), "tool.episoded.analysis"), (manifest.parent,)
    if file:
        document = read_toml(file)
        tables[file] = table_at(document, "tool.episoded.analysis") or document, tuple(roots)
    merged, exclusions = dict(Conventions()), []
    for path, (table, bases) in tables.items():
        try:
            given = _Table.model_validate(table)
        except ValidationError as error:
            known = ", ".join(_Table.model_fields)
            raise InputError(f"{path}: {describe_invalid(error)}. The keys are: {known}.") from error
        merged |= {
            key: (*merged[key], *getattr(given, key)) for key in given.model_fields_set & merged.keys()
        }
        exclusions += _exclusions(given, path, bases)
    return Conventions(**merged), exclusions


def _manifest_of(root: Path) -> Path | None:
    """The root's pyproject.toml. For a folder such as `src`, the nearest one above it in its git checkout."""
    folders = [root, *root.parents]
    top = next((n for n, folder in enumerate(folders) if os.path.lexists(folder / ".git")), 0)
    for folder in folders[: top + 1]:
        if os.path.lexists(manifest := folder / "pyproject.toml"):
            return manifest if leads_within(manifest, folder) else None
    return None


def _exclusions(table: _Table, path: Path, bases: tuple[Path, ...]) -> list[Exclusion]:
    by_path = [("**", table.exclude_rules), *table.exclude_rules_by_path.items()]
    found = []
    for pattern, rules in [
        *((pattern, ()) for pattern in table.exclude),
        *(row for row in by_path if row[1]),
    ]:
        try:
            found.append(Exclusion(path, bases, Glob(pattern), rules))
        except ValueError as error:
            raise InputError(f"{path}: the excluded path {pattern}: {error}.") from error
    return found


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is not a file of at most 1 MB. Give a TOML file.")
        return tomllib.loads(decode_text(path.read_bytes()).replace("\r\n", "\n").replace("\r", "\n"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}. Fix it.") from error


def read_manifest(path: Path) -> dict[str, Any]:
    """A broken pyproject.toml reads as empty. The search for entry points reports it as skipped."""
    try:
        return read_toml(path)
    except InputError:
        return {}


def table_at(document: dict[str, Any], dotted: str) -> dict[str, Any]:
    for key in dotted.split("."):
        document = document[key] if isinstance(document.get(key), dict) else {}
    return document
