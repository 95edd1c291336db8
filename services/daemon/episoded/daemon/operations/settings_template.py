"""The commented settings file, generated from `Settings` so that it is never out of date."""

import json
import textwrap
from collections.abc import Iterator
from datetime import timedelta
from typing import get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from episoded.daemon.settings import Settings

_HEADER = """\
## Settings of episoded. Remove the "# " from a line to use it.
## A variable overrides each: EPISODED_PORT for `port`, EPISODED_KAFKA__GROUP for `group` under [kafka].
"""


def settings_template() -> str:
    return "\n".join([_HEADER, *_entries(Settings)])


def _entries(model: type[BaseModel]) -> Iterator[str]:
    tables = []
    for name, field in model.model_fields.items():
        comment = textwrap.fill(field.description or name, 100, initial_indent="## ", subsequent_indent="## ")
        if section := _section(field):
            heading = f"[[{name}]]" if get_origin(field.annotation) is list else f"[{name}]"
            tables += [f"\n{comment}\n# {heading}\n", *_entries(section)]
        else:
            yield f"{comment}\n# {name} = {_example(field)}\n"
    yield from tables


def _section(field: FieldInfo) -> type[BaseModel] | None:
    choices = (field.annotation, *get_args(field.annotation))
    return next((kind for kind in choices if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def _example(field: FieldInfo) -> str:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    if isinstance(default, timedelta):
        return f'"{default.total_seconds():g}s"'
    if default is None:
        return "[]" if get_origin(field.annotation) is list else '""'
    return json.dumps(default, default=str)
