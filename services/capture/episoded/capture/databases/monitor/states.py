"""What the states in the monitor's rows mean."""

from datetime import timedelta

OUTCOMES = {
    "completed": "completed",
    "failed": "failed",
    "terminated": "terminated",
    "cancelled": "terminated",
}
# An agent that is silent for longer counts as gone. Its row may never say so, because the monitor looks for
# silent agents only when another agent reports.
LONGEST_SILENCE = timedelta(minutes=5)
