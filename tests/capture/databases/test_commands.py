"""Backfill, and the commands as people run them."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from episoded.capture.files.importing import Import
from episoded.daemon.demo.audited_run import EXECUTION, RUN, START, audited_run
from episoded.daemon.terminal.episode_report import show
from episoded.daemon.terminal.options import Format
from episoded.daemon.terminal.times import parse_moment
from episoded.schemas.errors import InputError
from tests.support.daemon import episoded
from tests.support.waiting import until

COUNT = "select count(*) from events"


async def test_an_interrupted_backfill_resumes_and_a_repeated_one_adds_nothing(
    story, audited, backfill, monkeypatch
):
    append = Import.append

    async def interrupted(self, events):
        await append(self, events)
        if self.added > 25:
            raise ConnectionResetError

    with monkeypatch.context() as patch:
        patch.setattr(Import, "append", interrupted)
        with pytest.raises(ConnectionResetError):
            await backfill()
    assert await story.rows("table alerts") == []
    await backfill()

    assert await story.rows("select status, message_count, open_alerts from episodes") == [
        ("completed", 22, 0)
    ]
    assert await story.column("select count(*) - count(distinct body) from events where kind = 'row'") == [0]
    before = await story.column(COUNT)
    await backfill()
    assert await story.column(COUNT) == before


async def test_a_backfill_does_not_pass_the_deadlines_of_a_running_execution(story, theirs, backfill):
    start = datetime.now(UTC) - timedelta(seconds=20)
    steps = [step for step in audited_run(start) if step.at < start + timedelta(seconds=14.2)]
    await theirs.play(steps)
    await backfill()

    assert await story.column("select status from episodes") == ["running"]
    assert await story.column("select verdict from verdicts") == ["pending"]
    assert await story.rows("table alerts") == []


async def test_a_backfill_takes_only_what_is_asked_for_and_names_what_is_wrong(story, audited, backfill):
    await backfill(since=START + timedelta(seconds=1))
    assert await story.rows("table episodes") == []
    with pytest.raises(InputError, match='no execution, run or campaign "10282"'):
        await backfill(names=["10282"])
    with pytest.raises(InputError, match=r'campaign "x{120}…"'):
        await backfill(names=["x" * 5000])
    with pytest.raises(InputError, match=r'no episode or run "x{120}…"'):
        await show(story.pool, "x" * 5000, Format.TABLE, None)
    with pytest.raises(InputError, match="EPISODED_MONITOR_URL"):
        await backfill(monitor_url=None, panda_url=None)
    with pytest.raises(InputError, match="panda: the panda URL must be a database's"):
        await backfill(names=[str(RUN)], panda_url="https://localhost/panda")
    assert await story.rows("select episode_id, status from episodes") == [(EXECUTION, "completed")]
    with pytest.raises(InputError, match="--since"):
        parse_moment("yesterday", "--since")


async def test_an_execution_that_cannot_be_read_holds_up_no_other(story, audited, backfill):
    await audited.execute(f"""
        update swf_workflow_executions set parameter_values = '{{"a": {"[" * 200}{"]" * 200}}}';
        alter table swf_workflow_executions alter executed_by type text;
        insert into swf_workflow_executions (execution_id, status, start_time, executed_by)
        values ('earlier', 'completed', '2026-01-01', repeat('x', 5000000))""")
    with pytest.raises(InputError, match=r"monitor: reading earlier: .* the limit is 4 MiB"):
        await backfill()

    ((count, parameters),) = await story.rows("select message_count, parameters from episodes")
    assert count == 22
    assert "levels deep" in parameters["unreadable"]


async def test_show_tells_where_the_time_went(story, audited, backfill, capsys):
    await backfill()
    await show(story.pool, str(RUN), Format.TABLE, 5)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    await show(story.pool, EXECUTION, Format.JSON, None)
    timeline = json.loads(capsys.readouterr().out)

    assert "data-agent-synthetic-2 data 2 15 0.400 s 0.400 s 0.000 s 0.000 s 0.000 s" in lines
    assert "E1_JLAB 15 0 320.400 s 337.862 s 348.000 s 155.138 s 180.000 s" in lines
    assert "Alerts: none" in lines
    assert sum(row["event"] == "sent" for row in timeline) == 22
    assert sum(row["event"] == "job finished" for row in timeline) == 30
    assert [row["elapsed"] for row in timeline] == sorted(row["elapsed"] for row in timeline)


async def test_show_puts_a_receipt_before_its_answer_and_marks_what_was_lost(story, theirs, backfill, capsys):
    await theirs.load("d")
    await backfill()
    await show(story.pool, "100018", Format.JSON, None)
    timeline = json.loads(capsys.readouterr().out)

    def steps(number):
        about = (row for row in timeline if (row["detail"] or "").startswith(f"swf.100018.{number:06}.stf"))
        return [f"{row['event']} {row['msg_type']}" for row in about]

    assert steps(5) == ["sent stf_gen", "handled stf_gen", "sent stf_ready", "unconsumed stf_ready"]
    assert sum(row["event"] == "unconsumed" for row in timeline) == 7


async def test_the_daemon_polls_the_monitor_while_panda_is_down(story, theirs, database_url, serve, tmp_path):
    urls = {
        "EPISODED_MONITOR_URL": theirs.url,
        "EPISODED_PANDA_URL": f"postgresql://me:hunter2@/p?host={tmp_path}",
    }
    await theirs.execute("alter table swf_systemagent drop pid")
    daemon = serve(database_url, env=urls | {"EPISODED_POLL_SECONDS": "0.1"}, ready=False)
    await theirs.load("d")
    await until(lambda: story.rows("select from alerts where state = 'open' having sum(message_count) = 7"))

    status = {
        row["item"]: row
        for row in json.loads(episoded("status", "--format", "json", url=database_url).stdout)
    }
    assert (status["source monitor"]["state"], status["source panda"]["state"]) == ("incomplete", "down")
    assert status["source monitor"]["detail"] == "no column pid in swf_systemagent; the rest is read"
    assert "source monitor: incomplete" in status["capture"]["detail"]
    stuck = json.loads(episoded("files", "--stuck", "--format", "json", url=database_url).stdout)
    assert [row["stage"] for row in stuck] == ["ready"] * 3 + ["generated"] * 4
    assert daemon.stop() == 0
    assert "hunter2" not in daemon.output() + str(status)
