"""A report as SARIF 2.1.0, which code-scanning services show beside the code."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Collection, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from episoded.analysis.findings.assemble import Report
from episoded.analysis.findings.baseline import identity
from episoded.analysis.findings.output.files import write_texts
from episoded.schemas.findings import Finding, FindingDetail, Location, Severity

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {
    Severity.CRITICAL: "error",
    Severity.HIGH: "error",
    Severity.MEDIUM: "warning",
    Severity.LOW: "note",
}


def write_sarif(report: Report, path: Path, files: Mapping[str, Path], known: Collection[int] | None) -> None:
    """`files` maps the report's paths to those on disk. `known` holds the ids found in a baseline, if any."""
    here = Path.cwd().resolve()
    # Services look for a path from the top of the checkout, which is where CI runs the command.
    paths = {
        name: file.relative_to(here).as_posix() for name, file in files.items() if file.is_relative_to(here)
    }
    text = json.dumps(_document(report, paths, known), indent=2) + "\n"
    write_texts(path.parent, {path.name: text}, "--sarif")


def _document(report: Report, paths: Mapping[str, str], known: Collection[int] | None) -> dict[str, Any]:
    details = report.details
    rules: dict[str, dict[str, Any]] = {}
    results = []
    seen: Counter[tuple[str, ...]] = Counter()
    for finding, detail in zip(report.analysis.findings, details.findings, strict=True):
        rules.setdefault(detail.rule, _rule(finding, detail))
        seen[identity(finding)] += 1
        fingerprint = json.dumps([identity(finding), seen[identity(finding)]])
        result = _result(finding, detail, paths)
        result["ruleIndex"] = list(rules).index(detail.rule)
        result["partialFingerprints"] = {"episoded/v1": hashlib.sha256(fingerprint.encode()).hexdigest()}
        if known is not None:
            result["baselineState"] = "unchanged" if finding.id in known else "new"
        results.append(result)
    notices = [f"{entry.rule} was not evaluated: {entry.reason}" for entry in details.rules_not_evaluated]
    notices += [f"{entry.path} was skipped: {entry.reason}" for entry in details.skipped_files]
    invocation = {
        "executionSuccessful": True,
        "toolExecutionNotifications": [{"level": "warning", "message": _message(text)} for text in notices],
    }
    driver = {"name": "episoded", "version": version("episoded"), "rules": list(rules.values())}
    run = {"tool": {"driver": driver}, "invocations": [invocation], "results": results}
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(finding: Finding, detail: FindingDetail) -> dict[str, Any]:
    return {
        "id": detail.rule,
        "shortDescription": _message(detail.rule.replace("-", " ").capitalize()),
        "fullDescription": _message(detail.impact),
        "help": _message(finding.suggested_fix),
        "properties": {"tags": [finding.category]},
    }


def _result(finding: Finding, detail: FindingDetail, paths: Mapping[str, str]) -> dict[str, Any]:
    places = [_location(place, paths) for place in detail.locations]
    return {
        "ruleId": detail.rule,
        "level": _LEVELS[finding.severity],
        "message": _message(f"{finding.title}. {finding.description}"),
        "locations": places[:1],
        "relatedLocations": [place | {"id": number} for number, place in enumerate(places[1:], start=1)],
        "properties": finding.model_dump(
            mode="json", include={"id", "severity", "category", "priority_score", "cascades_from"}
        ),
    }


def _location(place: Location, paths: Mapping[str, str]) -> dict[str, Any]:
    uri = quote(os.fsencode(paths.get(place.file, place.file)))
    physical = {"artifactLocation": {"uri": uri}, "region": {"startLine": place.line}}
    return {"physicalLocation": physical, "logicalLocations": [{"fullyQualifiedName": place.function}]}


def _message(text: str) -> dict[str, str]:
    # In SARIF a single brace starts a placeholder, and a square bracket starts a link.
    return {"text": text.translate({ord("{"): "{{", ord("}"): "}}", ord("["): "\\[", ord("]"): "\\]"})}
