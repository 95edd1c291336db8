"""What is killed or frozen, when, and for how long."""

import asyncio
import itertools
import signal
from typing import NamedTuple

# In the order of healing: a daemon does not start while its database is away.
TARGETS = ("database", "broker", "daemon")


class Strike(NamedTuple):
    target: str
    how: str
    seconds: float
    index: int
    """Which of the target's processes."""

    def __str__(self):
        return (
            f"{self.how} {self.target}{f' {self.index}' * (self.target == 'daemon')} for {self.seconds:.1f} s"
        )


def plan(random, faults, longest, daemons):
    """Rounds of one strike, or of two at once. Each six strikes hold every kind."""
    kinds, strikes = list(itertools.product(TARGETS, ("kill", "freeze"))), []
    while len(strikes) < faults:
        for target, how in random.sample(kinds, len(kinds)):
            seconds = random.uniform(0.05, 1) * longest / (3 if how == "kill" else 1)
            strikes.append(Strike(target, how, seconds, random.randrange(daemons) * (target == "daemon")))
    rounds = []
    for strike in strikes[:faults]:
        if (
            rounds
            and len(rounds[-1]) == 1
            and rounds[-1][0].target != strike.target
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


async def carry_out(strikes, targets):
    loop = asyncio.get_running_loop()
    for strike in strikes:
        await asyncio.to_thread(getattr(targets[strike.target][strike.index], strike.how))
    began = loop.time()
    for strike in sorted(strikes, key=lambda strike: TARGETS.index(strike.target)):
        await asyncio.sleep(began + strike.seconds - loop.time())
        struck = targets[strike.target][strike.index]
        await asyncio.to_thread(struck.start if strike.how == "kill" else struck.thaw)
