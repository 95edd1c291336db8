"""Findings from captured episodes.

`reading` runs the SQL in `queries`, which aggregates each episode into a `Summary`. The `rules` are pure functions
of a summary, and quote it with the helpers in `evidence`. `projection` keeps the table of findings up to date.
`report` builds the full report on one episode, from `report_data` and, if given, the agents' source code.
"""
