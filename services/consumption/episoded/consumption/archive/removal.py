"""Deletes this part's rows about messages and episodes that leave the log."""

from collections.abc import Collection

from episoded.episodes.archive.removal import Removal, Renumbered
from episoded.episodes.decoding.messages import is_repeat_id
from episoded.store.database import Connection
from episoded.store.projector.checkpoints import call_for_rebuild
from episoded.store.sql.statements import Statement

_EPISODES, _MESSAGES = "episode_id = any(:episodes)", "message = any(:messages)"
_ALERTS = f"alert_id = any(array(select alert_id from alerts where {_EPISODES}))"
JUDGED = {
    "obligations": _MESSAGES,
    "copies": _MESSAGES,
    "follow_ups": f"""{_MESSAGES} or file = any(array(
        select key from executions join file_rows using (execution_key) where {_EPISODES}))""",
    "unexpected_consumptions": _MESSAGES,
    "interruptions": _MESSAGES,
    "participant_kinds": _EPISODES,
    "absent_agents": _EPISODES,
    "tallies": _EPISODES,
    "missing_ranges": _EPISODES,
    "bridged_gaps": _EPISODES,
    "anchors": _EPISODES,
    "fault_totals": _EPISODES,
    "new_faults": _EPISODES,
    "dirty_episodes": _EPISODES,
    "settled_episodes": _EPISODES,
    "alerted_messages": _ALERTS,
    "alerted_agents": _ALERTS,
    "alerted_holes": _ALERTS,
}
"""Each table with the rows that an archived episode does not have."""
REMOVED = JUDGED | {
    "resends": f"{_EPISODES} and positions[1] = any(:positions)",
    "unreadable_messages": "position = any(:positions)",
}
_DELETE = {table: Statement(f"delete from {table} where {condition}") for table, condition in REMOVED.items()}
_MESSAGES_OF = Statement(f"select position from messages where {_EPISODES}")
_ANY_COUNTED = Statement("""
select exists (select from messages m join tallies using (episode_id, msg_type) where m.position = any(:messages))
""")
_NOTE_CHANGES = Statement("""
update episode_changes set position = (select max(position) from episoded_log.events) where episode_id = any(:episodes)
""")


async def remove_rows(db: Connection, removal: Removal) -> None:
    """Before the rows of the `episodes` projection go."""
    for statement in _DELETE.values():
        await statement.run(db, **removal._asdict())


async def remove_judgements(db: Connection, episodes: Collection[str]) -> None:
    """A rebuild may have judged a message that came while its episode was being archived."""
    messages = await _MESSAGES_OF.column(db, episodes=episodes)
    for table in JUDGED:
        await _DELETE[table].run(db, episodes=episodes, messages=messages)


async def follow_renumbering(db: Connection, renumbered: Collection[Renumbered]) -> None:
    """Findings quote message ids. A tally passes over repeats, and cannot be corrected when one ceases to be one."""
    if renumbered:
        await _NOTE_CHANGES.run(db, episodes={each.episode_id for each in renumbered})
        firsts = [each.position for each in renumbered if not is_repeat_id(each.message_id)]
        if await _ANY_COUNTED.value(db, messages=firsts):
            await call_for_rebuild(db, "consumption")
