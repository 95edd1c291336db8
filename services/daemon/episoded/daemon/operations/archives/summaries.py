"""Puts a summary together from each part's sections, and from the public views."""

import os
from collections.abc import Mapping
from pathlib import Path

from episoded.analysis.episodes import archived as findings
from episoded.capture.registry.copies import as_first_captured
from episoded.consumption.archive import summaries as alerts
from episoded.episodes.archive import summaries as episodes
from episoded.episodes.archive.format import Sections
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.sql.statements import Statement
from episoded.view.compare.figures import AGENTS, STAGES

_ACCOUNTS = """
select *, row_number() over (order by first_at, msg_type, consumer) as number
from episoded.accounts where episode_id = any($1::text[])
"""
_FIGURES = {
    name: f"select episode_id, jsonb_agg(jsonb_build_array({fields}) order by number) from ({query}) f group by 1"
    for name, query, fields in [
        (
            "accounts",
            _ACCOUNTS,
            "msg_type, consumer, announced, seen, consumed, lost, unknown, pending, reason, first_at",
        ),
        (
            "stages",
            STAGES,
            "msg_type, consumer, messages, lost, late, unknown, pending, median_wait, p99_wait",
        ),
        ("agents", AGENTS, "kind, agents, exited"),
    ]
}
_KEYS = Statement("""
select source, kind, key, received_at, null as body, origin, position from episoded_log.events
where position = any(:positions)
""")


async def summarize(db: Connection, files: Mapping[str, Path], own: Mapping[str, list[int]]) -> Sections:
    """Of the episodes that are the keys of `files`. `own` has the positions of their events."""
    ids = list(files)
    summary = (
        await episodes.summarize(db, ids)
        | await alerts.summarize(db, ids)
        | await findings.summarize(db, ids)
    )
    figures = {
        name: {each[0]: each[1] for each in await db.fetch(query, ids)} for name, query in _FIGURES.items()
    }
    ends = await _KEYS.objects(db, Event, positions=[each[end] for each in own.values() for end in (0, -1)])
    keys = {event.position: rf"\x{as_first_captured(event).key.hex()}" for event in ends}
    for row in summary["episodes"]:
        episode = row["episode_id"]
        row |= {name: rows.get(episode, []) for name, rows in figures.items()}
        row["file"] = os.fsencode(files[episode].absolute()).decode(errors="replace")
        if positions := own.get(episode):
            row["first_key"], row["last_key"] = keys[positions[0]], keys[positions[-1]]
    return summary
