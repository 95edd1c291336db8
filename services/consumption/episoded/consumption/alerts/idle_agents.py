"""Makes a notice, and no alert, of each agent that is lost while no episode needs it."""

from collections.abc import Iterable

from episoded.consumption import tables
from episoded.consumption.rules.alerts import Notice
from episoded.consumption.rules.idle_agents import IdleLoss, idle_loss, is_news
from episoded.episodes.agents.session import AgentSession
from episoded.episodes.agents.sessions import SessionChange
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.sql.derived import insert_new
from episoded.store.sql.statements import Statement

_SAVE = insert_new(tables.idle_losses)
_TAKE_IDLE = Statement("""
with taken as (update idle_losses set pending = false where pending returning *)
select notice_id, agent, namespace, witness, born_at, kind, at, description from taken
where not exists (select from episode_sessions o join run_faults f using (episode_id, agent)
                  where o.agent = taken.agent and f.at >= taken.born_at)
""")
_SESSIONS = Statement("""
select * from agent_sessions where agent = :agent and alive_until >= cast(:at as timestamptz) - interval '1 day'
""")
_SAVE_NOTICES = insert_new(tables.notices, Notice._fields)


async def note_lost_agents(db: Connection, changes: Iterable[SessionChange]) -> None:
    await _SAVE.run(db, batch=[loss for _, after in changes if after and (loss := idle_loss(after))])


async def tell_of_idle_agents(db: Connection, watermark: Event, notify: bool) -> None:
    losses, notices = await _TAKE_IDLE.objects(db, IdleLoss), []
    for loss in losses if notify else ():
        sessions = await _SESSIONS.objects(db, AgentSession, agent=loss.agent, at=loss.at)
        if is_news(loss, sessions, watermark.received_at):
            notices.append(Notice(watermark.position, loss.notice_id, "opened"))
    await _SAVE_NOTICES.run(db, batch=notices)
