"""Which finding causes which. Each has one parent at most, so the graph is a forest."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from episoded.analysis.findings.rules import Draft, Match

Node = TypeVar("Node", bound=Hashable)
# Keeps the work linear when very many findings are about one thing.
_MOST_HOLDERS = 20


@dataclass(frozen=True)
class Forest:
    """Nodes are positions in the list of matches."""

    parents: dict[int, int | None]
    further_causes: dict[int, list[int]]


def link_causes(matches: Sequence[Match], left_out: Collection[int] = ()) -> Forest:
    """Link each known pair of cause and effect that shares an entity, where the cause came first."""
    holders: dict[tuple[str, str], list[int]] = defaultdict(list)
    for node, match in enumerate(matches):
        for entity in () if node in left_out else match.draft.entities:
            holders[match.rule.id, entity].append(node)

    parents: dict[int, int | None] = dict.fromkeys(range(len(matches)))
    further_causes = {}
    for node in parents:
        possible = [] if node in left_out else _causes(node, matches, holders)
        causes = [cause for cause in possible if node not in ancestry(cause, parents)]
        parents[node] = causes[0] if causes else None
        further_causes[node] = causes[1:]
    return Forest(parents, further_causes)


def _causes(node: int, matches: Sequence[Match], holders: Mapping[tuple[str, str], list[int]]) -> list[int]:
    """The likeliest first: by the rule's own order of causes, then by entities in common."""
    effect = matches[node]
    entities = effect.draft.entities | effect.draft.depends_on
    causes = []
    for rule_id in effect.rule.caused_by:
        shared = Counter(c for entity in entities for c in holders.get((rule_id, entity), ()))
        ranked = sorted((-count, cause) for cause, count in shared.items())
        causes += [cause for _, cause in ranked if _may_precede(matches[cause].draft, effect.draft)]
    return causes


def find_related(matches: Sequence[Match]) -> dict[int, set[int]]:
    """For each finding from source code, the others that share a call path, a key or a destination."""
    holders: dict[str, list[int]] = defaultdict(list)
    for node, match in enumerate(matches):
        for entity in match.draft.entities:
            if match.draft.locations and entity.startswith(("function:", "key:", "destination:")):
                holders[entity].append(node)
    related: dict[int, set[int]] = defaultdict(set)
    for node, match in enumerate(matches):
        for entity in match.draft.entities | match.draft.depends_on:
            for other in holders.get(entity, [])[:_MOST_HOLDERS]:
                if other != node:
                    related[node].add(other)
                    related[other].add(node)
    return related


def _may_precede(cause: Draft, effect: Draft) -> bool:
    return cause.at is None or effect.at is None or cause.at <= effect.at


def ancestry(node: Node, parents: Mapping[Node, Node | None]) -> set[Node]:
    """The node and all above it. Safe on a cycle, which a file from elsewhere may have."""
    line: set[Node] = set()
    current: Node | None = node
    while current is not None and current not in line:
        line.add(current)
        current = parents.get(current)
    return line


def count_descendants(parents: Mapping[Node, Node | None]) -> dict[Node, int | None]:
    """How many nodes lie below each one; None for a node on a cycle."""
    waiting = Counter(parent for parent in parents.values() if parent in parents)
    below = dict.fromkeys(parents, 0)
    ready = [node for node in parents if not waiting[node]]
    while ready:
        node = ready.pop()
        parent = parents[node]
        if parent is not None and parent in parents:
            below[parent] += below[node] + 1
            waiting[parent] -= 1
            if not waiting[parent]:
                ready.append(parent)
    return {node: None if waiting[node] else count for node, count in below.items()}
