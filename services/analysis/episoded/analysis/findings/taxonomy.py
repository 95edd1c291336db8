"""What severities and fix sizes weigh, and the score that they add up to."""

from episoded.schemas.findings import FixSize, Severity

SEVERITY_WEIGHT = {Severity.CRITICAL: 10, Severity.HIGH: 7, Severity.MEDIUM: 4, Severity.LOW: 1}
FIXABILITY_BONUS = {FixSize.SMALL: 1, FixSize.MEDIUM: 0, FixSize.LARGE: -1}


def is_at_least(severity: Severity, floor: Severity) -> bool:
    return SEVERITY_WEIGHT[severity] >= SEVERITY_WEIGHT[floor]


def priority_score(severity: Severity, descendants: int, fix_size: FixSize) -> int:
    return SEVERITY_WEIGHT[severity] + descendants + FIXABILITY_BONUS[fix_size]
