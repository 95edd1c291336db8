"""Works out the deadlines that have fallen due, oldest first, and concludes their verdicts."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from episoded.capture.databases.rows import MONITOR
from episoded.capture.parsing.times import BEGINNING
from episoded.consumption.rules.obligations import COLUMNS, Obligation
from episoded.consumption.verdicts import saving as ledger
from episoded.consumption.verdicts.backlog import Queue, deadlines_of
from episoded.consumption.verdicts.participants import Cast, load_casts
from episoded.episodes.clock import Clock
from episoded.episodes.decoding.messages import Witness
from episoded.episodes.profiles import Profiles
from episoded.schemas.profile import ANY
from episoded.store.database import Connection

_PAGE = 5_000
# The deadline has passed on the bus, but the monitor has not been read that far. It shows as pending.
_AWAITING = "awaiting"
_DUE = """
delete from queues where (live and due_at <= $1) or (not live and due_at <= $2)
returning namespace, consumer, within, live
"""
_PENDING = """
from obligations where (namespace, consumer, within, live) = ($1, $2, $3, $4) and verdict = 'pending'
"""
_OLDEST = f"""
select o.*, (select witness = {Witness.COPY:d} from messages where position = o.message),
       (select profile from episodes where episode_id = o.episode_id), x.live, x.unread
from (select {", ".join(COLUMNS)} {_PENDING} and received_at <= $5 order by received_at limit {_PAGE}) o
left join lateral (
    select live, unread from executions where episode_id = o.episode_id order by started_at desc limit 1
) x on true
order by o.received_at
"""
_REQUEUE = f"""
insert into queues select $1, $2, $3, $4, greatest(received_at + within, $5) {_PENDING} order by received_at limit 1
"""
_GAPS = """
select started_at, ended_at, source, reason, healed from gaps
where coalesce(ended_at, 'infinity') >= $1 and started_at <= $2
  and ((live = $3) is not false or source = 'monitor')
order by started_at, source
"""
_DROPS = """
select started_at, ended_at, agent from drops
where namespace in ('', $3) and ended_at >= $1 and started_at <= $2 and grew order by started_at, agent
"""
_RECORDING = """
select distinct coalesce(declared_kind, kind) from lives
where witness = 'record' and namespace in ('', $3) and until >= $1 and born_at <= $2
"""


class _Gap(NamedTuple):
    started_at: datetime
    ended_at: datetime | None
    source: str
    reason: str
    healed: bool


class _Monitored(NamedTuple):
    """What the monitor has to do with an obligation. The last two are null if it never told of the episode."""

    only_a_copy: bool
    profile: int | None
    polled: bool | None
    unread: list[str] | None


@dataclass
class _Doubts:
    """All that might have hidden evidence from us."""

    gaps: list[_Gap]
    drops: list[tuple[datetime, datetime, str]]
    casts: dict[str, Cast]
    recording_kinds: set[str]
    profiles: Profiles

    def about(self, each: Obligation, deadline: datetime) -> str | None:
        cast = self.casts.get(each.episode_id) or Cast()
        for gap in self.gaps:
            overlaps = gap.started_at <= deadline and (gap.ended_at or deadline) >= each.received_at
            if overlaps and gap.source != MONITOR and not (gap.healed and each.follow_up):
                return f"the {gap.source} source was blind before the deadline: {gap.reason}"
        for started_at, ended_at, agent in self.drops:
            kind = cast.declared.get(agent) or self.profiles.in_force(each.live).kind(agent)
            if started_at <= deadline and ended_at >= each.received_at and each.consumer in (ANY, kind):
                return f"{agent} had to drop records at that time"
        if each.match_key:
            return None
        unsought = (
            "it lacks a field that ties a follow-up to it" if each.follow_up else "no follow-up is declared"
        )
        if silent := cast.silent_agent(each.consumer, each.sender):
            return f"{silent} records nothing, and {unsought}"
        recording = self.recording_kinds if each.consumer == ANY else self.recording_kinds & {each.consumer}
        if not each.episode_id and not recording:
            return f"it is in no episode, no such consumer is known to record, and {unsought}"
        return None


def _conclude(
    each: Obligation,
    deadline: datetime,
    doubts: _Doubts,
    monitored: _Monitored,
    row_kind: str | None,
    clock: Clock,
) -> None:
    """Only an obligation whose evidence the bus cannot have brought waits for the monitor."""
    doubt = doubts.about(each, deadline)
    only_a_row = bool(each.match_key and not each.follow_up)
    if doubt or not (only_a_row or monitored.only_a_copy):
        each.conclude(deadline, doubt)
    elif monitored.unread is None:
        each.conclude(deadline, "only the monitor's rows could tell, and none of this episode were read")
    elif row_kind in monitored.unread:
        each.conclude(deadline, f"the monitor's table of {row_kind} files could not be read")
    elif not monitored.polled or deadline <= clock.watermarks.get(MONITOR, BEGINNING):
        each.conclude(deadline, None)
        if only_a_row:
            each.reason = f"no matching file row and {each.reason}"
    elif outage := next((gap for gap in doubts.gaps if gap.source == MONITOR and not gap.ended_at), None):
        each.conclude(deadline, f"the monitor source is blind: {outage.reason}")
    else:
        each.deadline, each.verdict = deadline, _AWAITING


async def sweep(db: Connection, clock: Clock, profiles: Profiles) -> None:
    for row in await db.fetch(_DUE, clock.horizon(True), clock.horizon(False)):
        queue = Queue(*row)
        held_until = await _sweep_queue(db, queue, clock, profiles)
        await db.execute(_REQUEUE, *queue, held_until)


async def _sweep_queue(db: Connection, queue: Queue, clock: Clock, profiles: Profiles) -> datetime | None:
    """Returns the first deadline that has not passed, if it met one."""
    horizon = clock.horizon(queue.live)
    while rows := await db.fetch(_OLDEST, *queue, horizon - queue.within):
        page = [Obligation(*row[: len(COLUMNS)]) for row in rows]
        due = await deadlines_of(db, queue, [each.received_at for each in page], profiles)
        doubts = await _doubts(db, queue, page, due[-1], profiles)
        concluded, held_until = [], None
        for each, deadline, row in zip(page, due, rows, strict=True):
            if each.evidence_at:
                each.conclude(deadline, None)
            elif deadline <= horizon:
                monitored = _Monitored(*row[len(COLUMNS) :])
                kind = await _row_kind(db, each, monitored.profile, profiles)
                _conclude(each, deadline, doubts, monitored, kind, clock)
            else:
                held_until = held_until or deadline
                continue
            concluded.append(each)
        await ledger.replace(db, concluded, concluded)
        if held_until:
            return held_until
    return None


async def _row_kind(db: Connection, each: Obligation, profile: int | None, profiles: Profiles) -> str | None:
    """The kind of file row that would be evidence. Rows count only within an episode."""
    row = None if profile is None else (await profiles.at(db, profile)).profile.expect[each.slot].file_row
    return row.kind if row else None


async def _doubts(
    db: Connection, queue: Queue, page: list[Obligation], end: datetime, profiles: Profiles
) -> _Doubts:
    period = (page[0].received_at, end)
    episodes = {each.episode_id for each in page}
    return _Doubts(
        [_Gap(*row) for row in await db.fetch(_GAPS, *period, queue.live)],
        [(row[0], row[1], row[2]) for row in await db.fetch(_DROPS, *period, queue.namespace)],
        await load_casts(db, episodes),
        {row[0] for row in await db.fetch(_RECORDING, *period, queue.namespace)} if "" in episodes else set(),
        profiles,
    )
