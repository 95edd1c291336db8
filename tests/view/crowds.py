"""Synthetic episodes of any size."""

from episoded.capture.databases import rows
from episoded.capture.files.batches import in_batches
from episoded.daemon.operations.importing import importing
from episoded.daemon.wiring import projections
from episoded.schemas.profile import load_profile
from episoded.store.database import open_pool
from episoded.store.projector.projector import Projector
from tests.support.story import at, message

CROWD, CAMPAIGN = "stf_datataking-crowd-1", "campaign-crowd-1"
RUNNER = "daq_simulator-agent-crowd-0"


def crowd(messages, lanes):
    """A runner announces files, and the other lanes take turns to answer. One file in 500 gets no answer."""
    address = {"source": "backfill", "execution_id": CROWD, "namespace": "crowd", "run_id": "900001"}
    for number in range(messages // 2):
        seconds, name = number / 50, f"file-{number}.stf"
        yield message(seconds, "stf_gen", RUNNER, filename=name, **address)
        answer = "stf_ready" if number % 500 != 250 else "note"
        yield message(
            seconds + 0.3, answer, f"data-agent-crowd-{number % (lanes - 1)}", filename=name, **address
        )


def campaign(jobs, tasks, sites=10):
    """One job in 200 fails."""
    yield message(
        0, "run_imminent", RUNNER, "backfill", execution_id=CAMPAIGN, namespace="campaign", run_id="900002"
    )

    def row(table, seconds, **columns):
        times = {
            name: at(value).isoformat() for name, value in columns.items() if name.endswith(("time", "date"))
        }
        made = rows.make_row(table, columns | times)
        return rows.as_event(made, made.body(), "backfill", at(seconds), first_version=True)

    for task in range(tasks):
        born = 60 + 600 * task
        yield row(
            rows.TASKS,
            born,
            jeditaskid=1000 + task,
            taskname=f"user.crowd.swf.900002.part{task}/",
            processingtype="stfprocessing",
            status="done",
            creationdate=born,
            endtime=born + 14_500,
        )
        for number in range(task, jobs, tasks):
            start = born + 300 + number * 7919 % 7000
            end = start + 3600 + number * 104_729 % 3600
            yield row(
                rows.JOBS,
                end,
                pandaid=5_000_000 + number,
                jeditaskid=1000 + task,
                computingsite=f"SITE_{number // tasks % sites}",
                jobstatus="failed" if number % 199 == 100 else "finished",
                creationtime=born + number // tasks,
                starttime=start + number // tasks,
                endtime=end + number // tasks,
            )


async def backfill(url, events):
    async with (
        open_pool(url) as pool,
        importing(pool, Projector(pool, projections), load_profile("swf"), "backfill") as told,
    ):
        for batch in in_batches(events):
            await told.append(batch)
