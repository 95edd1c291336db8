"""Which of the project's files an import means."""

import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from episoded.analysis.source.code.files import SourceFile


class Modules:
    """A module is named by its path without `.py`, so that a folder with no `__init__.py` is one too."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        self._files = {self.path_of(file): file for file in files}
        self._known: set[Path] = set(self._files)
        for file in files:
            self._known.update(file.root / folder for folder in file.relative.parents)
        packages = {path for path, file in self._files.items() if file.relative.name == "__init__.py"}
        self._tops: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(self._known):
            if path.parent not in packages and path.name not in sys.stdlib_module_names:
                self._tops[path.name].append(path)

    @staticmethod
    def path_of(file: SourceFile) -> Path:
        path = file.root / file.relative
        return path.parent if path.name == "__init__.py" else path.with_suffix("")

    def file_at(self, module: Path) -> SourceFile | None:
        return self._files.get(module)

    def exists(self, module: Path) -> bool:
        return module in self._known

    def find(self, dotted: str, importer: SourceFile, level: int = 0) -> Path | None:
        """The module of this name. If several match, the one nearest to the importing file."""
        here = importer.root / importer.relative
        parts = [part for part in dotted.split(".") if part]
        if level:
            options = [folder.joinpath(*parts) for folder in here.parents[level - 1 : level]]
        elif parts and (sibling := here.parent.joinpath(*parts)) in self._files and parts[0] in self._tops:
            options = [sibling]
        else:
            options = [top.joinpath(*parts[1:]) for top in self._tops.get(dotted.partition(".")[0], ())]
        options = [option for option in options if option in self._known]
        return max(
            options, key=lambda o: (o in self._files, len(os.path.commonpath([o, here]))), default=None
        )
