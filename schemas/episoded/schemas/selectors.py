"""Selectors: how a profile names a value in a message's body or on its envelope."""

from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationInfo

from episoded.schemas.values import Name, Pattern, Strict

BODY, DESTINATION, HEADER, KEY = "$body", "$destination", "$header", "$key"
WRITTEN = "written"
"""The validation context of a file. A profile in the log is never refused for what only looks like a slip."""

_MEANT = {
    **dict.fromkeys((DESTINATION, "$dest", "$topic", "$queue"), DESTINATION),
    KEY: KEY,
    HEADER: f"{HEADER}.NAME",
}
_SHAPES = 'write a field\'s name, { field = "…", pattern = \'…\' } or { join = ["…", "…"], with = "." }'


def _check_path(path: str, info: ValidationInfo) -> str:
    start, _, rest = path.partition(".")
    is_known = path in (DESTINATION, KEY) or (rest and start in (BODY, HEADER, KEY))
    if info.context == WRITTEN and path.startswith("$") and not is_known:
        word = start.lower().partition(":")[0].partition("[")[0]
        for close in get_close_matches(word, _MEANT, n=1, cutoff=0.85):
            raise ValueError(
                f'"{path}" is no selector; write "{_MEANT[close]}", or "{BODY}.{path}" for a field of the body'
            )
    return path


FieldPath = Annotated[Name, AfterValidator(_check_path)]
"""Keys of the body joined by dots; or `$destination`, `$key` or `$header.NAME`."""


def _read_table(value: Any, info: ValidationInfo) -> Any:
    """Picks the model by its keys, so that an error names the key and not each model that was tried."""
    if isinstance(value, str):
        if not 0 < len(value) <= 200 or "\0" in value:
            raise ValueError("a field's name has from 1 to 200 characters, and no NUL")
        return _check_path(value, info)
    if isinstance(value, Cut | Join):
        return value
    if not isinstance(value, dict) or not value.keys() & {"field", "join"}:
        raise ValueError(_SHAPES)
    if "join" not in value:
        return Cut.model_validate(value, context=info.context)
    joined = Join.model_validate({key: value[key] for key in value if key != "pattern"}, context=info.context)
    return Cut(field=joined, pattern=value["pattern"]) if "pattern" in value else joined


class Cut(Strict):
    """A field of a message, perhaps cut down."""

    field: "Place" = Field(
        description="A key, or keys joined by dots; `$destination`, `$key` or `$header.NAME`; or another "
        "selector."
    )
    pattern: Pattern | None = Field(
        None, description="Keeps what its groups match, joined together; with no group, the whole match."
    )

    def __str__(self) -> str:
        return str(self.field)


class Join(Strict):
    """Several selectors as one value. There is none unless each of them has one."""

    model_config = ConfigDict(serialize_by_alias=True)

    join: Annotated[tuple["Place", ...], Field(min_length=1)]
    separator: Annotated[str, Field(alias="with", max_length=20)] = "."

    def __str__(self) -> str:
        return " + ".join(map(str, self.join))


Place = Annotated[str | Cut | Join, BeforeValidator(_read_table)]
"""Any selector. A plain path stays a string."""
Cut.model_rebuild()
Join.model_rebuild()


def _as_cut(value: Any, info: ValidationInfo) -> Cut:
    place = _read_table(value, info)
    return place if isinstance(place, Cut) else Cut(field=place)


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Selector = Annotated[Cut, BeforeValidator(_as_cut, json_schema_input_type=str | Cut | Join)]
"""Any selector, always as a `Cut`."""
Places = Annotated[tuple[Place, ...], BeforeValidator(as_list, json_schema_input_type=Place | list[Place])]
"""One selector, or a list of them."""
_PLACES: TypeAdapter[Any] = TypeAdapter(Annotated[tuple[Place, ...], Field(min_length=1)])


def _read_group(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, list | tuple):
        return _PLACES.validate_python(value, context=info.context)
    return _read_table(value, info)


_Group = Annotated[str | Cut | Join | tuple[Place, ...], BeforeValidator(_read_group)]
Groups = Annotated[tuple[_Group, ...], BeforeValidator(as_list, json_schema_input_type=Place | list[_Group])]
"""Like `Places`, but an entry may be a list of selectors."""
