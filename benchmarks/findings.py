"""What findings cost: their share of an import, and the analysis of a very large episode. All data is synthetic."""

import sys
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import uvloop

from benchmarks._rig import Rig, rig
from benchmarks._traffic import Frame, traffic, write
from episoded.analysis.episodes.projection import FindingsProjection
from episoded.analysis.episodes.report import analyze_episode
from episoded.analysis.episodes.report_data import read_report_data
from episoded.analysis.findings import render_markdown
from episoded.capture.databases.rows import BACKFILL
from episoded.capture.files.batches import in_batches
from episoded.capture.files.recordings import read_events
from episoded.daemon.operations.importing import importing
from episoded.daemon.wiring import projections
from episoded.schemas.profile import load_profile
from episoded.store.database import Connection, Pool
from episoded.store.events import Event, Kind, note
from episoded.store.projector.projection import Step
from episoded.store.projector.projector import Projector
from tests.support.recordings import frames
from tests.support.scenes import Scene
from tests.support.story import Story

TARGET_SECONDS = 10


class TimedFindings(FindingsProjection):
    seconds = 0.0

    def projector(self, pool: Pool) -> Projector:
        return Projector(pool, lambda: projections()._replace(trailing=[self]))

    async def advance(self, db: Connection, after: int) -> Step:
        start = time.perf_counter()
        step = await super().advance(db, after)
        self.seconds += time.perf_counter() - start
        return step


def small_episodes(count: int) -> Iterator[Frame]:
    """Recording d, with its two losses, for every tenth; recording a for the rest."""
    healthy, faulty = frames("a"), frames("d")
    for number in range(count):
        for frame in healthy if number % 10 else faulty:
            body = (
                frame["body"].replace("-operator-", f"-user{number}-").replace("alpha", f"space{number % 5}")
            )
            yield frame | {"body": body.replace("1000", f"{2000 + number}")}


def lossy_episode(count: int) -> Iterator[Frame]:
    """One in ten files is never sampled."""
    for frame in traffic(count * 2, one_episode=True):
        if not ("tf_file_registered" in frame["body"] and "5_tf_" in frame["body"]):
            yield frame
            if not (count := count - 1):
                return


def many_jobs(count: int) -> list[Event]:
    scene = Scene("prompt_processing").end()
    scene.task()
    for number in range(count):
        failure = None if number % 20 else f"bad event {number}"
        scene.job("failed" if failure else "finished", failure, inputs=[scene.filename(number)])
    return [event._replace(source=BACKFILL) for event in scene.events]


def as_events(bench: Rig, lines: Iterator[Frame]) -> list[Event]:
    with write(bench.folder / "lines.jsonl", lines).open("rb") as file:
        return list(read_events(file, "import", datetime.now(UTC)))


async def measure(bench: Rig, what: str, events: Iterable[Event], analyse: bool) -> None:
    async with bench.store() as store:
        timed = TimedFindings()
        start = time.perf_counter()
        async with importing(store.pool, timed.projector(store.pool), load_profile("swf")) as told:
            for batch in in_batches(events):
                await told.append(batch)
        rest = time.perf_counter() - start - timed.seconds
        found = await store.pool.fetchval("select count(*) from episoded.findings")
        print(
            f"{what}: {found:,} findings in {timed.seconds:.2f} s, {timed.seconds / rest:.2f} x the rest of the import"
        )
        if analyse:
            episode = await store.pool.fetchval("select episode_id from episoded.episodes")
            start = time.perf_counter()
            render_markdown(analyze_episode(await read_report_data(store.pool, episode), datetime.now(UTC)))
            took = time.perf_counter() - start
            verdict = "met" if took < TARGET_SECONDS else "NOT met"
            print(
                f"  its full report: {took:.2f} s, {took / rest:.2f} x (target {TARGET_SECONDS} s: {verdict})"
            )


async def measure_busy(bench: Rig, events: list[Event]) -> None:
    """A running episode, live, in batches of 100 that each end with a watermark."""
    async with bench.store() as store:
        timed, story = TimedFindings(), await Story(store.pool).begin()
        story.projector = timed.projector(store.pool)
        starts, began = range(0, len(events), 100), time.perf_counter()
        for start in starts:
            batch = [event._replace(source="kafka") for event in events[start : start + 100]]
            await story.tell(*batch, note("kafka", Kind.WATERMARK, batch[-1].received_at))
        rest = time.perf_counter() - began - timed.seconds
        print(
            f"a busy batch: {1000 * timed.seconds / len(starts):.1f} ms, {timed.seconds / rest:.2f} x the rest of it"
        )


async def measure_all(bench: Rig, messages: int) -> None:
    episodes, jobs = messages // 400, messages // 2
    await measure_busy(bench, as_events(bench, traffic(1_500, one_episode=True)))
    await measure(bench, f"{episodes:,} small episodes", as_events(bench, small_episodes(episodes)), False)
    await measure(
        bench, f"one episode of {messages:,} messages", as_events(bench, lossy_episode(messages)), True
    )
    await measure(bench, f"one episode of {jobs:,} jobs", many_jobs(jobs), True)


def main() -> None:
    with rig() as bench:
        uvloop.run(measure_all(bench, int(sys.argv[1]) if sys.argv[1:] else 200_000))


if __name__ == "__main__":
    main()
