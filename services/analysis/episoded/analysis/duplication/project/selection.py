"""Selects what to scan: the roots, the descriptor and the files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from episoded.analysis.duplication.model import ScanOptions
from episoded.analysis.duplication.project.descriptor import DEFAULT_PATH, Descriptor, read_descriptor
from episoded.analysis.duplication.project.files import Glob, ProjectFile, list_files, real_path
from episoded.analysis.duplication.reading.languages import SOURCE
from episoded.schemas.errors import InputError

_BUILT_IN_PROFILES = Glob("**/episoded/schemas/profiles/*.toml")


@dataclass(frozen=True)
class Project:
    root_names: dict[Path, str]
    descriptor: Descriptor
    all_files: list[ProjectFile]
    to_scan: list[ProjectFile]


def open_project(options: ScanOptions, notices: list[str]) -> Project | None:
    """None when neither a descriptor nor a profile says what to look for."""
    root_names = _name_roots(options.roots)
    path = _find_descriptor(options.descriptor, list(root_names))
    if path is None and options.profile is None:
        notices.append(
            f"No descriptor at {DEFAULT_PATH}, so nothing was scanned. Write one, or give --profile."
        )
        return None
    name = str(options.descriptor or DEFAULT_PATH)
    descriptor = read_descriptor(path, name, notices) if path else Descriptor()
    excluded = [_exclusion(pattern) for pattern in options.exclude]
    wanted = [] if options.profile else descriptor.text_globs

    spelled = {part for glob in wanted + descriptor.ui_globs for part in glob.parts}
    files = [
        file
        for root, root_name in root_names.items()
        for file in list_files(root, f"{root_name}/" if root_name else "", spelled, notices)
    ]
    for glob in wanted + descriptor.ui_globs + descriptor.registry + excluded:
        if not any(glob.matches(file.parts) for file in files):
            notices.append(f"The glob {glob.pattern} matches no file.")
    if not options.profile and not wanted:
        notices.append(f"{name} has no Text-file globs, so no file was scanned.")

    chosen = [file for file in files if (_is_source(file) if options.profile else file.within(wanted))]
    owning = [path, Path(options.profile) if options.profile else None]
    seen = {real_path(path) for path in owning if path} | {root / DEFAULT_PATH for root in root_names}
    seen |= {
        file.path for file in files if file.within([*descriptor.registry, *excluded, _BUILT_IN_PROFILES])
    }
    return Project(root_names, descriptor, files, _each_once(chosen, seen))


def _is_source(file: ProjectFile) -> bool:
    generated = len(file.parts) > 1 and file.parts[0] in ("build", "dist")
    return file.suffix in SOURCE and not generated and not any(part.startswith(".") for part in file.parts)


def _each_once(files: list[ProjectFile], seen: set[Path]) -> list[ProjectFile]:
    """Drop repeats of one file that is also reached through a link or a second root."""
    kept = [file for file in files if not file.path.is_symlink()]
    links = sorted(set(files) - set(kept), key=lambda file: file.name)
    unique = set()
    for file, real in [(file, file.path) for file in kept] + [(link, real_path(link.path)) for link in links]:
        if real not in seen:
            seen.add(real)
            unique.add(file)
    return [file for file in files if file in unique]


def _exclusion(pattern: str) -> Glob:
    try:
        return Glob(pattern)
    except ValueError as error:
        raise InputError(f"--exclude {pattern}: {error}.") from error


def _name_roots(given: Sequence[Path]) -> dict[Path, str]:
    for root in given:
        if not os.path.isdir(root):  # noqa: PTH112 - Path.is_dir raises on a name that is too long
            fault = "is not a folder" if os.path.lexists(root) else "does not exist"
            raise InputError(f"The project root {root} {fault}. Give a folder as --project-root.")
    roots = list(dict.fromkeys(map(real_path, given)))
    if len(roots) == 1:
        return {roots[0]: ""}
    if len({root.name for root in roots}) == len(roots):
        return {root: root.name for root in roots}
    common = Path(os.path.commonpath(roots)).parent
    return {root: root.relative_to(common).as_posix() for root in roots}


def _find_descriptor(given: Path | None, roots: list[Path]) -> Path | None:
    if given is not None:
        return next(
            (path for path in (given, *(root / given for root in roots)) if os.path.lexists(path)), given
        )
    for root in roots:
        path = root / DEFAULT_PATH
        if os.path.lexists(path):
            if not real_path(path).is_relative_to(root):
                raise InputError(
                    f"{path} leads out of the project root. Name it with --descriptor to use it."
                )
            return path
    return None
