"""What the states and names in PanDA's rows mean."""

from episoded.capture.databases.rows import Row
from episoded.capture.parsing.names import as_name, cut_down
from episoded.schemas.profile import Profile

# `passed` is not among these: such a task has run its jobs, and waits for post-processing to decide how it ended.
FINAL_TASK = frozenset(
    {"done", "finished", "failed", "aborted", "broken", "exhausted", "cancelled", "closed"}
)
COMPONENTS = ("pilot", "exe", "ddm", "brokerage", "jobdispatcher", "sup", "taskbuffer")


def run_in_name(row: Row, profile: Profile) -> str | None:
    rules, kind = profile.tasks, row.name("processingtype")
    if rules.run_pattern is None or (kind and rules.processing_types and kind not in rules.processing_types):
        return None
    return as_name(cut_down(row.text("taskname"), rules.run_pattern))
