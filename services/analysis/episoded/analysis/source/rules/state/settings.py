"""Rules on settings that code depends on and nothing provides."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.literals import exact_text
from episoded.analysis.source.code.syntax import (
    ends_in_exit,
    is_constant,
    key_read,
    keyword,
    last_name,
    literal_text,
    start,
    walk_all,
)
from episoded.analysis.source.code.values import Value, is_none
from episoded.analysis.source.facts.mappings import payload_of
from episoded.analysis.source.facts.other_files import words_in
from episoded.analysis.source.facts.state import FILE, STATE
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, function_entity, when_missing
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
_SETTINGS = re.compile("(^|_)(settings|config|cfg|prefs)$", re.I)
_SET_BY_THE_SYSTEM = re.compile(
    "HOME|PATH|USER.*|PWD|SHELL|LANG|TE?MP.*|HOSTNAME|.*APPDATA|(GITHUB|CI|SLURM|XDG)_.*"
)


@book.rule(
    "required-setting-never-set",
    Category.CONFIGURATION_GAP,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="The code that depends on the setting fails or is skipped on every fresh installation.",
    suggested_fix="Write the setting where the others are written. If users supply it, document it and check "
    'for it at the start, or list it under "external" in [tool.episoded.analysis].',
)
def required_setting_never_set(project: Project) -> Iterator[Draft]:
    code = project.code
    needs = [*_required_state(project), *_required_entries(project), *_required_dependencies(project)]
    needs = [need for need in needs if not project.is_external(need[1])]
    if not needs:
        return
    in_data, anywhere = words_in(code.sources.other_files)
    for (kind, key), same in grouped(needs, lambda need: need[:2]).items():
        # A setting that the docs mention is the user's to set, unless the code writes the settings file.
        is_for_users = kind == "environment variable" or (kind == "setting" and not _writes_settings(project))
        if key in (anywhere if is_for_users else in_data) or _is_provided_in_code(project, key):
            continue
        nodes = [node for _, _, node in same]
        yield draft(
            project,
            f"Nothing sets the {kind} {key}",
            f"{code.owner[nodes[0]].name} depends on {key}, which no code or settings file here sets.",
            nodes,
            about=[f"key:{key}", *(function_entity(project, node) for node in nodes)],
            proof=[statement for node in nodes for statement in when_missing(project, node)],
            # A missing variable raises KeyError with its name, so only the documentation is lacking.
            severity=Severity.LOW if kind == "environment variable" else None,
        )


def _required_state(project: Project) -> Iterator[tuple[str, str, ast.AST]]:
    for read in project.accesses:
        if read.operation != "read" or read.store != STATE or not read.key or not project.in_scope(read.node):
            continue
        assert isinstance(read.node, ast.Call)
        is_required = is_constant(keyword(read.node, "required"), True) or "require" in last_name(read.node)
        if (is_required or _gives_up_without(project, read.node)) and not project.may_write(STATE, read.key):
            yield "state key", read.key, read.node


def _required_entries(project: Project) -> Iterator[tuple[str, str, ast.AST]]:
    code = project.code
    for node in (node for function in project.scope for node in function.nodes):
        read = key_read(node)
        key = exact_text(code.local, read[1]) if read else None
        if not read or not key:
            continue
        is_required = isinstance(node, ast.Subscript) and not _is_optional(project, node, key)
        if last_name(read[0]) == "environ":
            if is_required and not _SET_BY_THE_SYSTEM.fullmatch(key.upper()):
                yield "environment variable", key, node
        elif _SETTINGS.search(last_name(read[0])) and (is_required or _gives_up_without(project, node)):
            origins = [value for value in code.values.of(read[0]) if not is_none(value)]
            if origins and all(
                _is_settings_file(project, v) or payload_of(code, v).is_closed for v in origins
            ):
                yield "setting", key, node


def _required_dependencies(project: Project) -> Iterator[tuple[str, str, ast.AST]]:
    needed = grouped(project.conventions.setting_dependencies, lambda entry: entry.key)
    for node in (node for function in project.scope for node in function.nodes if isinstance(node, ast.Dict)):
        for key, value in zip(node.keys, node.values, strict=True):
            for entry in needed.get(literal_text(key) or "", []):
                if entry.value is None or (isinstance(value, ast.Constant) and value.value == entry.value):
                    yield entry.kind, entry.needs, value


def _is_optional(project: Project, node: ast.AST, key: str) -> bool:
    nodes = project.code.owner[node].nodes
    asks_first = sum(literal_text(other) == key and start(other) < start(node) for other in nodes)
    return bool(asks_first) or project.code.is_inside(node, ast.Try)


def _gives_up_without(project: Project, read: ast.AST) -> bool:
    """Whether the code silently returns if the value is missing. Exiting counts as validation."""
    block = when_missing(project, read)
    has_default = isinstance(read, ast.Call) and any(not is_constant(a, None, False) for a in read.args[1:])
    told = any(last_name(node) == "exit" for node in walk_all(block))
    return ends_in_exit(block) and not has_default and not told


def _is_settings_file(project: Project, value: Value) -> bool:
    """Whether this is JSON from a settings file that the project names or writes."""
    if not value.external.startswith("json.load"):
        return False
    slots = [
        step.slot for step in project.timelines.of(project.code.owner[value.node]) if step.kind == "read"
    ]
    names = [key for store, key in slots if store == FILE]
    return any(_SETTINGS.search(Path(key).stem) if key else _writes_settings(project) for key in names)


def _writes_settings(project: Project) -> bool:
    return any(store == FILE and _SETTINGS.search(Path(key).stem) for store, key in project.writes if key)


def _is_provided_in_code(project: Project, key: str) -> bool:
    """Whether the code may set the name: as a key, a keyword argument or a line of a template."""
    code = project.code
    reads = {access.key_node for access in project.accesses if access.operation == "read"}

    def provides(node: ast.AST) -> bool:
        up = code.parent[node]
        if isinstance(node, ast.Constant) and isinstance(up, ast.Assign):
            name = last_name(up.targets[0])
            return any(map(provides, project.mentions.get(name, [])))
        read = key_read(up)
        is_said = up in project.log_calls or isinstance(up, ast.FormattedValue | ast.Compare)
        return not (node in reads or (read and read[1] is node) or is_said)

    assigns = re.compile(rf"(^|[\s{{,]){re.escape(key)}=|\"{re.escape(key)}\" *:")
    in_template = any(key in text and assigns.search(text) for text in project.mentions)
    return in_template or any(map(provides, project.mentions.get(key, [])))
