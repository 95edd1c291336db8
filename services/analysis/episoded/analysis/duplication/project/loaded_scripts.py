"""Which scripts the current templates load: directly, through a base template, or through an import."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from episoded.analysis.duplication.project.files import ProjectFile
from episoded.analysis.duplication.reading.languages import (
    COMPONENTS,
    SCRIPTS,
    fragments_of,
    is_template,
    read_source,
)
from episoded.analysis.duplication.reading.markup import included_templates
from episoded.analysis.duplication.reading.text import Unreadable

_SCRIPT_ENDINGS = tuple(sorted(SCRIPTS | COMPONENTS))
_IMPLIED_ENDINGS = ("", *_SCRIPT_ENDINGS, "/index.js", "/index.ts")
_SERVED_FROM = ("static", "public", "assets", "templates")


class _Index:
    def __init__(self, files: Iterable[ProjectFile]) -> None:
        self._by_path = {(file.root, "/".join(file.parts)): file for file in files}
        self._by_ending: dict[tuple[str, ...], list[ProjectFile]] = defaultdict(list)
        for file in self._by_path.values():
            for start in range(len(file.parts)):
                self._by_ending[file.parts[start:]].append(file)
        self._asked: set[tuple[str, ...]] = set()

    def beside(self, file: ProjectFile, reference: str) -> list[ProjectFile]:
        path = posixpath.normpath(posixpath.join(*file.parts[:-1], reference))
        places = ((file.root, path + ending) for ending in _IMPLIED_ENDINGS)
        return [self._by_path[place] for place in places if place in self._by_path][:1]

    def newly_served_as(self, reference: str) -> list[ProjectFile]:
        """A URL gives only the end of a file's path, perhaps after a mount point that is no folder."""
        parts = tuple(part for part in reference.split("/") if part not in ("", ".", ".."))
        if parts in self._asked:
            return []
        self._asked.add(parts)
        for ending in (parts, parts[1:]):
            found = self._by_ending.get(ending, [])
            depth = len(ending)
            served = [
                file for file in found if len(file.parts) == depth or file.parts[-depth - 1] in _SERVED_FROM
            ]
            if found:
                return served or found
        return []


def loaded_files(
    current: Iterable[ProjectFile], files: Iterable[ProjectFile], notices: list[str]
) -> set[ProjectFile]:
    index = _Index(file for file in files if file.suffix in _SCRIPT_ENDINGS or is_template(file))
    loaded = set(current)
    pending = list(loaded)
    while pending:
        file = pending.pop()
        try:
            new = set(_referred_to(file, index)) - loaded
        except Unreadable as error:
            notices.append(f"{file.name}: skipped: {error}")
            continue
        loaded |= new
        pending += new
    return loaded


def _referred_to(file: ProjectFile, index: _Index) -> Iterator[ProjectFile]:
    source = read_source(file)
    for name in included_templates(source):
        yield from index.newly_served_as(name)
    for fragment in fragments_of(file, source):
        reference = re.split(r"[?#]", fragment.text, maxsplit=1)[0].replace("{}", "").strip()
        if not fragment.quoted or reference.startswith(("http:", "https:", "//")):
            continue
        if reference.startswith(("./", "../")) and (neighbours := index.beside(file, reference)):
            yield from neighbours
        elif reference.endswith(_SCRIPT_ENDINGS):
            yield from index.newly_served_as(reference)
