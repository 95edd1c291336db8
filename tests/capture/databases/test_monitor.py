"""Polling the monitor: late rows, file rows as evidence, gaps, and a database that misbehaves."""

import re
from datetime import UTC, datetime, timedelta

import asyncpg
import pytest

from episoded.daemon.demo.audited_run import DATA, EXECUTION, RUNNER, START, as_events, audited_run
from episoded.store.events import Event, Kind, delivery_key, note
from tests.support.story import event

LAST_FILE = "swf.102827.000015.stf"
VERDICTS = "select verdict, count(*) from verdicts group by 1 order by 1"


def watermark():
    return note("kafka", Kind.WATERMARK, datetime.now(UTC))


def bus():
    return [event for step, event in as_events(audited_run(), "kafka") if step.to == "bus"]


async def test_a_late_commit_a_silent_update_and_its_reversal_are_each_one_event(
    story, audited, poll, polling
):
    slow = await asyncpg.connect(audited.url)
    await slow.execute(f"begin; insert into swf_applog values (1, '{DATA}', '{START}', 'ERROR', 'late')")
    await poll()
    await slow.execute("commit")
    await slow.close()
    assert await poll() == 1
    assert await story.column("select message from logs where level = 'ERROR'") == ["late"]

    for status in ("failed", "registered", "failed"):
        await audited.execute(
            "update swf_stf_files set status = $1 where stf_filename = $2", status, LAST_FILE
        )
        assert await poll() == 1
    assert await polling()() == 0, "a restart appends nothing"


async def test_an_agent_marked_dead_long_after_its_execution_is_noticed(story, audited, backfill, poll):
    await backfill()
    newer = {"execution_id": "another", "status": "completed", "start_time": "2026-09-01T00:00Z"}
    await audited.put("swf_workflow_executions", newer)
    await poll()
    await audited.execute(
        "update swf_systemagent set status = 'EXITED', operational_state = 'EXITED' where id = 2"
    )

    assert await poll() == 1
    assert await story.rows("select participant_id from participants where exit_evidence = 'inferred'") == [
        (DATA,)
    ]
    assert await story.rows("table alerts") == []


async def test_an_agent_that_serves_two_executions_is_in_both(story, audited, poll):
    await poll()
    other = {"execution_id": "other-1", "namespace": "synthetic", "status": "running"}
    await audited.put("swf_workflow_executions", other | {"start_time": "2026-08-02T20:00:40Z"})
    await poll()

    served = "select episode_id from participants where participant_id = $1 order by 1"
    assert await story.column(served, DATA) == ["other-1", EXECUTION]


async def test_a_stop_that_first_reads_as_completed_ends_as_terminated(story, audited, poll):
    await poll()
    await audited.execute("update swf_workflow_executions set status = 'terminated'")
    await poll()
    await story.tell(note("kafka", Kind.WATERMARK, datetime.now(UTC) + timedelta(minutes=1)))

    assert await story.rows("select status, reported_status from episodes") == [("terminated", "terminated")]


async def test_a_missing_file_row_accuses_only_once_the_monitor_is_read_past_the_deadline(
    story, audited, poll
):
    await audited.execute("create table kept as table swf_stf_files")
    await audited.execute("delete from swf_stf_files where stf_filename = $1", LAST_FILE)
    await story.tell(*bus(), watermark())
    assert await story.rows(VERDICTS) == [("unknown", 15)]

    await poll()
    assert await story.rows(VERDICTS) == [("consumed", 14), ("pending", 1)]

    await audited.execute("alter table swf_workflow_executions rename to away")
    await poll()
    assert await story.rows(VERDICTS) == [("consumed", 14), ("unknown", 1)]

    await audited.execute("alter table away rename to swf_workflow_executions")
    await poll(rounds=2)
    assert await story.open_alerts() == {("unconsumed", "stf_gen", "data", 1)}
    assert await story.rows("select source, ended_at is null from gaps") == [("monitor", False)]

    await audited.execute("insert into swf_stf_files table kept on conflict do nothing")
    await poll()
    await story.tell(watermark())
    assert await story.open_alerts() == set()


async def test_a_monitor_that_is_down_holds_back_no_alert_from_the_bus(story, polling, tmp_path):
    await story.begin()
    poll = polling(f"postgresql://me:hunter2@/swfdb?host={tmp_path}")
    await poll()
    sent = {"execution_id": "stf_datataking-me-1", "run_id": "1", "namespace": "alpha"}
    at = datetime.now(UTC)
    await story.tell(
        event(0, sent | {"msg_type": "start_run", "sender": DATA}, broker_at=at)._replace(received_at=at),
        event(0, sent | {"msg_type": "stf_gen", "sender": RUNNER, "filename": "a"}, broker_at=at)._replace(
            received_at=at
        ),
        note("kafka", Kind.WATERMARK, at + timedelta(minutes=6)),
    )

    assert await story.open_alerts() == {("unconsumed", "stf_gen", "data", 1), ("run_stalled", None, None, 0)}
    ((passed, detail),) = await poll.monitor.check()
    assert not passed
    assert "EPISODED_MONITOR_URL" in detail
    assert "hunter2" not in detail
    assert not poll.monitor.ready


@pytest.mark.parametrize(
    ("lost_by_monitor", "healed"),
    [("false", True), ("message_content ->> 'sequence' = '3'", False), ("true", False)],
)
async def test_a_gap_is_healed_only_if_the_monitors_copy_covers_it(
    story, audited, poll, lost_by_monitor, healed
):
    start, end = START + timedelta(seconds=15), START + timedelta(seconds=25)
    await audited.execute(f"delete from swf_workflow_messages where {lost_by_monitor}")
    seen = [each for each in bus() if not start < each.received_at < end]
    await story.tell(*seen, note("stomp", Kind.GAP, end, started_at=start, ended_at=end, reason="away"))
    await poll(rounds=2)

    assert await story.column("select healed from gaps") == [healed]
    assert (await story.column("select message_count from episodes") == [22]) == healed


async def test_what_is_slow_or_missing_is_named_and_the_rest_is_read(story, audited, polling):
    await story.begin()
    await audited.execute("drop table swf_stf_files, jobsdefined4; alter table swf_systemagent drop pid")
    poll = polling(timeout_seconds=1.5)
    await audited.execute("begin; lock table swf_applog")
    await poll()
    await story.tell(watermark())

    assert re.fullmatch(
        "no column pid in swf_systemagent; no table swf_stf_files; swf_applog: too slow.*",
        "; ".join(poll.monitor.remote.missing + poll.monitor.errors),
    )
    assert poll.panda.remote.missing == ["no table doma_panda.jobsdefined4"]
    assert await story.column("select count(*) from participants") == [33]
    assert await story.rows(VERDICTS) == [("unknown", 15)]

    await audited.execute("rollback")
    assert await poll() == 2


async def test_a_column_of_an_unforeseen_type_stops_only_its_own_source(story, audited, poll):
    await audited.execute("alter table swf_workflow_executions alter start_time type date, drop end_time")
    await poll()

    assert (poll.monitor.ready, poll.panda.ready) == (False, True)


async def test_credentials_never_reach_the_log_and_a_cleaned_copy_is_still_one_message(story, audited, poll):
    secret = {"url": "https://me:hunter2@host/a", "db": {"password": "hunter2"}}
    step = next(step for step in audited_run() if step.name == "swf_workflow_messages")
    body = step.fields["message_content"] | secret
    await audited.put(step.name, step.fields | {"message_content": body})
    await audited.execute("""
        update swf_workflow_executions set parameter_values = '{"monitor": {"api_token": "hunter2", "tries": 3}}';
        update swf_applog set message = 'connecting with password=hunter2'""")
    await poll()

    assert await story.rows("select from events where position('hunter2' in body) > 0") == []
    assert await story.column("select parameters from episodes") == [
        {"monitor": {"api_token": "[redacted]", "tries": 3}}
    ]
    await story.tell(event(0, body, broker_at=step.at))
    assert await story.column("select count(*) from messages") == [22]


async def test_a_malformed_row_event_is_a_reject(story):
    bodies = [
        b"[]",
        b'{"table": "jobs", "key": "1", "columns": {"pandaid": [], "jobstatus": 1}, "context": {}}',
        b'{"table": "swf_workflow_executions", "key": "1", "columns": {"execution_id": "a"}, "context": {}}',
        b'{"table": "elsewhere", "key": "1", "columns": {}, "context": {}}',
    ]
    await story.tell(*(Event("import", Kind.ROW, delivery_key(body=body), START, body) for body in bodies))

    assert await story.column("select count(*) from rejects") == [4]
