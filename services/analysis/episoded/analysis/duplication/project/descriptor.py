"""Reads the descriptor: the Markdown file in which a project describes its workflow."""

import difflib
import re
from dataclasses import dataclass, field
from pathlib import Path

from episoded.analysis.duplication.project.files import Glob
from episoded.analysis.duplication.reading.text import Unreadable, read_text
from episoded.schemas.errors import InputError

DEFAULT_PATH = ".engineering/docs/product-workflows.md"

_SPELLINGS = {
    "steps": ("steps", "workflow steps"),
    "labels": ("extra labels", "labels"),
    "tab_ids": ("extra tab ids", "tab ids", "extra tabs"),
    "text_globs": ("text-file globs", "text file globs", "text globs"),
    "ui_globs": ("ui template globs", "frontend template globs"),
    "routes": ("routes", "route shape"),
    "layers": ("owner layers",),
    "registry": ("registry",),
    # Other tools read these from the same file.
    "": (
        "targets",
        "scan targets",
        "template roots",
        "templates",
        "ui script globs",
        "frontend script globs",
    ),
}
_SECTIONS = {heading: section for section, headings in _SPELLINGS.items() for heading in headings}
_ROUTE_KEYS = ("page_prefix", "api_prefix", "scoped_id_param")
_HEADING = re.compile(r" {0,3}(#{1,2})\s+(.*)")
_BULLET = re.compile(r"\s*(?:[-*+•]|\d+[.)])\s+(.*)")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)


@dataclass
class Descriptor:
    labels: list[str] = field(default_factory=list)
    tab_ids: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    route_shape: dict[str, str] = field(default_factory=dict)
    text_globs: list[Glob] = field(default_factory=list)
    ui_globs: list[Glob] = field(default_factory=list)
    layers: list[tuple[str, Glob]] = field(default_factory=list)
    registry: list[Glob] = field(default_factory=list)

    def add(self, section: str, item: str) -> None:
        """Raises ValueError, with the reason, for an item that cannot be read."""
        if not item:
            raise ValueError("it is empty")
        match section:
            case "steps":
                step_id, label, _, path = _fields(item, "id | label | route_name | path")
                self.tab_ids.append(step_id)
                self.labels.append(label)
                self.paths.append(path)
            case "labels":
                self.labels.append(item)
            case "tab_ids":
                self.tab_ids.append(item)
            case "text_globs":
                self.text_globs.append(Glob(item))
            case "ui_globs":
                self.ui_globs.append(Glob(item))
            case "registry":
                self.registry.append(Glob(item))
            case "layers":
                name, pattern = _fields(item, "name | glob")
                self.layers.append((name, Glob(pattern)))
            case "routes":
                key, value = _fields(item, "key | value")
                if key.lower() not in _ROUTE_KEYS:
                    raise ValueError(f"the key must be one of {', '.join(_ROUTE_KEYS)}")
                self.route_shape[key.lower()] = value


def _fields(item: str, shape: str) -> list[str]:
    fields = [part.strip() for part in item.split("|")]
    if len(fields) != shape.count("|") + 1 or not all(fields[:2]):
        raise ValueError(f"write it as {shape}")
    return fields


def read_descriptor(path: Path, name: str, notices: list[str]) -> Descriptor:
    """A row that cannot be read is left out, with a notice that gives its line."""
    try:
        text = read_text(path)
    except Unreadable as error:
        raise InputError(f"The descriptor {path} {error}. Give a Markdown file as --descriptor.") from error
    descriptor, section, fenced = Descriptor(), "", False
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith(("```", "~~~")):
            fenced = not fenced
        elif fenced:
            continue
        elif heading := _HEADING.match(line):
            title = " ".join(heading[2].partition("(")[0].lower().split()).strip("#:* ")
            section = _SECTIONS.get(title, "") if heading[1] == "##" else ""
            near = difflib.get_close_matches(title, _SECTIONS, 1, 0.8)
            if near and not section and _SECTIONS[near[0]]:
                notices.append(f"{name}:{number}: section ignored; did you mean {near[0].capitalize()!r}?")
        elif section and (bullet := _BULLET.match(line)):
            item = _value(bullet[1])
            try:
                descriptor.add(section, item)
            except ValueError as error:
                notices.append(f'{name}:{number}: row "{item}" skipped: {error}')
    return descriptor


def _value(bullet: str) -> str:
    spans = bullet.split("`", 2)
    return " ".join((spans[1] if len(spans) == 3 else " ".join(bullet.split()).partition(" — ")[0]).split())
