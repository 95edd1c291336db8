"""The facts that go into a notice: of an alert, of an incident, or of an episode for its closing summary."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel

from episoded.consumption.account_report import Account, Missing, load_account, load_missing
from episoded.consumption.rules.alerts import AlertKind
from episoded.store.database import Connection

_MOST_FILES = 10
_MOST_AGENTS = _MOST_PARTS = 5
_ALERT = """
select a.*, e.workflow, e.run_id, e.status, e.integrity, (select fault_count from alerts where alert_id = $1)
from episoded.alerts a left join episoded.episodes e using (episode_id) where alert_id = $1
"""
_AT_FAULT = f"""
select f.message, coalesce(m.file_name, m.message_id) as name, m.file_name is not null as is_file
from (select distinct message from faults
      where (episode_id, kind) = ($1, $2) and (msg_type, consumer) is not distinct from ($3::text, $4::text)
        and (episode_id <> '' or namespace = $5)
      order by message limit {_MOST_FILES}) f
join messages m on m.position = f.message order by f.message
"""
_IDLE_LOSS = """
select notice_id as alert_id, l.kind, agent || ' ' || description || ' while idle' as summary, at as raised_at,
       known.namespace, known.kind as consumer, agent as name, hostname, pid, s.last_seen_at, exited_at, exit_evidence,
       exists (select from episoded.mutes m where coalesce(m.kind, l.kind) = l.kind
               and (m.namespace is null or m.namespace = known.namespace)) as muted
from idle_losses l join agent_sessions s using (agent, namespace, witness, born_at)
left join lateral (select namespace, kind from episoded.agents a where a.agent = l.agent
                   order by a.namespace = l.namespace desc nulls last limit 1) known on true
where notice_id = $1
"""
_REASON = "select reason from episoded.verdicts where position = $1 and alert_id = $2 limit 1"
# The agents of the alert's kind, with their last errors. An alert that names no kind is about the run's runner.
_AGENTS = f"""
with errors as (
    select distinct on (agent) agent, error from receipts
    where error is not null and message = any($4::bigint[] || array(
        select position from messages where episode_id = $1 order by sent_at desc limit 5000))
    order by agent, at desc
), taking_part as (
    select participant_id as name, hostname, pid, exited_at, exit_evidence, exit_code, signal, exit_reason, last_seen_at
    from episoded.participants
    where episode_id = $1 and case when $2::text is null then role = 'runner'
        when $2 = '*' then participant_id in (select agent from receipts where message = any($4)) else kind = $2 end
), last_known as (
    select agent, hostname, pid, exited_at, exit_evidence, exit_code, signal, exit_reason, last_seen_at
    from agent_sessions
    where namespace = $3 and coalesce(declared_kind, kind) = $2 and not exists (table taking_part)
    order by alive_until desc limit 1
)
select * from (
    select a.*, coalesce(e.error, (
        select message from episoded.logs where (episode_id, participant_id) = ($1, a.name)
        and level in ('ERROR', 'CRITICAL') order by logged_at desc limit 1)) as error
    from (table taking_part union all table last_known) a left join errors e on e.agent = a.name
) agents order by error is null and exited_at is null, last_seen_at desc, name limit {_MOST_AGENTS}
"""
_EPISODE = """
select e.*, array(select summary from episoded.alerts a where a.episode_id = e.episode_id and state = 'open'
                  order by raised_at, alert_id limit 10) as alerts
from episoded.episodes e where episode_id = $1
"""
_INCIDENT = f"""
with own as (
    select *, alert_id in (select alert_id from pressing_alerts where incident_id = $1) as is_open from episoded.alerts
    where incident_id = $1 and (coalesce(namespace, ''), kind) in (select * from unnest($2::text[], $3::text[]))
), parts as (
    select alerts_in_words(kind, count(*), sum(message_count)::bigint, msg_type, consumer) as words
    from own where is_open or not exists (select from own where is_open)
    group by kind, msg_type, consumer order by sum(message_count) desc, min(raised_at), 1 limit {_MOST_PARTS}
)
select $1 as incident_id, (select cause from episoded.incidents where incident_id = $1),
       count(*) as alerts, count(*) filter (where is_open) as open_alerts,
       count(*) filter (where resolution = 'withdrawn' and kind not in ('agent_lost', 'agent_absent')) as withdrawn,
       count(*) filter (where resolution = 'done') as done,
       count(distinct episode_id) as episodes, sum(message_count)::bigint as messages,
       (array_agg(distinct namespace) filter (where namespace is not null))[:{_MOST_PARTS}] as namespaces,
       (array_agg(distinct episode_id) filter (where episode_id is not null))[:{_MOST_PARTS}] as some_episodes,
       min(raised_at) as opened_at, max(resolved_at) as resolved_at, array(table parts) as parts,
       coalesce(bool_and(muted) filter (where is_open), bool_and(muted)) as muted,
       coalesce(bool_and(acknowledged_at is not null) filter (where is_open), false) as acknowledged,
       coalesce(bool_or(is_open and kind in ('unconsumed', 'failed')), false) as can_resend
from own having count(*) > 0
"""


class Agent(BaseModel):
    name: str
    hostname: str | None = None
    pid: int | None = None
    last_seen_at: datetime | None = None
    exited_at: datetime | None = None
    exit_evidence: str | None = None
    exit_code: int | None = None
    signal: str | None = None
    exit_reason: str | None = None
    error: str | None = None


class Facts(BaseModel):
    """The outbox stores these, so a field that is added needs a default."""

    alert_id: str
    kind: str
    summary: str
    raised_at: datetime
    resolved_at: datetime | None = None
    namespace: str | None = None
    episode_id: str | None = None
    workflow: str | None = None
    run_id: str | None = None
    status: str | None = None
    integrity: str | None = None
    msg_type: str | None = None
    consumer: str | None = None
    message_count: int = 0
    fault_count: int = 1
    earlier_size: int | None = None
    """In a notice of growth: the size in the destination's previous notice."""
    resolution: str | None = None
    resolution_reason: str | None = None
    muted: bool = False
    acknowledged_by: str | None = None
    reason: str | None = None
    files: list[str] = []
    messages: list[str] = []
    """The ids of those at fault that are not about a file."""
    missing: list[Missing] = []
    agents: list[Agent] = []
    incident_id: str | None = None

    @property
    def size(self) -> int:
        """The messages at fault, or else the agents."""
        return self.message_count or self.fault_count


class Summary(BaseModel):
    """The outbox stores these too."""

    episode_id: str
    namespace: str | None
    workflow: str | None
    run_id: str | None
    status: str
    integrity: str
    integrity_reason: str | None
    started_at: datetime
    last_activity_at: datetime
    message_count: int
    open_alerts: int
    alerts: list[str]
    account: Account


class IncidentFacts(BaseModel):
    """Of the alerts that one destination takes. The outbox stores these too."""

    incident_id: str
    cause: str
    alerts: int
    open_alerts: int
    withdrawn: int
    done: int
    episodes: int
    messages: int
    namespaces: list[str] | None
    some_episodes: list[str] | None
    opened_at: datetime
    resolved_at: datetime | None
    parts: list[str]
    """Its open alerts by kind, in words; once it is resolved, all of them."""
    muted: bool
    acknowledged: bool
    can_resend: bool

    @property
    def size(self) -> int:
        return self.alerts + self.messages

    @property
    def is_done(self) -> bool:
        """A lost agent's alert is always withdrawn, which says nothing of the work, so it is in neither count."""
        return self.done > 0 and not self.withdrawn


Subject = Facts | Summary | IncidentFacts


async def load_incident(
    db: Connection, incident_id: str, taken: Sequence[tuple[str, str]]
) -> IncidentFacts | None:
    """`taken` has the namespaces and kinds of alert to count."""
    row = await db.fetchrow(_INCIDENT, incident_id, *zip(*taken, strict=True))
    return None if row is None else IncidentFacts(**row)


async def load_summary(db: Connection, episode_id: str) -> Summary | None:
    row = await db.fetchrow(_EPISODE, episode_id)
    return None if row is None else Summary(**row, account=await load_account(db, episode_id))


async def load_facts(db: Connection, alert_id: str) -> Facts | None:
    """None where a rebuild or an archive has since removed the alert."""
    row = await db.fetchrow(_ALERT, alert_id)
    if row is None:
        idle = await db.fetchrow(_IDLE_LOSS, alert_id)
        return None if idle is None else Facts(**idle, agents=[Agent(**idle)])
    facts = Facts(**row)
    episode, namespace = facts.episode_id or "", facts.namespace or ""
    if facts.kind == AlertKind.MISSING:
        facts.missing = [each for each in await load_missing(db, episode) if each.msg_type == facts.msg_type]
    faults = await db.fetch(_AT_FAULT, episode, facts.kind, facts.msg_type, facts.consumer, namespace)
    facts.files = [fault["name"] for fault in faults if fault["is_file"]]
    facts.messages = [fault["name"] for fault in faults if not fault["is_file"]]
    positions = [fault["message"] for fault in faults]
    if positions:
        facts.reason = await db.fetchval(_REASON, positions[0], alert_id)
    agents = await db.fetch(_AGENTS, episode, facts.consumer, namespace, positions)
    facts.agents = [Agent(**agent) for agent in agents]
    return facts
