"""A profile's `[mask]`: the values that views and exports hide."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from episoded.schemas.selectors import BODY, DESTINATION, HEADER, KEY, Cut, FieldPath, Join, Place, as_list
from episoded.schemas.values import Pattern, Strict


def _check_maskable(path: str) -> str:
    if path == DESTINATION:
        raise ValueError("a destination cannot be masked")
    if "" in path.split(".") or "[" in path or path.startswith("$."):
        raise ValueError('write keys joined by dots, such as "items.card"; a list needs no index')
    return path


class Mask(Strict):
    fields: Annotated[
        tuple[Annotated[FieldPath, AfterValidator(_check_maskable)], ...],
        BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    ] = Field(
        (),
        description="Paths in the body, at any depth; `$header.NAME`; `$key`. Case is ignored, and `*` is any "
        "part of a key.",
    )
    patterns: Annotated[
        tuple[Pattern, ...], BeforeValidator(as_list, json_schema_input_type=str | list[str])
    ] = Field((), description="Regular expressions. What they match is masked in any text.")

    def __bool__(self) -> bool:
        return bool(self.fields or self.patterns)

    def covers(self, path: str) -> bool:
        """Whether the value at a path is masked, or is part of one that is."""
        return bool(self.fields) and _compiled(self.fields).search(path) is not None


def paths_in(place: Place | None, whole_only: bool = False) -> Iterator[str]:
    """The fields that a selector reads; with `whole_only`, less those that a pattern cuts down."""
    if isinstance(place, str):
        yield place
    elif isinstance(place, Join):
        for part in place.join:
            yield from paths_in(part, whole_only)
    elif isinstance(place, Cut) and not (whole_only and place.pattern):
        yield from paths_in(place.field, whole_only)


@lru_cache(64)
def _compiled(fields: tuple[str, ...]) -> re.Pattern[str]:
    def as_regex(field: str) -> str:
        # In a CloudEvent's binary mode, a field travels as a header with a prefix.
        start = "^" if field.partition(".")[0] in (HEADER, KEY) else r"(?:^|\.)(?:ce[_-])?"
        return start + "[^.]*".join(map(re.escape, re.split(r"\*+", field.removeprefix(f"{BODY}."))))

    return re.compile(rf"(?:{'|'.join(map(as_regex, fields))})(?:\.|$)", re.IGNORECASE)
