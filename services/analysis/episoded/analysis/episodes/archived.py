"""The findings of archived episodes. They are a section of the summary, because they cannot be worked out again."""

from collections.abc import Collection

from episoded.analysis.episodes import tables
from episoded.episodes.archive.format import Section, Sections, only, read_sections
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.sql.statements import Statement

_FINDINGS = Section(
    "findings",
    tables.findings,
    "episode_id, id, rule, subject, title, category, severity, priority_score, cascades_from, description, "
    "evidence, suggested_fix, links",
)
_READ = _FINDINGS.reader("episode_id = any(:episodes) order by episode_id, id")
_SUMMARIES = Statement("""
select e.*, episodes from (
    select position, array_agg(episode_id) as episodes from archived_episodes
    where episode_id = any(:episodes) group by 1
) archived join episoded_log.events e using (position)
""")


async def summarize(db: Connection, episodes: Collection[str]) -> Sections:
    return {_FINDINGS.name: await _READ.column(db, episodes=episodes)}


async def copy_from_summaries(db: Connection, episodes: Collection[str], profiles: Profiles) -> None:
    await profiles.refresh(db)
    for row in map(dict, await _SUMMARIES.rows(db, episodes=episodes)):
        own = set(row.pop("episodes"))
        await _FINDINGS.save(db, only(read_sections(Event(**row), profiles), own))
