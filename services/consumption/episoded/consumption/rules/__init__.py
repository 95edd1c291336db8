"""The policy: expectations, deadlines, verdicts, run faults and alerts. Pure: no clock and no database."""
