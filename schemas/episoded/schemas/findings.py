"""The two files of an analysis. The first has a closed schema, so all else goes into the second."""

from enum import StrEnum

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field


class Category(StrEnum):
    RACE_CONDITION = "race-condition"
    CASCADING_FAILURE = "cascading-failure"
    SILENT_FAILURE = "silent-failure"
    MISSING_INTEGRATION = "missing-integration"
    CONFIGURATION_GAP = "configuration-gap"
    TIMEOUT_INADEQUACY = "timeout-inadequacy"
    STATE_LIFECYCLE_BUG = "state-lifecycle-bug"
    OBSERVABILITY_GAP = "observability-gap"


class Severity(StrEnum):
    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class FixSize(StrEnum):
    """Under 20 lines; 20 to 100; more than that, or a change of design."""

    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Finding(_Closed):
    id: int = Field(ge=1)
    title: str
    category: Category
    severity: Severity
    affected_files: list[str]
    affected_functions: list[str]
    description: str
    evidence: str
    suggested_fix: str
    cascades_from: int | None
    cascades_to: list[int]
    priority_score: int


class ExternalLogEvidence(_Closed):
    worktree_path: str
    identity: str
    log_file: str
    excerpt: str
    timestamp: str


class ExternalContext(_Closed):
    worktrees_scanned: list[str]
    log_evidence: list[ExternalLogEvidence]
    identities_scanned: list[str]


class Analysis(_Closed):
    """The content of `<workflow>-analysis.json`."""

    workflow: str
    analyzed_at: AwareDatetime
    entry_point: str
    source_files_analyzed: list[str]
    log_files_analyzed: list[str] = []
    findings: list[Finding]
    priority_order: list[int]
    cascade_graph: dict[str, list[int]]
    external_context: ExternalContext | None = None


class Location(_Closed):
    """A line of source code."""

    file: str
    line: int
    function: str = ""


class LogPosition(_Closed):
    """A quoted line of a log."""

    file: str
    line: int
    text: str


class StepTable(_Closed):
    """What one step of the method worked out."""

    step: int = Field(ge=1, le=8)
    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""


class NotEvaluated(_Closed):
    rule: str
    reason: str


class Suppressed(_Closed):
    """A place where a rule matched, and a comment or the configuration hides the result."""

    rule: str
    location: Location
    reason: str


class SkippedFile(_Closed):
    path: str
    reason: str


class FindingDetail(_Closed):
    id: int
    rule: str
    fix_size: FixSize
    descendants: int
    impact: str
    confirmed: str | None = Field(
        description="The evidence that a finding from source code happened in a real run."
    )
    locations: list[Location]
    log_positions: list[LogPosition]
    entities: list[str]
    related: list[int] = Field(
        [], description="Findings on the same code, key or destination, outside its cascade."
    )
    is_reachable: bool = Field(True, description="False if no entry point reaches the code.")
    lowered_from: Severity | None = Field(
        None, description="The severity that it would have if it were not ranked last."
    )


class AnalysisDetails(_Closed):
    """The content of `<workflow>-details.json`."""

    symptom: str | None
    findings: list[FindingDetail]
    steps: list[StepTable]
    rules_evaluated: list[str]
    rules_not_evaluated: list[NotEvaluated]
    skipped_files: list[SkippedFile]
    suppressed: list[Suppressed] = []
