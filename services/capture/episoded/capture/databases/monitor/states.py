"""What the states in the monitor's rows mean."""

from datetime import timedelta

OUTCOMES = {
    "completed": "completed",
    "failed": "failed",
    "terminated": "terminated",
    "cancelled": "terminated",
}
# The monitor marks a silent agent only when another one reports, so its row may never say that it died.
LONGEST_SILENCE = timedelta(minutes=5)
