"""Gathers the hits of each value, and promotes those that enough active layers repeat."""

from collections import Counter, defaultdict
from typing import NamedTuple

from episoded.analysis.duplication.matching.matcher import Matcher
from episoded.analysis.duplication.matching.routes import Routes
from episoded.analysis.duplication.model import (
    PATTERNS,
    Kind,
    Repeat,
    Scan,
    ScanOptions,
    Surface,
    default_owner,
)
from episoded.analysis.duplication.project.descriptor import Descriptor
from episoded.analysis.duplication.project.layers import is_migration, owners_of, surface_of
from episoded.analysis.duplication.project.loaded_scripts import loaded_files
from episoded.analysis.duplication.project.selection import Project, open_project
from episoded.analysis.duplication.reading.languages import fragments_of, read_source
from episoded.analysis.duplication.reading.text import Unreadable
from episoded.analysis.findings.text import counted
from episoded.schemas.profile import load_profile


class _Hit(NamedTuple):
    file: str
    line: int
    owner: str
    surface: Surface
    other_spelling: str


def detect(options: ScanOptions) -> Scan:
    """Reads the project, and writes nothing."""
    scan = Scan()
    project = open_project(options, scan.notices)
    if project is None:
        return scan
    matcher = _matcher(options, project.descriptor)
    if not matcher:
        scan.notices.append(
            "The workflow declares no step, label, tab id, route or message type to look for."
        )
    for (kind, value), hits in sorted(_gather(project, matcher, scan).items()):
        if value in options.ignore_values:
            continue
        repeat = _repeat(kind, value, hits, _canonical_owner(kind, options, project.descriptor))
        if (
            len(repeat.active_owners) >= options.min_active_owners
            and len(repeat.owners) >= options.min_owners
        ):
            scan.findings.append(repeat)
        elif repeat.count > 1:
            scan.context.append(repeat)
    if options.profile and not scan.files_scanned:
        scan.notices.append("No source file was found to scan.")
    scan.notices = sorted(set(scan.notices))
    return scan


def _matcher(options: ScanOptions, descriptor: Descriptor) -> Matcher:
    if options.profile:
        types = load_profile(options.profile).message_types()
        return Matcher((), dict.fromkeys(types, Kind.MESSAGE_TYPE), Routes((), {}))
    routes = Routes(descriptor.paths, descriptor.route_shape)
    return Matcher(descriptor.labels, dict.fromkeys(descriptor.tab_ids, Kind.TAB_ID), routes)


def _gather(project: Project, matcher: Matcher, scan: Scan) -> dict[tuple[Kind, str], list[_Hit]]:
    descriptor = project.descriptor
    current = [file for file in project.all_files if file.within(descriptor.ui_globs)]
    loaded = loaded_files(current, project.all_files, scan.notices)
    owners = owners_of(project.to_scan, descriptor, project.root_names)
    hits: dict[tuple[Kind, str], list[_Hit]] = defaultdict(list)
    for file in project.to_scan:
        try:
            found = [hit for part in fragments_of(file, read_source(file)) for hit in matcher.hits(part)]
        except Unreadable as error:
            scan.notices.append(f"{file.name}: skipped: {error}")
            continue
        scan.files_scanned += 1
        surface = surface_of(file, descriptor, loaded)
        for kind, value, line, other_spelling in sorted(found):
            if kind not in (Kind.LABEL, Kind.TAB_ID) or not is_migration(file):
                hits[kind, value].append(_Hit(file.name, line, owners[file], surface, other_spelling))
    return hits


def _canonical_owner(kind: Kind, options: ScanOptions, descriptor: Descriptor) -> str:
    if descriptor.registry and kind is not Kind.ROUTE:
        return f"{default_owner(kind)} ({', '.join(glob.pattern for glob in descriptor.registry)})"
    if options.profile:
        return f"{default_owner(kind)} (profile {options.profile})"
    return default_owner(kind)


def _repeat(kind: Kind, value: str, hits: list[_Hit], canonical_owner: str) -> Repeat:
    active = [hit for hit in hits if hit.surface is Surface.ACTIVE]
    first = (active or hits)[0]
    owners = sorted({hit.owner for hit in hits})
    active_owners = sorted({hit.owner for hit in active})
    active_lines: dict[str, set[int]] = defaultdict(set)
    for hit in active:
        active_lines[hit.file].add(hit.line)
    files = {hit.file for hit in hits}
    advice = (
        f"Build this path with the {canonical_owner}: first in the active files, then in the unloaded ones."
        if kind is Kind.ROUTE
        else f"Define this value once, in the {canonical_owner}, and have the active files read it there."
    )
    drifted = {hit.other_spelling: hit for hit in reversed(active) if hit.other_spelling}
    for spelling, hit in sorted(drifted.items()):
        advice += f' It has already drifted to "{spelling}" at {hit.file}:{hit.line}.'
    return Repeat(
        pattern=PATTERNS[kind],
        kind=kind.value,
        value=value,
        file=first.file,
        lineno=first.line,
        count=len(hits),
        owners=owners,
        active_owners=active_owners,
        surface_counts=dict(sorted(Counter(hit.surface.value for hit in hits).items())),
        files=sorted(files),
        active_files=sorted(active_lines),
        deferred_files=sorted(files - active_lines.keys()),
        active_lines={file: sorted(lines) for file, lines in active_lines.items()},
        summary=f"`{value}` has {counted(len(hits), 'hit')} in {counted(len(owners), 'owner layer')}. "
        f"Active: {', '.join(active_owners) or 'none'}.",
        recommendation=advice,
        canonical_owner=canonical_owner,
    )
