"""Findings from captured episodes.

`read_summaries` has PostgreSQL aggregate each episode into a `Summary`, and `RULES` are pure functions of that.
`FindingsProjection` keeps the table `findings`; `report.analyze_episode` gives a full report.
"""
