"""Options that several commands share."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


class Role(StrEnum):
    CAPTURE = "capture"
    PROJECTOR = "projector"
    NOTIFIER = "notifier"
    VIEW = "view"


def _choose_config(path: Path | None) -> None:
    # The option may stand before or after the command's name, and child processes need it too.
    if path is not None:
        os.environ["EPISODED_CONFIG"] = str(path)


ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", callback=_choose_config, help="The settings file. Default: episoded.toml."),
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the rows.")]
EpisodeArgument = Annotated[str, typer.Argument(metavar="ID", help="An episode id, or a run number.")]
