"""Reads the summaries of many episodes with a fixed number of statements."""

from collections.abc import Collection

from episoded.analysis.episodes import queries
from episoded.analysis.episodes.reading import agents, follow_ups, interruptions, messages, work
from episoded.analysis.episodes.reading.rows import Summaries, fields_of
from episoded.analysis.episodes.summary import Summary
from episoded.episodes.clock import FOREVER
from episoded.episodes.gaps.coverage import may_hide_the_end
from episoded.episodes.gaps.storage import load_gaps
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection


async def read_summaries(db: Connection, episodes: Collection[str], profiles: Profiles) -> Summaries:
    summaries = await _read_episodes(db, episodes, profiles)
    if summaries:
        # The order matters, because later steps use the flows, sessions and faults of earlier ones.
        await messages.read_flows(db, summaries)
        await agents.read_sessions(db, summaries)
        await messages.read_other_faults(db, summaries)
        await messages.read_missing(db, summaries)
        await follow_ups.read_fan_outs(db, summaries)
        await follow_ups.read_shared_work(db, summaries)
        await interruptions.read_interruptions(db, summaries)
        await messages.read_unconsumed(db, summaries)
        await messages.read_backlogs(db, summaries)
        await agents.read_logs(db, summaries)
        await agents.read_other_namespaces(db, summaries)
        await work.read_tasks(db, summaries)
        await work.read_failed_files(db, summaries)
    return summaries


async def _read_episodes(db: Connection, episodes: Collection[str], profiles: Profiles) -> Summaries:
    rows = await db.fetch(queries.EPISODES, episodes)
    gaps = await load_gaps(db, min(row["last_received_at"] for row in rows), FOREVER) if rows else []
    return {
        row["episode_id"]: Summary(
            profile=(await profiles.at(db, row["profile_position"])).profile,
            episode_id=row["episode_id"],
            may_have_missed_messages=row["messages_unread"]
            or may_hide_the_end(
                gaps, row["last_received_at"], row["silence_limit"], row["live"], row["episode_id"]
            ),
            **fields_of(row, "profile_position", "messages_unread", "last_received_at", "silence_limit"),
        )
        for row in rows
    }
