"""One run: rounds of traffic with a strike in the middle of each, and then the checks."""

import asyncio
import random
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from episoded.store.database import UNAVAILABLE, open_pool
from tests.chaos import checks, strikes
from tests.chaos.ledger import Producer
from tests.support import workload
from tests.support.brokers import unique
from tests.support.daemon import Daemon, episoded

DAEMONS = 2
STUCK_SECONDS = 120
_PROGRESS = """
select c.position, (select max(position) from episoded_log.events), c.due_at,
       (select coalesce(sum((value ->> 1)::bigint) filter (where (value ->> 1)::bigint > 0), 0)
        from episoded_log.source_status, jsonb_each(source_state) where source = 'kafka' and key like 'partition %')
from (select min(position) as position, min(due_at) as due_at from episoded_state.checkpoints) c
"""
_UNFINISHED = "select exists (select from episoded.episodes where status in ('running', 'draining'))"


@dataclass
class Options:
    messages: int = 1_000_000
    faults: int = 54
    seed: int = 1
    longest: float = 12
    """The longest freeze, in seconds: past the deadline, Kafka's session and the hold on the checkpoint."""
    deadline: float = 5
    session_seconds: float | None = None


class Run:
    def __init__(self, options, kafka, postgres, folder, say=print):
        self._options, self._kafka, self._postgres, self._folder = options, kafka, postgres, folder
        self._topics = unique("jobs"), unique("records")
        variables = workload.kafka_variables(kafka, self._topics, unique("group"), options.session_seconds)
        variables["EPISODED_PROFILE"] = str(workload.profile_file(folder, options.deadline))
        self._daemons = [
            strikes.DaemonTarget(Daemon(postgres.url, env=variables), folder / f"daemon-{index}.log")
            for index in range(DAEMONS)
        ]
        began = time.monotonic()
        self._say = lambda line: say(f"{time.monotonic() - began:6.0f} s  {line}")
        self._seen_false = set()
        self.ledger = None

    async def complaints(self):
        """For each check, what is wrong."""
        for topic in self._topics:
            await self._kafka.create_topic(topic, partitions=3)
        async with open_pool(self._postgres.url) as pool:
            with ExitStack() as running:
                for daemon in self._daemons:
                    running.callback(daemon.stop)
                running.callback(self._postgres.thaw)
                await asyncio.gather(*(asyncio.to_thread(daemon.start) for daemon in self._daemons))
                await self._strike_under_load(pool)
                await self._wait(pool, settled=True)
                assert [daemon.stop() for daemon in self._daemons] == [0] * DAEMONS
            async with pool.acquire() as db:
                return await self._check(db)

    async def _strike_under_load(self, pool):
        options, chance = self._options, random.Random(self._options.seed)
        rounds = strikes.plan(chance, options.faults, options.longest, DAEMONS) or [[]]
        targets = {"database": [self._postgres], "broker": [self._kafka], "daemon": self._daemons}
        # Idempotent, or its own retries would put doubles on the topic; patient, so that it gives nothing up.
        async with self._kafka.producer(enable_idempotence=True, request_timeout_ms=600_000) as client:
            producer = Producer(client, *self._topics, options.messages, options.seed)
            self.ledger = ledger = producer.ledger

            async def produce(through, receipts_first):
                while ledger.jobs < through:
                    await producer.send_chunk(through, receipts_first)

            for number, round_ in enumerate(rounds, start=1):
                through = options.messages * number // len(rounds)
                receipts_first = any(strike.target == "broker" for strike in round_)
                await produce(chance.randint(ledger.jobs, through), receipts_first)
                self._say(f"{ledger.jobs:>9,} sent; {' and '.join(map(str, round_))}")
                await asyncio.gather(strikes.carry_out(round_, targets), produce(through, receipts_first))
                await self._wait(pool)
        assert ledger.longest_wait < options.deadline, (
            f"the producer itself took {ledger.longest_wait:.1f} s over a receipt; this machine is too busy"
        )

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
                position, head, due_at, captured = progress = tuple(await pool.fetchrow(_PROGRESS))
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
        found = await checks.check_counts(db, ledger)
        live = await checks.digests(db)
        self._say("rebuilding")
        await asyncio.to_thread(episoded, "rebuild", url=self._postgres.url)
        self._say("comparing")
        found |= checks.check_rebuilt(live, await checks.digests(db))
        # After the rebuild, so that a notice made by it would show too.
        found |= await checks.check_alerts(db, ledger, self._seen_false)
        late = await db.fetchval("select count(*) from episoded.verdicts where verdict = 'late'")
        self._say(f"done; {late:,} timely receipts were captured past their deadline, and read as `late`")
        return found
