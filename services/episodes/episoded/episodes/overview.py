"""What the store holds after a batch. To plan a query costs more than to run it, so steps with no work send none."""

from datetime import datetime
from typing import NamedTuple

from episoded.episodes.agents.subscribers import heard_through
from episoded.episodes.clock import Clock
from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

# It has no parameters, so PostgreSQL keeps its plan.
_LOAD = Statement("""
select (select min(due_at) from episodes where live and due_at is not null) as episode_due_at,
       (select min(due_at) from agent_sessions where live and due_at is not null) as live_session_due_at,
       (select min(due_at) from agent_sessions where not live and due_at is not null) as past_session_due_at,
       (select max(alive_until) from agent_sessions where exited_at is not null or disconnected_at is not null)
           as last_ended_session,
       exists (select from agent_sessions where witness = 'broker') as has_subscribers,
       exists (select from agent_reports where dropped > 0) as has_drops,
       exists (select from sends where outcome = 'failed') as has_failed_sends,
       exists (select from gaps) or exists (select from set_aside) as has_gaps,
       exists (select from executions) as has_executions
""")


class Overview(NamedTuple):
    episode_due_at: datetime | None
    live_session_due_at: datetime | None
    past_session_due_at: datetime | None
    last_ended_session: datetime | None
    """No episode that began later has an agent that exited or is disconnected."""
    has_subscribers: bool
    has_drops: bool
    has_failed_sends: bool
    has_gaps: bool
    has_executions: bool

    @property
    def due_at(self) -> datetime | None:
        """The next instant at which silence would change a live episode or agent."""
        return min(filter(None, (self.episode_due_at, self.live_session_due_at)), default=None)

    def may_end_a_session(self, clock: Clock) -> bool:
        due = {True: self.live_session_due_at, False: self.past_session_due_at}
        return any(at and at <= heard_through(clock, live) for live, at in due.items())


async def load_overview(db: Connection) -> Overview:
    [overview] = await _LOAD.objects(db, Overview)
    return overview
