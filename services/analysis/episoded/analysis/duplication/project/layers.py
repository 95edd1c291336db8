"""Each file's owner layer, and its surface: active code, tests, docs, routes or unloaded code."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from episoded.analysis.duplication.model import Surface
from episoded.analysis.duplication.project.descriptor import Descriptor
from episoded.analysis.duplication.project.files import ProjectFile
from episoded.analysis.duplication.reading.languages import COMPONENTS, PROSE, SCRIPTS, is_template

_CONVENTIONAL = ("views", "pages", "api", "services", "tasks")
_TEST_FOLDERS = frozenset({"tests", "test", "testing", "__tests__"})
_TEST_FILE = re.compile(r"(?:test_.*|tests|conftest)\.py|.*_test\.(?:py|go)|.*\.(?:test|spec)\.\w+")


def _role(file: ProjectFile) -> str | None:
    name = file.parts[-1]
    if _TEST_FILE.fullmatch(name) or not _TEST_FOLDERS.isdisjoint(file.parts[:-1]):
        return "tests"
    if name == "urls.py" or name.endswith("_urls.py"):
        return "routes"
    if file.parts[0] in ("docs", "doc") or (file.suffix in PROSE and not is_template(file)):
        return "docs"
    if is_template(file):
        return "templates"
    return "javascript" if file.suffix in SCRIPTS | COMPONENTS else None


def is_migration(file: ProjectFile) -> bool:
    """A migration records the past. Its values must stay as they are, whoever owns them now."""
    folders = file.parts[:-1]
    return (
        not {"migrations", "migrate", "alembic"}.isdisjoint(folders)
        and file.suffix in (".py", ".sql", ".rb", ".js", ".ts")
        and not {"static", "templates"} & set(folders)
    )


def surface_of(file: ProjectFile, descriptor: Descriptor, loaded: set[ProjectFile]) -> Surface:
    # Without UI globs, every template and script counts as current.
    match _role(file):
        case "tests":
            return Surface.TESTS
        case "routes":
            return Surface.ROUTE_DEFINITION
        case "docs":
            return Surface.DOCS
        case "templates" if descriptor.ui_globs and not file.within(descriptor.ui_globs):
            return Surface.LEGACY
        case "javascript" if descriptor.ui_globs and file not in loaded:
            return Surface.LEGACY
    return Surface.ACTIVE


def owners_of(
    files: Sequence[ProjectFile], descriptor: Descriptor, root_names: Mapping[Path, str]
) -> dict[ProjectFile, str]:
    """Each file's layer. Layers of one name in several roots are separate, and get the root's name."""
    declared, found = {}, {}
    roots_with: dict[str, set[Path]] = defaultdict(set)
    for file in files:
        if name := next((name for name, glob in descriptor.layers if glob.matches(file.parts)), None):
            declared[file] = name
            continue
        names = (*file.parts[:-1], file.parts[-1].partition(".")[0])
        top = file.parts[0] if len(file.parts) > 1 else root_names[file.root] or file.parts[0]
        found[file] = _role(file) or next((name for name in names if name in _CONVENTIONAL), top)
        roots_with[found[file]].add(file.root)
    return declared | {
        file: f"{root_names[file.root]}/{name}" if len(roots_with[name]) > 1 else name
        for file, name in found.items()
    }
