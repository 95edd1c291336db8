"""What is struck, how, when, and for how long."""

import asyncio
import signal
from contextlib import suppress
from typing import NamedTuple

from episoded.store.database import UNAVAILABLE
from tests.support.waiting import until

# In the order of healing: a daemon does not start while its database is away.
TARGETS = ("database", "primary", "broker", "leader", "coordinator", "clock", "daemon")
# Two of these are never struck at once: two nodes of three are no quorum, and a failover is a kill already.
_SAME_SERVICE = {"primary": "database", "leader": "broker", "coordinator": "broker"}
CLOCK_STEPS = {"step ahead": 86_400, "step back": -3_600}


class Strike(NamedTuple):
    target: str
    how: str
    seconds: float
    index: int
    """Which daemon, or which daemon's clock."""

    @property
    def service(self):
        return _SAME_SERVICE.get(self.target, self.target)

    def __str__(self):
        which = f" {self.index}" * (self.target in ("daemon", "clock"))
        return f"{self.how} {self.target}{which} for {self.seconds:.1f} s"


def kinds_for(bus):
    """Each as (target, how). Where the bus does not replay, a failover loses messages, as the guarantees say."""
    stops = [
        (target, how) for target in ("database", *bus.broker_targets, "daemon") for how in ("kill", "freeze")
    ]
    return [*stops, *(("clock", how) for how in CLOCK_STEPS), *[("primary", "fail over")] * bus.replays]


def plan(random, kinds, faults, longest, daemons):
    """Rounds of one strike, or of two at once. Every kind comes once before any comes again."""
    strikes = []
    while len(strikes) < faults:
        for target, how in random.sample(kinds, len(kinds)):
            seconds = random.uniform(0.05, 1) * longest / (3 if how in ("kill", "fail over") else 1)
            index = random.randrange(daemons) * (target in ("daemon", "clock"))
            strikes.append(Strike(target, how, seconds, index))
    rounds = []
    for strike in strikes[:faults]:
        if (
            rounds
            and len(rounds[-1]) == 1
            and rounds[-1][0].service != strike.service
            and random.random() < 0.3
        ):
            rounds[-1].append(strike)
        else:
            rounds.append([strike])
    return rounds


class DaemonTarget:
    """Gives a daemon the verbs of the broker and the database, and keeps the log of each of its lives."""

    def __init__(self, daemon, log_file):
        self.daemon, self._log_file = daemon, log_file

    def start(self):
        self.daemon.start(ready=False)

    def kill(self):
        self.check_alive()
        self.stop(signal.SIGKILL)

    def stop(self, number=signal.SIGTERM):
        if not self.daemon.process:
            return None
        try:
            return self.daemon.stop(number)
        finally:
            self.daemon.process = None
            with self._log_file.open("a") as log:
                log.write(self.daemon.output())

    def freeze(self):
        self.daemon.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.daemon.process.send_signal(signal.SIGCONT)

    def check_alive(self):
        assert self.daemon.process.poll() is None, f"a daemon died unasked:\n{self.daemon.output()[-5000:]}"


class Process:
    """A target that is killed and started, or frozen and thawed. `heal` may return a note on what happened."""

    def __init__(self, process):
        self._process = process

    async def strike(self, strike):
        await asyncio.to_thread(getattr(self._process, strike.how))

    async def heal(self, strike):
        await asyncio.to_thread(self._process.start if strike.how == "kill" else self._process.thaw)


class Primary:
    """The database dies, and a standby that lacks the latest messages takes its place."""

    _HEAD = "select coalesce(max(position), 0) from episoded_log.events where kind = 'message'"

    def __init__(self, postgres, pool):
        self._postgres, self._pool = postgres, pool

    async def cut_off_standby(self):
        """Call this before the traffic that is to be lost."""
        await asyncio.to_thread(self._postgres.copy_to_standby)
        self._copied = await until(self._head)

    async def strike(self, _strike):
        async def is_ahead():
            self._reached = await self._head()
            return self._reached and self._reached > self._copied

        await until(is_ahead, 120)
        await asyncio.to_thread(self._postgres.kill)

    async def heal(self, _strike):
        await asyncio.to_thread(self._postgres.promote_standby)
        return f"the promoted standby lacked positions {self._copied:,} to {self._reached - 1:,} at least"

    async def _head(self):
        """The position after the last message; None while the pool replaces a dead connection."""
        with suppress(*UNAVAILABLE):
            return await self._pool.fetchval(self._HEAD) + 1


class Clock:
    """One daemon's clock is set wrong, and later right again."""

    def __init__(self, fake_clock, daemon):
        self._clock, self._daemon = fake_clock, daemon

    async def strike(self, strike):
        noticed = self._times_noticed()
        self._clock.set(CLOCK_STEPS[strike.how])
        await until(lambda: self._times_noticed() > noticed)

    async def heal(self, strike):
        self._clock.set(0)
        await asyncio.sleep(3)  # or the daemon could take this step and the next for one
        return f"the daemon saw its clock step by {CLOCK_STEPS[strike.how]:+,} s"

    def _times_noticed(self):
        return self._daemon.output().count("clock was set")


async def carry_out(strikes, targets):
    """`targets` has one for each strike. Returns their notes."""
    loop, notes = asyncio.get_running_loop(), []
    pairs = sorted(zip(strikes, targets, strict=True), key=lambda pair: TARGETS.index(pair[0].target))
    # A clock and a primary go first, because their strikes wait to see a daemon at work.
    for strike, target in sorted(pairs, key=lambda pair: pair[0].target not in ("clock", "primary")):
        await target.strike(strike)
    began = loop.time()
    for strike, target in pairs:
        await asyncio.sleep(began + strike.seconds - loop.time())
        notes.append(await target.heal(strike))
    return list(filter(None, notes))
