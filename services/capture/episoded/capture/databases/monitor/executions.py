"""Reads all of the monitor's rows about one execution."""

from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from episoded.capture.databases import rows
from episoded.capture.databases.monitor import tables
from episoded.capture.databases.monitor.states import LONGEST_SILENCE, OUTCOMES
from episoded.capture.databases.remote import Refused, Remote, RowSink, SeenRows
from episoded.capture.parsing.payloads import Payload
from episoded.capture.parsing.times import parse_time

# How long after its last message an execution's agents and log lines are looked for.
AFTER_LAST_MESSAGE = timedelta(minutes=30)
_HALF_HOUR = 1800


@dataclass
class ExecutionState:
    """What is kept from one read of an execution to the next."""

    execution_id: str
    runs: list[int] = field(default_factory=list)
    seen: dict[str, SeenRows] = field(default_factory=lambda: defaultdict(dict))
    errors: list[str] = field(default_factory=list)


@dataclass
class Outline:
    """An execution's own row, and where its other rows are to be found."""

    columns: Payload
    shift: timedelta
    started_at: datetime
    last_at: datetime
    senders: list[str]

    @property
    def open(self) -> bool:
        return str(self.columns["status"]).lower() not in OUTCOMES


async def read_outline(remote: Remote, state: ExecutionState) -> Outline | None:
    selected = remote.select(tables.EXECUTIONS, "x")
    query = f"select {selected} from {rows.EXECUTIONS} x where execution_id = $1"
    found = await remote.fetch_objects(query, state.execution_id)
    if not found or not (posted_start := parse_time(found[0]["start_time"])):
        return None
    run_state = await _run_state(remote, state)
    first_at, last_at, senders = None, None, []
    if remote.has(tables.MESSAGES):
        [summary] = await remote.fetch(_MESSAGE_SUMMARY, *_execution_and_runs(state))
        first_at, last_at, senders = summary["first_at"], summary["last_at"], summary["senders"]
        state.runs = state.runs or sorted(int(run) for run in summary["runs"] or ())
    made_at = parse_time(run_state.get("updated_at")) if run_state.get("phase") == "initializing" else None
    shift = _shift(posted_start, first_at or made_at)
    phases = "/".join(str(run_state[name]) for name in ("phase", "state", "substate") if run_state.get(name))
    posted_end = parse_time(found[0].get("end_time")) or posted_start
    return Outline(
        found[0] | {"runs": state.runs, "run_state": phases or None},
        shift,
        posted_start - shift,
        max(posted_end - shift, last_at or posted_end - shift),
        [sender for sender in senders or () if sender],
    )


_MESSAGE_SUMMARY = f"""
select min(sent_at) as first_at, max(sent_at) as last_at, array_agg(distinct sender_agent::text) as senders,
       array_agg(distinct run_id::text) filter (where execution_id = $1 and run_id ~ '^[0-9]{{1,15}}$') as runs
from {rows.MESSAGES} m where {tables.OF_EXECUTION}
"""


def _execution_and_runs(state: ExecutionState) -> tuple[str, list[str]]:
    return state.execution_id, [str(run) for run in state.runs]


async def _run_state(remote: Remote, state: ExecutionState) -> Payload:
    """The state row of the latest run. Only the first read scans the table; later ones start at a known run."""
    if not remote.has(tables.RUN_STATE):
        return {}
    states = await remote.fetch_objects(
        f"select {remote.select(tables.RUN_STATE, 's')} from {tables.RUN_STATE.name} s "
        "where metadata ->> 'execution_id' = $1 and run_number >= $2::bigint order by run_number",
        state.execution_id,
        min(state.runs, default=0),
    )
    state.runs = [row["run_number"] for row in states] or state.runs
    return states[-1] if states else {}


def _shift(posted_start: datetime, monitor_stamp: datetime | None) -> timedelta:
    """How far ahead the times are that the execution's agents posted.

    The monitor takes an agent's local time for New York time. It stamps the first message itself, seconds
    after the posted start, so the difference between the two shows the agent's time zone.
    """
    ahead = (posted_start - (monitor_stamp or posted_start)).total_seconds()
    zone = round(ahead / _HALF_HOUR) * _HALF_HOUR
    is_a_zone = 0 < zone <= 20 * 3600 or (-7 * 3600 <= zone < 0 and zone % 3600 == 0)
    return timedelta(seconds=zone if is_a_zone and -60 <= ahead - zone <= 5 else 0)


async def read_execution(
    remote: Remote, state: ExecutionState, outline: Outline, take: RowSink, polling: bool
) -> int:
    """Returns how many rows changed, not counting agents and log lines, which executions share.

    The execution's own row is appended last, so a log that has that row also has the others.
    """
    seen, state.errors = state.seen, []
    shifted = {"shift": int(outline.shift.total_seconds())} if outline.shift else {}
    context = rows.of_execution(rows.make_row(rows.EXECUTIONS, outline.columns))
    changed, unread = 0, []

    async def attempt(table: str, read: Awaitable[int]) -> int | None:
        try:
            return await read
        except Refused as error:
            state.errors.append(f"{table}: {error}")
            return None

    if remote.has(tables.MESSAGES):
        query = tables.messages(remote, tables.OF_EXECUTION, polling)
        read = remote.changes(
            rows.MESSAGES, query, _execution_and_runs(state), seen[rows.MESSAGES], take, immutable=True
        )
        changed += await read
    for kind, (table, by_run) in tables.files(remote).items():
        count = None
        if by_run and state.runs:
            read = remote.changes(table, by_run, [state.runs], seen[table], take, context=context)
            count = await attempt(table, read)
        changed += count or 0
        unread += [kind] * (count is None)
    if remote.has(tables.AGENTS):
        end = outline.last_at + AFTER_LAST_MESSAGE
        present = [
            outline.columns.get("namespace"),
            outline.senders,
            outline.started_at - LONGEST_SILENCE,
            end,
        ]
        query = tables.agents(remote, tables.PRESENT)
        await attempt(rows.AGENTS, remote.changes(rows.AGENTS, query, present, seen[rows.AGENTS], take))
        if remote.has(tables.LOGS):
            period = [*present, outline.started_at + outline.shift, end + outline.shift]
            query = tables.log_lines(remote)
            read = remote.changes(
                rows.LOGS, query, period, seen[rows.LOGS], take, context=shifted, immutable=True
            )
            await attempt(rows.LOGS, read)
    return changed + await take(
        [rows.make_row(rows.EXECUTIONS, outline.columns | {"unread": unread}, shifted)]
    )
