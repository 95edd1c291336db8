"""The names by which a project reads state, starts work and sends messages."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from episoded.analysis.source.code.files import LARGEST_FILE, leads_within
from episoded.schemas.errors import InputError, describe_invalid
from episoded.schemas.text import decode_text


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


def load_conventions(roots: Sequence[Path], file: Path | None) -> Conventions:
    """From `[tool.episoded.analysis]` in each root's pyproject.toml, and from a file with the same keys."""
    tables = {}
    for root in roots:
        if leads_within(root / "pyproject.toml", root):
            tables[root / "pyproject.toml"] = table_at(
                read_manifest(root / "pyproject.toml"), "tool.episoded.analysis"
            )
    if file:
        document = read_toml(file)
        tables[file] = table_at(document, "tool.episoded.analysis") or document
    merged = Conventions().model_dump()
    for path, table in tables.items():
        try:
            given = Conventions.model_validate(table).model_dump(exclude_unset=True)
        except ValidationError as error:
            known = ", ".join(Conventions.model_fields)
            raise InputError(
                f"{path}: {describe_invalid(error)}. Give lists of names for: {known}."
            ) from error
        merged |= {key: (*merged[key], *names) for key, names in given.items()}
    return Conventions(**merged)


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
