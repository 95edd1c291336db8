"""One run: rounds of traffic with a strike in the middle of each, and then the checks."""

import asyncio
import random
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from episoded.store.database import UNAVAILABLE, open_pool
from tests.chaos import checks, strikes
from tests.chaos.ledger import Producer
from tests.chaos.shapes import SHAPES
from tests.support import workload
from tests.support.daemon import Daemon, episoded
from tests.support.fake_clock import FakeClock
from tests.support.waiting import until

DAEMONS = 2
STUCK_SECONDS = 120
_PROGRESS = """
select min(position), (select max(position) from episoded_log.events), min(due_at) from episoded_state.checkpoints
"""
_CONNECTED = "select count(*) from episoded_log.source_status where source <> 'http' and state = 'connected'"
_UNFINISHED = """
select exists (select from episoded.episodes where status in ('running', 'draining'))
    or exists (select from episoded.gaps where ended_at is null)
"""


@dataclass
class Options:
    messages: int = 250_000
    faults: int = 18
    seed: int = 1
    longest: float = 12
    """The longest freeze, in seconds: past the deadline, Kafka's session and the hold on the checkpoint."""
    deadline: float = 5
    session_seconds: float | None = None
    shape: str = "batches"
    kinds: list | None = None
    """Of strike, each as (target, how). The default is all that the bus allows."""


class Run:
    def __init__(self, options, bus, postgres, folder, say=print):
        self._options, self._bus, self._postgres = options, bus, postgres
        self._kinds = options.kinds or strikes.kinds_for(bus)
        variables = bus.variables(options.session_seconds)
        variables["EPISODED_PROFILE"] = str(workload.profile_file(folder, options.deadline))
        steps_clocks = any(target == "clock" for target, _ in self._kinds)
        self._clocks = [FakeClock(folder / f"clock-{index}") for index in range(DAEMONS) if steps_clocks]
        self._daemons = [
            strikes.DaemonTarget(
                Daemon(postgres.url, env=variables | (self._clocks[index].variables if steps_clocks else {})),
                folder / f"daemon-{index}.log",
            )
            for index in range(DAEMONS)
        ]
        began = time.monotonic()
        self._say = lambda line: say(f"{time.monotonic() - began:6.0f} s  {line}")
        self._seen_false = set()
        self.ledger, self.notes = None, []

    async def complaints(self):
        """For each check, what is wrong."""
        await self._bus.prepare()
        async with open_pool(self._postgres.url) as pool:
            with ExitStack() as running:
                for daemon in self._daemons:
                    running.callback(daemon.stop)
                running.callback(self._postgres.thaw)
                await asyncio.gather(*(asyncio.to_thread(daemon.start) for daemon in self._daemons))
                # A STOMP topic keeps nothing for a subscriber that has never been there.
                await until(lambda: pool.fetchval(_CONNECTED))
                await self._strike_under_load(pool)
                await self._wait(pool, settled=True)
                assert [daemon.stop() for daemon in self._daemons] == [0] * DAEMONS
            async with pool.acquire() as db:
                return await self._check(db)

    async def _strike_under_load(self, pool):
        options, chance = self._options, random.Random(self._options.seed)
        rounds = strikes.plan(chance, self._kinds, options.faults, options.longest, DAEMONS) or [[]]
        async with self._bus.publisher() as publish:
            shape = SHAPES[options.shape](options.messages)
            producer = Producer(publish, *self._bus.topics, shape, options.seed)
            self.ledger = ledger = producer.ledger

            async def produce(through, receipts_first):
                while ledger.jobs < through:
                    await producer.send_chunk(through, receipts_first)

            for number, round_ in enumerate(rounds, start=1):
                through = options.messages * number // len(rounds)
                targets = [await self._target(strike, pool) for strike in round_]
                receipts_first = any(strike.service == "broker" for strike in round_)
                await produce(chance.randint(ledger.jobs + 1, through), receipts_first)
                self._say(f"{ledger.jobs:>9,} sent; {' and '.join(map(str, round_))}")
                notes, _ = await asyncio.gather(
                    strikes.carry_out(round_, targets), produce(through, receipts_first)
                )
                self.notes += notes
                for note in notes:
                    self._say(f"{'':>16}{note}")
                await self._wait(pool)
        assert ledger.longest_wait < options.deadline, (
            f"the producer itself took {ledger.longest_wait:.1f} s over a receipt; this machine is too busy"
        )

    async def _target(self, strike, pool):
        match strike.target:
            case "daemon":
                return strikes.Process(self._daemons[strike.index])
            case "database":
                return strikes.Process(self._postgres)
            case "clock":
                return strikes.Clock(self._clocks[strike.index], self._daemons[strike.index].daemon)
            case "primary":
                primary = strikes.Primary(self._postgres, pool)
                await primary.cut_off_standby()
                return primary
        return self._bus.target(strike.target)

    async def _wait(self, pool, settled=False):
        """Until all that was sent is captured, so that the next strike meets a daemon at work.

        The daemon's word for that only paces the run: the checks do not rely on it.
        """
        last, moved_at = None, time.monotonic()
        while time.monotonic() - moved_at < STUCK_SECONDS:
            for daemon in self._daemons:
                daemon.check_alive()
            with suppress(*UNAVAILABLE):
                self._seen_false |= await checks.false_alerts(pool, self.ledger)
                captured = await self._bus.captured(pool)
                position, head, due_at, _ = progress = (*await pool.fetchrow(_PROGRESS), captured)
                if captured >= len(self.ledger.bodies) and (
                    not settled or (position == head and not due_at and not await pool.fetchval(_UNFINISHED))
                ):
                    return
                if progress != last:
                    last, moved_at = progress, time.monotonic()
            await asyncio.sleep(0.2)
        raise AssertionError(f"stuck at (projected, head, due, captured) {last} of {len(self.ledger.bodies)}")

    async def _check(self, db):
        ledger = self.ledger
        self._say(
            f"checking {ledger.jobs:,} jobs, {ledger.receipts.total():,} receipts, "
            f"and {len(ledger.planted):,} planted faults in {len(ledger.alerts()):,} alerts"
        )
        found = await checks.check_counts(db, ledger, gaps_allowed=not self._bus.replays)
        # A STOMP source appends a gap as it stops. Any command that reads projects it.
        await asyncio.to_thread(episoded, "sql", "select 1", url=self._postgres.url)
        live = await checks.digests(db)
        self._say("rebuilding")
        await asyncio.to_thread(episoded, "rebuild", url=self._postgres.url)
        self._say("comparing")
        found |= checks.check_rebuilt(live, await checks.digests(db))
        # After the rebuild, so that a notice made by it would show too.
        if excused := await checks.excused_by_gaps(db, ledger):
            self._say(f"{len(excused):,} withheld receipts fall in a gap, and read as `unknown`")
        found |= await checks.check_alerts(db, ledger, self._seen_false, excused)
        late = await db.fetchval("select count(*) from episoded.verdicts where verdict = 'late'")
        self._say(f"done; {late:,} timely receipts were captured past their deadline, and read as `late`")
        return found
