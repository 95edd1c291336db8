"""Sets one episode's figures beside those of others, and decides which differ. Pure."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from statistics import median
from typing import Any, NamedTuple

# Times vary from run to run, so one differs only if it is outside the others' range by both of these.
_TIME_FACTOR, _TIME_MARGIN_SECONDS = 1.5, 0.1


class Unit(StrEnum):
    COUNT = "count"
    SECONDS = "seconds"
    TEXT = "text"


class Key(NamedTuple):
    section: str
    item: str
    measure: str
    unit: Unit


class Row(NamedTuple):
    section: str
    item: str
    measure: str
    unit: Unit
    value: Any
    other: Any
    """The others' median; of text, their most common."""
    lowest: float | None
    highest: float | None
    differs: bool


Figures = Mapping[Key, Any]
SECTIONS = ("episode", "stages", "waits", "agents", "parameters")


def compare_figures(own: Figures, others: Sequence[Figures]) -> list[Row]:
    """A count that an episode lacks is 0, and a time that it lacks is left out."""
    keys = dict.fromkeys(key for figures in (own, *others) for key in figures)
    # An episode with no parameters at all was not read from the monitor, which is not the same as having none.
    with_parameters = [each for each in others if _has_parameters(each)]
    rows = []
    for key in keys:
        if key.section == "parameters":
            row = _text_row(key, own.get(key), [each.get(key) for each in with_parameters])
            rows.append(row._replace(differs=row.differs and _has_parameters(own)))
        elif key.unit == Unit.TEXT:
            rows.append(_text_row(key, own.get(key), [each.get(key) for each in others]))
        elif key.unit == Unit.COUNT:
            rows.append(_number_row(key, own.get(key, 0), [each.get(key, 0) for each in others]))
        else:
            rows.append(_number_row(key, own.get(key), [each[key] for each in others if key in each]))
    items = list(dict.fromkeys((row.section, row.item) for row in rows))
    place = {item: number for number, item in enumerate(items)}
    return sorted(rows, key=lambda row: (SECTIONS.index(row.section), place[row.section, row.item]))


def parameter_figures(parameters: Any) -> dict[Key, str]:
    """One for each value, named by its path."""
    leaves = sorted(_leaves("", parameters)) if parameters else ()
    return {Key("parameters", path, "value", Unit.TEXT): text for path, text in leaves}


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from _leaves(f"{path}.{name}" if path else name, inner)
    else:
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        yield path, whole if isinstance(whole, str) else json.dumps(whole, ensure_ascii=False)


def _has_parameters(figures: Figures) -> bool:
    return any(key.section == "parameters" for key in figures)


def _text_row(key: Key, value: str | None, others: list[str | None]) -> Row:
    usual = Counter(others).most_common(1)[0][0] if others else None
    return Row(*key, value, usual, None, None, bool(others) and value not in others)


def _number_row(key: Key, value: float | None, others: list[float]) -> Row:
    if not others:
        return Row(*key, value, None, None, None, False)
    lowest, highest, usual = min(others), max(others), median(others)
    if value is None:
        differs = False
    elif key.unit == Unit.COUNT:
        differs, usual = not lowest <= value <= highest, int(usual) if usual % 1 == 0 else usual
    else:
        differs = _is_longer(value, highest) or _is_longer(lowest, value)
    return Row(*key, value, usual, lowest, highest, differs)


def _is_longer(seconds: float, than: float) -> bool:
    return seconds > max(than * _TIME_FACTOR, than + _TIME_MARGIN_SECONDS)
