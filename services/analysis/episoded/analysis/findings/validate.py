"""Everything that is wrong with an analysis, whoever wrote it: its shape, ids, cascades and scores."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pydantic import ValidationError

from episoded.analysis.findings.cascade import count_descendants
from episoded.analysis.findings.taxonomy import FIXABILITY_BONUS, SEVERITY_WEIGHT
from episoded.analysis.findings.text import one_line
from episoded.schemas.findings import Analysis, Severity

_Findings = dict[int, dict[str, Any]]


def list_faults(document: object) -> list[str]:
    """One line for each fault in parsed JSON. A schema error does not hide the other faults."""
    if not isinstance(document, dict):
        return ["the analysis must be a JSON object"]
    faults = list(_shape_faults(document))
    workflow = document.get("workflow")
    if isinstance(workflow, str) and not re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", workflow):
        faults.append("workflow: must be kebab-case, such as pull-request-review")
    entries = document.get("findings")
    if isinstance(entries, list):
        numbered = [entry for entry in entries if isinstance(entry, dict) and type(entry.get("id")) is int]
        findings = {entry["id"]: entry for entry in numbered}
        faults += _id_faults([entry["id"] for entry in numbered], len(entries))
        faults += _link_faults(findings)
        faults += _graph_faults(findings, document.get("cascade_graph"))
        faults += _score_faults(findings)
        faults += _order_faults(findings, document.get("priority_order"))
    return [one_line(fault) for fault in faults]


def _shape_faults(document: dict[str, Any]) -> Iterator[str]:
    try:
        Analysis.model_validate_json(json.dumps(document), strict=True)
    except ValidationError as error:
        for fault in error.errors():
            key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
            text = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
            yield f"{key.lstrip('.') or 'the analysis'}: {text}"


def _integers(value: object) -> list[int] | None:
    """None for a value of the wrong shape, which is reported already."""
    return value if isinstance(value, list) and all(type(item) is int for item in value) else None


def _parent(finding: dict[str, Any]) -> int | None:
    parent = finding.get("cascades_from")
    return parent if type(parent) is int else None


def _repeated(numbers: list[int]) -> list[int]:
    return [number for number, times in Counter(numbers).items() if times > 1]


def _id_faults(ids: list[int], total: int) -> Iterator[str]:
    for number in _repeated(ids):
        yield f"findings: id {number} is used more than once"
    for number in ids:
        if number > total:
            yield f"findings: ids must run from 1 to {total}, but one is {number}"


def _link_faults(findings: _Findings) -> Iterator[str]:
    for number, finding in findings.items():
        parent = _parent(finding)
        if parent is not None and parent not in findings:
            yield f"finding {number}: cascades_from names {parent}, which is not a finding"
        elif parent is not None:
            siblings = findings[parent].get("cascades_to")
            if isinstance(siblings, list) and number not in siblings:
                yield f"finding {number}: cascades from {parent}, whose cascades_to leaves it out"
        children = _integers(finding.get("cascades_to")) or []
        for child in _repeated(children):
            yield f"finding {number}: cascades_to names {child} more than once"
        for child in children:
            if child not in findings:
                yield f"finding {number}: cascades_to names {child}, which is not a finding"
            elif _parent(findings[child]) != number:
                yield f"finding {number}: cascades to {child}, whose cascades_from is not {number}"


def _graph_faults(findings: _Findings, graph: object) -> Iterator[str]:
    if not isinstance(graph, dict):
        return
    keys = {str(number) for number in findings}
    for key in graph:
        if key not in keys:
            yield f"cascade_graph: {key} is not a finding"
    for number, finding in findings.items():
        edges, children = _integers(graph.get(str(number), [])), _integers(finding.get("cascades_to"))
        if edges is not None and children is not None and sorted(edges) != sorted(children):
            yield f"cascade_graph: {number} leads to {edges}, but its cascades_to is {children}"


def _score_faults(findings: _Findings) -> Iterator[str]:
    parents = {number: _parent(finding) for number, finding in findings.items()}
    for number, below in count_descendants(parents).items():
        severity, score = findings[number].get("severity"), findings[number].get("priority_score")
        if below is None:
            yield f"finding {number}: is its own cause, through a cycle of cascades_from"
        elif severity in list(Severity) and type(score) is int:
            # The file does not hold the size of the fix, so any of the three bonuses will do.
            base = SEVERITY_WEIGHT[Severity(str(severity))] + below
            allowed = sorted(base + bonus for bonus in FIXABILITY_BONUS.values())
            if score not in allowed:
                yield (
                    f"finding {number}: priority_score is {score}, but severity {severity} with "
                    f"{below} downstream gives {allowed[0]} to {allowed[-1]}"
                )


def _order_faults(findings: _Findings, value: object) -> Iterator[str]:
    order = _integers(value)
    if order is None:
        return
    for number in _repeated(order):
        yield f"priority_order: names {number} more than once"
    for number in sorted(set(order) - set(findings)):
        yield f"priority_order: {number} is not a finding"
    for number in sorted(set(findings) - set(order)):
        yield f"priority_order: leaves out finding {number}"
    scores = [(n, findings[n].get("priority_score")) for n in dict.fromkeys(order) if n in findings]
    for (first, higher), (second, lower) in pairwise(scores):
        if type(higher) is int and type(lower) is int and higher < lower:
            yield f"priority_order: {first} (score {higher}) stands before {second} (score {lower})"
