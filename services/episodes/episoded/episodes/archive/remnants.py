"""This part's sections of a remnant: what removed events showed of agents, on which the remaining rows rest."""

from episoded.capture.parsing.times import BEGINNING
from episoded.episodes import tables
from episoded.episodes.agents.reports import Reporter
from episoded.episodes.agents.sessions import apply_reports
from episoded.episodes.archive.format import Section, Sections, all_remnants, as_json
from episoded.episodes.archive.removal import SEEN_REPORTS, Removal
from episoded.store.database import Connection

_REPORT = "agent, namespace, report_type, bucket, at, last_at, received_at, live, kind, dropped, position"
_REPORTS = Section("reports", tables.agent_reports, _REPORT)
_SUBSCRIBERS = Section(
    "subscribers",
    tables.archived_subscribers,
    "agent, namespace, first_at",
    "(agent, namespace) do update set first_at = least(archived_subscribers.first_at, excluded.first_at)",
)
# A receipt or a send may be the first or the last that is known of a session.
_READ_REPORTS = as_json(f"select {_REPORT} from ({SEEN_REPORTS}) seen where bounds_session order by at")
_READ_SUBSCRIBERS = as_json("""
select agent, namespace, first_at from (
    select a.agent, coalesce(e.namespace, '') as namespace, min(a.first_at) as first_at
    from episode_agents a join episodes e using (episode_id) where episode_id = any(:episodes) group by 1, 2
) acted
where exists (select from agent_sessions s where (s.agent, s.namespace, s.witness) = (acted.agent, '', 'broker'))
  and not exists (select from archived_subscribers known
                  where (known.agent, known.namespace) = (acted.agent, acted.namespace)
                    and known.first_at <= acted.first_at)
""")


async def read_remnant(db: Connection, removal: Removal) -> Sections:
    return {
        _REPORTS.name: await _READ_REPORTS.column(db, **removal._asdict()),
        _SUBSCRIBERS.name: await _READ_SUBSCRIBERS.column(db, **removal._asdict()),
    }


async def save_remnant(db: Connection, remnant: Sections) -> None:
    await _REPORTS.save(db, remnant)
    await _SUBSCRIBERS.save(db, remnant)


async def start_from_remnants(db: Connection) -> None:
    """For a rebuild. An agent may be known from them alone, and so its sessions are made at once."""
    agents = set()
    async for remnant in all_remnants(db):
        await save_remnant(db, remnant)
        agents |= {Reporter(row["agent"], row["namespace"], BEGINNING) for row in remnant[_REPORTS.name]}
    await apply_reports(db, agents)
