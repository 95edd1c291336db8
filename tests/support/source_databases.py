"""Real databases laid out as the monitor's and PanDA's, with the columns and indexes that matter here."""

import gzip
import json
from contextlib import asynccontextmanager

import asyncpg

from tests.support.recordings import recording

MONITOR = """
create table swf_workflow_executions (
    execution_id varchar(100) primary key, namespace varchar(100), parameter_values jsonb, status varchar(50),
    start_time timestamptz not null, end_time timestamptz, executed_by varchar(100));
create table swf_run_state (
    run_number integer primary key, phase varchar(20), state varchar(20), substate varchar(20),
    updated_at timestamptz, metadata jsonb);
create table swf_workflow_messages (
    message_id uuid primary key, message_type varchar(50), sender_agent varchar(100), namespace varchar(100),
    execution_id varchar(100), run_id varchar(50), message_content jsonb, sent_at timestamptz, queue_name varchar(100));
create index on swf_workflow_messages (execution_id);
create index on swf_workflow_messages (run_id);
create index on swf_workflow_messages (message_type, sent_at);
create table swf_systemagent (
    id bigint primary key, instance_name varchar(100) unique, description text, status varchar(10),
    last_heartbeat timestamptz, pid integer, hostname varchar(100), operational_state varchar(20),
    namespace varchar(100), created_at timestamptz, updated_at timestamptz);
create index on swf_systemagent (namespace);
create table swf_subscribers (subscriber_id integer primary key, subscriber_name varchar(255) unique);
create index on swf_subscribers (subscriber_name varchar_pattern_ops);
create table swf_runs (run_id integer primary key, run_number integer unique, start_time timestamptz);
create table swf_stf_files (
    file_id uuid primary key, stf_filename varchar(255) unique, file_size_bytes bigint, created_at timestamptz,
    status varchar(20), metadata jsonb, run_id integer);
create index on swf_stf_files (run_id);
create table swf_fastmon_files (
    tf_file_id uuid primary key, tf_filename varchar(255) unique, file_size_bytes bigint, status varchar(20),
    metadata jsonb, created_at timestamptz, updated_at timestamptz, stf_file_id uuid);
create index on swf_fastmon_files (stf_file_id);
create table swf_tf_slices (
    id bigint primary key, slice_id integer, run_number integer, status varchar(20), retries integer, metadata jsonb,
    created_at timestamptz, assigned_worker varchar(255), assigned_at timestamptz, completed_at timestamptz,
    fastmon_file_id uuid);
create index on swf_tf_slices (run_number);
create table swf_applog (
    id bigint primary key, instance_name varchar(100), timestamp timestamptz, levelname varchar(50), message text,
    extra_data jsonb);
create index on swf_applog (timestamp);
create index on swf_applog (instance_name);
"""
OLDER_SLICES = """
alter table swf_tf_slices drop fastmon_file_id, add tf_filename varchar(255), add stf_filename varchar(255)
"""
_ERRORS = ", ".join(
    f"{part}errorcode integer default 0, {part}errordiag varchar(500)"
    for part in ("pilot", "exe", "ddm", "brokerage", "jobdispatcher", "sup", "taskbuffer")
)
PANDA = f"""
create schema doma_panda;
set search_path = doma_panda, public;
create table jedi_tasks (
    jeditaskid bigint primary key, taskname varchar(256), status varchar(64), campaign varchar(32), site varchar(60),
    creationdate timestamp, modificationtime timestamp, starttime timestamp, endtime timestamp,
    statechangetime timestamp, processingtype varchar(64), errordialog varchar(510));
create index on jedi_tasks (creationdate);
create table jobsactive4 (
    pandaid bigint primary key, jeditaskid bigint, jobstatus varchar(15), creationtime timestamp,
    modificationtime timestamp, starttime timestamp, endtime timestamp, statechangetime timestamp,
    computingsite varchar(128), modificationhost varchar(128), jobname varchar(256), attemptnr smallint,
    outputfilebytes bigint, transexitcode varchar(128), {_ERRORS});
create index on jobsactive4 (jeditaskid, pandaid);
create table jobsdefined4 (like jobsactive4 including all);
create table jobsarchived4 (like jobsactive4 including all);
create table filestable4 (row_id bigint primary key, pandaid bigint, jeditaskid bigint, type varchar(20), lfn text);
create index on filestable4 (jeditaskid);
"""
_EMPTY = "drop schema if exists public, doma_panda cascade; create schema public;"
_KEY = "select attname from pg_attribute where attrelid = $1::text::regclass and attnum = 1"


class SourceDatabase:
    """One database serves as both, since the two have no table in common."""

    def __init__(self, url, connection):
        self.url, self._connection, self.execute = url, connection, connection.execute

    async def put(self, table, *rows, move=True):
        """Each replaces the row with its key. A job leaves the table that it was in."""
        key, given = await self._connection.fetchval(_KEY, table), json.dumps(rows)
        told = f"jsonb_populate_recordset(null::{table}, $1)"
        moves = move and table.startswith("jobs")
        async with self._connection.transaction():
            for holder in ("jobsdefined4", "jobsactive4", "jobsarchived4") if moves else (table,):
                await self.execute(f"delete from {holder} where {key} in (select {key} from {told})", given)
            await self.execute(f"insert into {table} select * from {told}", given)

    async def play(self, steps):
        latest = {}
        for step in steps:
            if step.to != "bus":
                key = next(iter(step.fields.values()))
                group = "jobs" if step.name.startswith("jobs") else step.name
                latest[group, key] = step
        for table in {step.name for step in latest.values()}:
            await self.put(table, *(step.fields for step in latest.values() if step.name == table))

    async def load(self, letter):
        """In place of whatever the monitor held, as after a reset."""
        tables = [line.split()[2] for line in MONITOR.splitlines() if line.startswith("create table")]
        await self.execute(";".join(f"delete from {table}" for table in tables))
        for dump in (recording(letter).parent / "db").iterdir():
            table, rows = dump.name.partition(".")[0], json.loads(gzip.decompress(dump.read_bytes()))
            if table == "swf_tf_slices" and "tf_filename" in rows[0]:
                await self.execute(OLDER_SLICES)
            await self.put(table, *rows)


@asynccontextmanager
async def source_database(url):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(_EMPTY + MONITOR + PANDA)
        yield SourceDatabase(url, connection)
    finally:
        connection.terminate()
