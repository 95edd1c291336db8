"""What the rules on source share: drafts that quote code and logs."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from episoded.analysis.findings import Draft
from episoded.analysis.source.code.syntax import is_negative, last_name, walk_all
from episoded.analysis.source.facts.state import Access
from episoded.analysis.source.project import Project
from episoded.schemas.findings import Severity

_LINES_QUOTED, _LOG_LINES_QUOTED, _NAMES_LISTED = 20, 6, 6
_CALLS_FOLLOWED = 3


def draft(
    project: Project,
    title: str,
    description: str,
    nodes: Sequence[ast.AST],
    *,
    about: Iterable[str] = (),
    through: Iterable[ast.AST] = (),
    proof: Iterable[ast.AST] = (),
    severity: Severity | None = None,
) -> Draft:
    """A finding whose first node is where the fault lies.

    A fault in the code under `through`, or in what that calls, can cause this one.
    `proof` is code that runs only when the fault happens.
    """
    code = project.code
    nodes = list(dict.fromkeys(nodes))
    quotes = list(dict.fromkeys(f"{code.place(node)}: {code.code(node)}" for node in nodes))
    if len(quotes) > _LINES_QUOTED:
        quotes[_LINES_QUOTED:] = [f"and {len(quotes) - _LINES_QUOTED} more places"]
    proving = project.logs.lines_of(walk_all(proof))
    logged = list(dict.fromkeys(proving + project.logs.lines_of(nodes)))
    return Draft(
        title,
        description,
        tuple(quotes),
        entities=frozenset(about),
        depends_on=frozenset(_call_path_entities(project, through)),
        is_reachable=any(code.owner[node] not in project.unreachable for node in nodes),
        locations=tuple(dict.fromkeys(map(code.location, nodes))),
        log_positions=tuple(logged[:_LOG_LINES_QUOTED]),
        confirmed=f"{proving[0].file}:{proving[0].line} is written only when this happens"
        if proving
        else None,
        severity=severity,
    )


def _call_path_entities(project: Project, nodes: Iterable[ast.AST]) -> Iterator[str]:
    code = project.code
    inside = [node for node in walk_all(nodes) if isinstance(node, ast.Call)]
    callees = code.called_from(filter(None, map(code.target, inside)), _CALLS_FOLLOWED)
    yield from (
        function_entity(project, node) for node in (*inside[:1], *(callee.node for callee in callees))
    )
    for call in inside:
        yield from (f"destination:{send.destination}" for send in project.sends_at.get(call, ()))


def listed(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    more = len(distinct) - _NAMES_LISTED
    return ", ".join(distinct[:_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")


def key_entity(access: Access) -> str:
    return f"key:{access.key}"


def function_entity(project: Project, node: ast.AST) -> str:
    place = project.code.location(node)
    return f"function:{place.file}:{place.function}"


def when_missing(project: Project, read: ast.AST) -> list[ast.stmt]:
    """The statements that run only if this read finds nothing."""
    code = project.code
    up = code.parent[read]
    holder = last_name(up.targets[0]) if isinstance(up, ast.Assign) else ""
    for mention in [read, *code.owner[read].uses.get(holder, [])]:
        for choice, child in code.enclosing(mention):
            if isinstance(choice, ast.If) and child is choice.test:
                return choice.body if is_negative(choice.test) else choice.orelse
    return []


def is_tested(project: Project, read: ast.AST) -> bool:
    code = project.code
    up = code.parent[read]
    holder = last_name(up.targets[0]) if isinstance(up, ast.Assign) else ""
    mentions = [read, *code.owner[read].uses.get(holder, [])]
    return any(isinstance(c, ast.If) and child is c.test for m in mentions for c, child in code.enclosing(m))
