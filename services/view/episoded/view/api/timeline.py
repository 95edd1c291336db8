"""An episode in the shape that the lane view draws: a few parts, each one JSON text from one query.

Rows with the same text values form one group of parallel arrays, and times are microseconds since 1970. PostgreSQL
writes the text, so an episode's size costs the daemon's event loop almost nothing.
"""

from enum import StrEnum
from typing import NamedTuple

from episoded.consumption.account_report import ACCOUNT_JSON, GAP_TOUCHES_EPISODE
from episoded.store.database import Connection


class Part(StrEnum):
    HEAD = "head"
    ACCOUNT = "account"
    LANES = "lanes"
    SPANS = "spans"
    MARKS = "marks"
    VERDICTS = "verdicts"
    LINKS = "links"
    FILES = "files"


class Marks(NamedTuple):
    """A mark is a message as the lane view draws it: its position, time, lane and type."""

    through: int
    """The position of the last message."""
    total: int
    """The episode's message count."""
    json: str


def _times(column: str) -> str:
    return f"array_agg((date_part('epoch', {column}) * 1e6)::bigint) as {column}"


def _rows(query: str) -> str:
    return f"(select coalesce(json_agg(g), '[]') from ({query}) g)"


_NEIGHBOUR = """(
    select n.episode_id from episoded.episodes n
    where (n.started_at, n.episode_id) {side} (e.started_at, e.episode_id)
    order by n.started_at {direction}, n.episode_id {direction} limit 1)"""

_GAPS = f"select * from episoded.gaps g where {GAP_TOUCHES_EPISODE} order by started_at desc limit 1000"

_HEAD = f"""(
select json_build_object(
    'episode', e,
    'earlier', {_NEIGHBOUR.format(side="<", direction="desc")},
    'later', {_NEIGHBOUR.format(side=">", direction="asc")},
    'alerts', {_rows("select * from episoded.alerts where episode_id = $1 order by state, raised_at, alert_id")},
    'tasks', {_rows("select * from episoded.tasks where episode_id = $1 order by created_at, task_id")},
    'findings', {_rows("select * from episoded.findings where episode_id = $1 order by id")},
    'gaps', {_rows(_GAPS)})
from episoded.episodes e where episode_id = $1)"""

_LANES = f"""
select role, kind, task_id, site, exit_evidence, array_agg(participant_id) as participant_id,
       array_agg(lane) as lane, {_times("born_at")}, {_times("exited_at")}
from episoded.participants where episode_id = $1 group by 1, 2, 3, 4, 5"""

# Spans of the phase `handling` are left out, because the part `links` has the same times.
_SPANS = f"""
select phase, outcome, array_agg(participant_id) as participant_id, {_times("started_at")}, {_times("ended_at")}
from episoded.spans where episode_id = $1 and phase <> 'handling' group by 1, 2 order by 1"""

_VERDICTS = """
select verdict, consumer, alert_id, array_agg(position) as position
from episoded.verdicts where episode_id = $1 and verdict <> 'consumed' group by 1, 2, 3"""

_LINKS = f"""
select consumer, evidence, outcome, array_agg(position) as position, {_times("consumed_at")}, {_times("finished_at")}
from episoded.consumptions where episode_id = $1 group by 1, 2, 3"""

_FILES = """
select kind, stage, worker, array_agg(filename) as filename, array_agg(parent) as parent
from episoded.files where episode_id = $1 group by 1, 2, 3"""

_MENTIONS = """
select array_agg(filename) as filename, array_agg(position) as position
from episoded.messages where episode_id = $1 and filename is not null having count(*) > 0"""

_JOB_INPUTS = """
select array_agg(input) as filename, array_agg(participant_id) as participant_id
from episoded.jobs, unnest(inputs) input where episode_id = $1 having count(*) > 0"""

_QUERIES = {
    Part.HEAD: _HEAD,
    Part.ACCOUNT: ACCOUNT_JSON,
    Part.LANES: _rows(_LANES),
    Part.SPANS: _rows(_SPANS),
    Part.VERDICTS: _rows(_VERDICTS),
    Part.LINKS: _rows(_LINKS),
    Part.FILES: (
        f"json_build_object('files', {_rows(_FILES)}, 'mentions', {_rows(_MENTIONS)}, 'readers', {_rows(_JOB_INPUTS)})"
    ),
}

# `total` lets a client notice a message that joined the episode late, at a position that it has already passed.
_MARKS = f"""
with episode as (select message_count as total from episoded.episodes where episode_id = $1),
groups as (
    select lane as sender, msg_type, max(position) as through, array_agg(position) as position, {_times("sent_at")}
    from episoded.messages
    where episode_id = $1 and position > $2 and (select total from episode) is distinct from $3 group by 1, 2)
select through, total, json_build_object('through', through, 'total', total, 'groups', groups)::text as json
from (select coalesce(max(through), $2) as through, coalesce((select total from episode), 0) as total,
             coalesce(json_agg(groups), '[]') as groups from groups) whole"""


async def read_part(db: Connection, episode_id: str, part: Part) -> str:
    if part == Part.MARKS:
        # The planner overestimates the arrays' memory and chooses a sort, which takes a third longer than hashing.
        await db.execute("set local enable_sort = off")
        marks = await read_marks(db, episode_id)
        await db.execute("reset enable_sort")
        return marks.json
    return await db.fetchval(f"select {_QUERIES[part]}::text", episode_id) or "null"


async def read_marks(
    db: Connection, episode_id: str, after: int = 0, known_total: int | None = None
) -> Marks:
    """The marks after position `after`. There are none if the episode still has `known_total` messages."""
    (row,) = await db.fetch(_MARKS, episode_id, after, known_total)
    return Marks(**row)
