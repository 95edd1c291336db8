"""The monitor's tables, and the query for each one's rows of one execution."""

from episoded.capture.databases import rows
from episoded.capture.databases.remote import Remote, Table

EXECUTIONS = Table(
    rows.EXECUTIONS, "execution_id start_time status", "namespace end_time parameter_values executed_by"
)
RUN_STATE = Table("swf_run_state", "run_number metadata", "phase state substate updated_at")
MESSAGES = Table(
    rows.MESSAGES,
    "message_id message_content sent_at run_id execution_id message_type sender_agent",
    "queue_name",
)
AGENTS = Table(
    rows.AGENTS,
    "instance_name namespace created_at last_heartbeat",
    "status operational_state description updated_at pid hostname",
)
SUBSCRIBERS = Table("swf_subscribers", "subscriber_name")
RUNS = Table("swf_runs", "run_id run_number")
STF_FILES = Table(rows.STF_FILES, "file_id run_id stf_filename created_at", "status metadata file_size_bytes")
TF_FILES = Table(
    rows.TF_FILES, "tf_file_id stf_file_id tf_filename created_at", "status metadata file_size_bytes"
)
SLICES = Table(
    rows.SLICES,
    "id run_number slice_id created_at",
    "status metadata retries assigned_worker assigned_at completed_at",
    optional="fastmon_file_id tf_filename stf_filename",
)
LOGS = Table(rows.LOGS, "id instance_name timestamp", "levelname message extra_data")
TABLES = [EXECUTIONS, RUN_STATE, MESSAGES, AGENTS, SUBSCRIBERS, RUNS, STF_FILES, TF_FILES, SLICES, LOGS]

# A poll skips the newest messages, so that the broker's delivery usually reaches the log before the monitor's copy.
_NOT_JUST_STORED = "m.sent_at not between now() - interval '1 second' and now() + interval '1 second'"
_OF_RUNS = (
    f"{RUNS.name} run join {STF_FILES.name} s on s.run_id = run.run_id and run.run_number = any($1::bigint[])"
)
OF_EXECUTION = "(m.execution_id = $1 or m.run_id = any($2::text[]))"
# $1 is the namespace, $2 the senders, and $3 to $4 the period.
PRESENT = """
(a.namespace = $1 or a.instance_name = any($2::text[])) and a.created_at <= $4
and coalesce(a.last_heartbeat, a.created_at) >= $3
"""
# The only index on `sent_at` begins with `message_type`, so a search by time must list every type.
_TYPES = f"""
array(with recursive types (name) as (
    select min(message_type) from {MESSAGES.name}
    union all
    select (select min(message_type) from {MESSAGES.name} where message_type > name) from types where name is not null
) table types)
"""
IN_PERIOD = f"m.message_type = any({_TYPES}) and m.sent_at between $1 and $2"


def messages(remote: Remote, where: str, polling: bool = False) -> str:
    kept = [
        column
        for column in remote.columns(MESSAGES)
        if column in ("message_id", "message_content", "sent_at", "queue_name")
    ]
    settled = _NOT_JUST_STORED if polling else "true"
    return f"select {', '.join(kept)} from {MESSAGES.name} m where {where} and {settled} order by sent_at"


def agents(remote: Remote, where: str) -> str:
    # A subscriber is named AGENT-/DESTINATION. These operators compare bytes, as the name's second index does.
    subscriptions = f""", array(
        select substr(subscriber_name, length(a.instance_name) + 2) from {SUBSCRIBERS.name}
        where subscriber_name ~>=~ (a.instance_name || '-/') and subscriber_name ~<~ (a.instance_name || '-0')
        order by 1) as subscriptions"""
    selected = remote.select(AGENTS, "a") + (subscriptions if remote.has(SUBSCRIBERS) else "")
    return f"select {selected} from {AGENTS.name} a where {where}"


def log_lines(remote: Remote) -> str:
    """$1 to $4 are as in PRESENT. $5 to $6 is the period by the agents' own clocks."""
    writers = f"array(select instance_name::text from {AGENTS.name} a where {PRESENT}) || $2::text[]"
    return f"""
    select {remote.select(LOGS, "l")} from {LOGS.name} l
    where l.instance_name = any({writers}) and l."timestamp" between $5 and $6"""


def files(remote: Remote) -> dict[str, tuple[str, str | None]]:
    """For each kind of file, its table, and the query for the runs in $1 or None if the table cannot be read."""
    stf = f"select {remote.select(STF_FILES, 's')} from {_OF_RUNS}"
    tf = f"""
    select {remote.select(TF_FILES, "t")}, s.stf_filename
    from {_OF_RUNS} join {TF_FILES.name} t on t.stf_file_id = s.file_id"""
    layout = remote.columns(SLICES)
    by_sample = "fastmon_file_id" in layout and remote.has(TF_FILES)
    sample = (
        f", (select tf_filename from {TF_FILES.name} where tf_file_id = s.fastmon_file_id) as sample_filename"
    )
    slices = f"""
    select {remote.select(SLICES, "s")}{sample if by_sample else ""}
    from {SLICES.name} s where run_number = any($1::bigint[])"""
    return {
        "stf": (STF_FILES.name, stf if remote.has(RUNS, STF_FILES) else None),
        "tf": (TF_FILES.name, tf if remote.has(RUNS, STF_FILES, TF_FILES) else None),
        "slice": (SLICES.name, slices if by_sample or "tf_filename" in layout else None),
    }
