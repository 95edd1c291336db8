"""The producer: what it sends, which faults it plants, and its own account of both."""

import asyncio
import hashlib
import random
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.support import workload

CHUNK = 250
# Each kind of planted fault, and the consumer that its alert names.
PLANTS = {"unconsumed": "worker", "failed": "worker", "unexpected": "intruder"}


def fingerprint(body):
    return hashlib.sha256(body).digest()[:12]


@dataclass
class Ledger:
    """It learns nothing from episoded."""

    bodies: set = field(default_factory=set)
    """The fingerprint of all that the broker has acknowledged."""
    jobs: int = 0
    receipts: Counter = field(default_factory=Counter)
    """By episode."""
    messages: Counter = field(default_factory=Counter)
    planted: dict = field(default_factory=dict)
    """A job's number, to its episode and kind of fault."""
    longest_wait: float = 0
    """From sending a job to the broker's acknowledging its receipt, in seconds."""

    def alerts(self):
        return Counter((episode, kind, "job", PLANTS[kind]) for episode, kind in self.planted.values())


class Producer:
    def __init__(self, client, topic, records_topic, total, seed):
        self._client, self._topic, self._records_topic = client, topic, records_topic
        self._total, self._episode_size = total, min(2000, max(10, total // 24))
        self._random = random.Random(f"{seed} plants")
        self.ledger = Ledger()

    async def send_chunk(self, through, receipts_first):
        """The next jobs, up to that number.

        If the broker goes away between a job and its receipt, the receipt is really late, and an alert is
        right. So `receipts_first` is for when the broker is about to be struck.
        """
        numbers = range(self.ledger.jobs, min(self.ledger.jobs + CHUNK, through))
        messages, receipts = defaultdict(list), defaultdict(list)
        for number in numbers:
            self._write(number, messages, receipts)
        steps = [
            (self._topic, messages, self.ledger.messages),
            (self._records_topic, receipts, self.ledger.receipts),
        ]
        began = time.monotonic()
        for step in reversed(steps) if receipts_first else steps:
            await self._publish(*step)
        if not receipts_first:
            self.ledger.longest_wait = max(self.ledger.longest_wait, time.monotonic() - began)
        self.ledger.jobs = numbers.stop

    def _write(self, number, messages, receipts):
        index, place = divmod(number, self._episode_size)
        episode = f"batch-{index}"
        if place == 0:
            messages[episode].append(workload.body("begin", "runner-1", execution_id=episode))
        messages[episode].append(job := workload.job(number, episode))
        if place == self._episode_size - 1 or number == self._total - 1:
            messages[episode].append(workload.body("end", "runner-1", execution_id=episode))

        # Most episodes are healthy, so that a false alert cannot hide in a true one.
        kind = None
        if index % 4 == 1 and (place == 0 or self._random.random() < 0.01):
            kind = list(PLANTS)[index // 4 % len(PLANTS)]
            self.ledger.planted[number] = episode, kind
        if kind != "unconsumed":
            receipts[episode].append(workload.receipt(job, "failed" if kind == "failed" else "handled"))
        if kind == "unexpected":
            receipts[episode].append(workload.receipt(job, sender="intruder-1"))

    async def _publish(self, topic, by_episode, counts):
        bodies = [body for each in by_episode.values() for body in each]
        await asyncio.gather(*[await self._client.send(topic, body) for body in bodies])
        self.ledger.bodies.update(map(fingerprint, bodies))
        counts.update({episode: len(each) for episode, each in by_episode.items()})
