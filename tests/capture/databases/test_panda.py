"""Tasks, jobs and workers, on the synthetic audited run."""

import random
from datetime import UTC, datetime, timedelta

from episoded.capture.files.recordings import write_frame
from episoded.capture.profiles import PAST, put_in_force
from episoded.daemon.demo.audited_run import EXECUTION, NAMESPACE, RUN, START, as_events, audited_run
from episoded.daemon.operations.episode_events import events_of
from episoded.daemon.wiring import projections
from episoded.schemas.profile import load_profile
from episoded.store import log
from episoded.store.database import open_pool
from episoded.store.events import Kind, note
from episoded.store.projector.projector import Projector
from tests.support.story import Story, event, snapshot

END = datetime(2026, 8, 2, 20, 14, 43, tzinfo=UTC)
MADE = {"creationdate": "2026-08-02T20:01", "modificationtime": "2026-08-02T20:01", "status": "running"}
JOB = {"jeditaskid": 38001, "creationtime": "2026-08-02T20:06", "modificationtime": "2026-08-02T20:07"}


def after(**delay):
    return note("kafka", Kind.WATERMARK, datetime.now(UTC) + timedelta(**delay))


async def told(pool):
    return await snapshot(pool, without=["position", "live", "links", "evidence"])


async def test_the_audited_run_is_one_episode_whether_polled_step_by_step_or_backfilled(
    story, theirs, poll, backfill, new_database
):
    steps, statuses, played = audited_run(), [], 0
    for seconds in (0, 20, 60, 345, 680, 845, 870):
        due = [step for step in steps if step.at <= START + timedelta(seconds=seconds)]
        await theirs.play(due[played:])
        played = len(due)
        await poll()
        await story.tell(after(seconds=15))
        statuses += await story.column("select status from episodes")

    assert statuses == ["running"] * 2 + ["draining"] * 4 + ["completed"]
    assert await story.rows("select episode_id, started_at, ended_at from episodes") == [
        (EXECUTION, START, END)
    ]
    workers = "select site, count(*), max(lane) from participants where role = 'worker' group by 1 order by 1"
    assert await story.rows(workers) == [("E1_BNL", 15, 18), ("E1_JLAB", 15, 33)]
    spans = "select phase, count(ended_at) from spans where phase <> 'handling' group by 1 order by 1"
    assert await story.rows(spans) == [("queued", 30), ("running", 30)]
    assert await story.column("select stage from files") == ["processed"] * 15
    assert await story.column("select cardinality(outputs) from jobs") == [1] * 30
    assert await story.rows("table alerts") == []
    assert await poll() == 0

    async with open_pool(new_database()) as other, open_pool(new_database()) as third:
        await backfill(Story(other))
        assert await told(other) == await told(story.pool)
        async with story.pool.acquire() as db:
            await Story(third).import_(
                b"".join([write_frame(each) async for each in events_of(db, EXECUTION)])
            )
        assert await told(third) == await told(story.pool)


async def test_neither_arrival_order_nor_batch_boundaries_change_the_episode(story, new_database):
    events = [event for _, event in as_events(audited_run())]

    async def project(pool, most):
        await put_in_force(pool, load_profile("swf"), PAST, START)
        await log.append(pool, [*events, note("backfill", Kind.SETTLE, END)])
        await Projector(pool, projections, most).catch_up()
        return await told(pool)

    expected = await project(story.pool, 5000)
    random.Random(4).shuffle(events)
    async with open_pool(new_database()) as other:
        assert await project(other, 17) == expected
    assert len(expected["jobs"]) == 30


async def test_a_task_joins_by_its_run_by_a_record_or_by_a_file_and_no_other_does(story, audited, poll):
    names = {
        1: "user.x.swf.10282.processed/",
        2: "user.x.swf.1028277.processed/",
        3: "announced",
        4: "in a file",
    }
    await audited.put(
        "jedi_tasks", *({"jeditaskid": n, "taskname": name} | MADE for n, name in names.items())
    )
    long_ago = {"creationdate": "2025-01-01T00:00", "taskname": f"user.x.swf.{RUN}.processed/"}
    await audited.put("jedi_tasks", MADE | {"jeditaskid": 5} | long_ago)
    await audited.execute(
        """update swf_stf_files set metadata = '{"panda_site_task_ids": {"E1_BNL": "4"}}'"""
    )
    record = {
        "msg_type": "task_submitted",
        "sender": "a",
        "namespace": NAMESPACE,
        "run_id": RUN,
        "task_id": 3,
    }
    await story.tell(event(0, record | {"timestamp": "2026-08-02T20:01:00Z"}))
    await poll()

    assert await story.rows("select task_id, episode_id, status from tasks order by 1") == [
        ("3", EXECUTION, "running"),
        ("38001", EXECUTION, "done"),
        ("38002", EXECUTION, "done"),
        ("4", EXECUTION, "running"),
    ]
    await story.tell(after(minutes=29))
    assert await story.column("select status from episodes") == ["draining"]
    await story.tell(after(minutes=31))
    assert await story.column("select status from episodes") == ["completed"]


async def test_a_job_is_one_lane_wherever_it_is_and_only_a_real_change_is_an_event(story, audited, poll):
    await audited.put(
        "jobsactive4", JOB | {"pandaid": 1, "jobstatus": "running", "starttime": "2026-08-02T20:07"}
    )
    await poll()
    await audited.execute("update jobsactive4 set modificationtime = modificationtime + '1 s'")
    assert await poll() == 0

    ended = {"endtime": "2026-08-02T20:09", "modificationtime": "2026-08-02T20:09"}
    failed = {"pandaid": 1, "jobstatus": "failed", "piloterrorcode": 1305, "piloterrordiag": "no input"}
    never_ran = {"pandaid": 2, "jobstatus": "cancelled"}
    await audited.put("jobsarchived4", JOB | ended | failed, JOB | ended | never_ran, move=False)

    assert await poll() == 2
    assert await story.rows("select status, error from jobs where job_id = '1'") == [
        ("failed", "pilot 1305: no input")
    ]
    assert await story.rows("select phase, outcome from spans where participant_id = 'job-2'") == [
        ("queued", "cancelled")
    ]
    assert await story.column("select count(*) from participants where role = 'worker'") == [32]


async def test_a_campaign_is_an_episode_with_no_bus_traffic(story, theirs, polling, tmp_path):
    profile = tmp_path / "production.toml"
    profile.write_text("""
        campaign = [
            { name = "summer", campaign = "26.07" },
            { name = "dis", task_name = "group.EIC.dis_*", split_by = 'dis_(\\d+)', namespace = "prod" },
        ]""")
    tasks = [{"campaign": "26.07"}, {"taskname": "group.EIC.dis_18.a"}, {"taskname": "group.EIC.disc"}]
    await theirs.put("jedi_tasks", *(MADE | {"jeditaskid": n} | task for n, task in enumerate(tasks)))
    await theirs.put("jobsactive4", JOB | {"pandaid": 1, "jeditaskid": 0, "jobstatus": "activated"})
    await story.begin(load_profile(str(profile)))
    poll = polling(profile=str(profile))
    await poll()
    await theirs.execute("update jedi_tasks set status = 'done', endtime = '2026-08-03' where jeditaskid = 1")
    await poll()
    await story.tell(after(days=3))

    assert await story.rows("select episode_id, workflow, namespace, status from episodes order by 1") == [
        ("dis:18", "campaign", "prod", "completed"),
        ("summer", "campaign", None, "running"),
    ]
    assert await story.rows("select episode_id, participant_id from participants") == [("summer", "job-1")]
    assert await story.rows("table alerts") == []


async def test_slice_workers_get_lanes_from_rows_and_results_and_a_known_job_keeps_its_own(
    story, audited, poll
):
    await audited.execute(f"""
        insert into swf_fastmon_files (tf_file_id, tf_filename, created_at, stf_file_id)
        select file_id, 'a_tf_001.tf', created_at, file_id from swf_stf_files limit 1;
        insert into swf_tf_slices
            (id, slice_id, run_number, status, created_at, assigned_worker, assigned_at, fastmon_file_id)
        select 1, 0, {RUN}, 'processing', created_at, 'worker-a', created_at, tf_file_id from swf_fastmon_files""")
    await poll()
    for number, host, job in ((0, "host-a", None), (1, "host-b", "99"), (2, "host-c", "7000000")):
        content = {"state": "done", "hostname": host, "panda_id": job, "panda_task_id": "77"}
        content |= {"processing_start_at": "2026-08-02T20:02:00", "processed_at": "2026-08-02T20:02:30"}
        content |= {"result": {"result": {"tf_filename": f"a_tf_001_slice_{number:03d}.tf"}}}
        result = {"msg_type": "slice_result", "run_id": RUN, "content": content}
        await story.tell(event(0, result, broker_at=START + timedelta(minutes=3)))
    await audited.put("jedi_tasks", MADE | {"jeditaskid": 77})
    await poll()

    slices = "select worker, stage, parent from files where kind = 'slice' order by filename"
    assert await story.rows(slices) == [
        (name, "processed", "a_tf_001.tf" if name == "worker-a" else None)
        for name in ("worker-a", "host-b", "job-7000000")
    ]
    lanes = "select participant_id from participants where role = 'worker' and task_id is null order by 1"
    assert await story.column(lanes) == ["host-b", "worker-a"]
    ran = "select ended_at - started_at from spans where participant_id = 'host-b'"
    assert await story.column(ran) == [timedelta(seconds=30)]
    assert await story.column("select episode_id from tasks where task_id = '77'") == [EXECUTION]


async def test_a_task_that_has_passed_is_still_running(story, audited, poll):
    await audited.execute("update jedi_tasks set status = 'passed' where jeditaskid = 38001")
    await poll()
    await story.tell(after(minutes=5))
    assert await story.rows("select status, ended_at from tasks where task_id = '38001'") == [
        ("passed", None)
    ]
    assert await story.column("select status from episodes") == ["draining"]

    await audited.execute("update jedi_tasks set status = 'finished' where jeditaskid = 38001")
    await poll()
    await story.tell(after(minutes=6))
    assert await story.column("select status from episodes") == ["completed"]
