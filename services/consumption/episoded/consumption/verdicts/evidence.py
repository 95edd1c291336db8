"""Draws up the obligations of messages, and weighs each against its receipts and follow-ups."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.capture.parsing.times import REORDERING
from episoded.consumption.rules.expectations import Stored
from episoded.consumption.rules.obligations import COLUMNS, Answer, Heard, Obligation
from episoded.consumption.verdicts import saving as ledger
from episoded.consumption.verdicts.context import Stages
from episoded.episodes.decoding.messages import Message
from episoded.store.database import Connection, columns

_OBLIGATION = ", ".join(f"o.{name}" for name in COLUMNS)
_WITHDRAW = """
with unanswered as (delete from answers where message = any($1::bigint[]) returning match_key, episode_id)
select distinct * from unanswered
"""
_UNOBLIGE = f"delete from obligations o where message = any($1::bigint[]) returning {_OBLIGATION}"
# A follow-up counts in its original's episode, or where either has none.
_CONCERNED = f"""
select {_OBLIGATION} from obligations o where message = any($1::bigint[])
union
select {_OBLIGATION} from unnest($2::bytea[], $3::text[]) as n (match_key, episode_id)
join obligations o on o.match_key = n.match_key and o.episode_id in (n.episode_id, '')
union
select {_OBLIGATION} from obligations o where match_key = any($4::bytea[])
"""
_LOOSE = """
a.match_key = n.match_key and a.received_at >= n.loosely_after and a.message <> n.message
and (select n.namespace in ('', coalesce(m.namespace, n.namespace)) from messages m where m.position = a.message)
order by a.received_at limit 1
"""
_FIRST_ANSWERS = f"""
select n.message, n.slot, first.message, first.received_at
from unnest($1::bigint[], $2::smallint[], $3::bytea[], $4::text[], $5::text[], $6::timestamptz[], $7::timestamptz[])
     as n (message, slot, match_key, episode_id, namespace, not_before, loosely_after)
cross join lateral (
    (select a.message, a.received_at from answers a
     where (a.match_key, a.episode_id) = (n.match_key, n.episode_id) and n.episode_id <> ''
       and a.received_at >= coalesce(n.not_before, '-infinity') and a.message <> n.message
     order by a.received_at limit 1)
    union all
    (select a.message, a.received_at from answers a where n.episode_id <> '' and a.episode_id = '' and {_LOOSE})
    union all
    (select a.message, a.received_at from answers a where n.episode_id = '' and {_LOOSE})
    order by received_at limit 1
) first
"""
_RECEIPTS = """
select r.message, m.episode_id, m.live, m.namespace, m.msg_type, m.destination, m.sender,
       r.agent, r.outcome, r.first_received_at, r.received_at, r.error
from receipts r join messages m on m.position = r.message
where r.message = any($1::bigint[]) and (r.namespace = m.namespace) is not false
"""
_FOLLOW_UPS_LAST = (timedelta(), timedelta(hours=1))
_CLEAR_INTRUSIONS = "delete from intrusions where message = any($1::bigint[]) returning *"


class _FollowUp(NamedTuple):
    """A row of `answers`."""

    message: int
    match_key: bytes
    episode_id: str
    received_at: datetime
    namespace: str
    consumer: str | None


class Intrusion(NamedTuple):
    message: int
    consumer: str
    episode_id: str
    namespace: str
    msg_type: str | None
    agent: str
    received_at: datetime
    live: bool


async def weigh(
    db: Connection,
    stages: Stages,
    new: Sequence[Message],
    again: Sequence[Stored],
    receipted: Collection[int],
    filed: Collection[tuple[bytes, str]] = (),
) -> None:
    """Takes in `new` messages, stored ones to be judged `again`, and messages whose receipts changed."""
    withdrawn: list[Obligation] = []
    answered = set(filed)
    if positions := [message.position for message in again]:
        answered.update((row[0], row[1]) for row in await db.fetch(_WITHDRAW, positions))
        withdrawn = [Obligation(*row) for row in await db.fetch(_UNOBLIGE, positions)]
        await ledger.recount(db, {each.episode_id for each in withdrawn})

    admitted: list[Message | Stored] = [*new, *again]
    await stages.load(db, [message.episode_id for message in admitted])
    fresh, answers = _draw_up(stages, admitted)
    if answers:
        await db.copy_records_to_table("answers", records=answers)
        answered.update((answer.match_key, answer.episode_id) for answer in answers)
    stored = await _concerned(db, receipted, answered)

    weighed = fresh + [copy(each) for each in stored]
    heard = await _hear(db, stages, {*receipted, *positions}, {each.message for each in stored})
    first_answers = await _first_answers(db, weighed)
    for each in weighed:
        each.weigh(heard.get(each.message, ()), first_answers.get((each.message, each.slot)))

    pairs = [pair for pair in zip(stored, weighed[len(fresh) :], strict=True) if _differ(*pair)]
    old, changed = [pair[0] for pair in pairs], fresh + [pair[1] for pair in pairs]
    await ledger.replace(db, old, changed)
    await ledger.enqueue(db, changed)
    await ledger.reopen_behind(db, withdrawn + old + changed)
    # A follow-up is progress of its own for as long as its original is unknown.
    claimed, taken_in = {each.match_key for each in weighed}, {answer.message for answer in answers}
    unmatched = [
        answer.received_at for answer in answers if answer.consumer and answer.match_key not in claimed
    ]
    matched = [
        each.progress_at for each in (*fresh, *withdrawn) if each.answer and each.answer not in taken_in
    ]
    await ledger.reopen_around(
        db, unmatched + [at + delay for at in matched if at for delay in _FOLLOW_UPS_LAST]
    )


def _differ(old: Obligation, new: Obligation) -> bool:
    """Whether the evidence changed. The weighed copy has lost any verdict that came from its deadline."""
    same = (old.answer, old.evidence_at, old.progress_at) == (new.answer, new.evidence_at, new.progress_at)
    return not same or (new.reason is not None and new.reason != old.reason)


def _draw_up(
    stages: Stages, messages: Iterable[Message | Stored]
) -> tuple[list[Obligation], list[_FollowUp]]:
    obligations: list[Obligation] = []
    answers = []
    for message in messages:
        expectations, workflow, cast, run_id = stages.of(message.episode_id, message.live)
        obligations += expectations.obligations(message, workflow, cast)
        for key, consumer in expectations.answers(message, workflow, cast).items():
            episode, at = message.episode_id or "", message.received_at
            answers.append(_FollowUp(message.position, key, episode, at, message.namespace or "", consumer))
            # It names one execution and another's run, so its original may lie in either.
            if run_id and message.run_id and message.run_id != run_id:
                answers.append(answers[-1]._replace(episode_id="", consumer=None))
    return obligations, answers


async def _concerned(
    db: Connection, receipted: Collection[int], answered: set[tuple[bytes, str]]
) -> list[Obligation]:
    if not receipted and not answered:
        return []
    placed = columns(pair for pair in answered if pair[1]) or [(), ()]
    unplaced = [key for key, episode in answered if not episode]
    return [Obligation(*row) for row in await db.fetch(_CONCERNED, receipted, *placed, unplaced)]


async def _first_answers(db: Connection, obligations: list[Obligation]) -> dict[tuple[int, int], Answer]:
    sought = [
        (o.message, o.slot, o.match_key, o.episode_id, o.namespace, o.not_before, o.received_at - REORDERING)
        for o in obligations
        if o.match_key
    ]
    rows = await db.fetch(_FIRST_ANSWERS, *columns(sought)) if sought else []
    return {(row[0], row[1]): Answer(row[2], row[3]) for row in rows}


async def _hear(
    db: Connection, stages: Stages, changed: set[int], others: set[int]
) -> dict[int, list[Heard]]:
    """The receipts of these messages. For the `changed` ones, notes who acted out of turn."""
    if not changed and not others:
        return {}
    rows = await db.fetch(_RECEIPTS, changed | others)
    await stages.load(db, [row[1] for row in rows])
    heard = defaultdict(list)
    intrusions: dict[tuple[int, str], Intrusion] = {}
    for message, episode, live, namespace, msg_type, destination, sender, agent, *receipt in rows:
        expectations, workflow, cast, _ = stages.of(episode, live)
        each = Heard(agent, expectations.kind(agent, cast), *receipt)
        heard[message].append(each)
        acted = each.outcome == "handled" and message in changed and agent != sender
        if acted and not expectations.allows(each.kind, msg_type, workflow, destination):
            found = Intrusion(
                message, each.kind, episode or "", namespace or "", msg_type, agent, each.received_at, live
            )
            intrusions[found[:2]] = min(found, intrusions.get(found[:2], found))
    if changed:
        before = {Intrusion(*row) for row in await db.fetch(_CLEAR_INTRUSIONS, changed)}
        if intrusions:
            await db.copy_records_to_table("intrusions", records=intrusions.values())
        await ledger.recount(
            db, {each.episode_id for each in before.symmetric_difference(intrusions.values())}
        )
    return heard
