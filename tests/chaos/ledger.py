"""The producer: what it sends, which faults it plants, and its own account of both."""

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

    def alerts(self, without=()):
        faults = (fault for number, fault in self.planted.items() if number not in without)
        return Counter((episode, kind, "job", PLANTS[kind]) for episode, kind in faults)


class Producer:
    def __init__(self, publish, topic, records_topic, shape, seed):
        self._send, self._topic, self._records_topic, self._shape = publish, topic, records_topic, shape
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
        index, is_first, is_last = self._shape.place(number)
        episode = f"batch-{index}"
        fields = {"execution_id": episode} | self._shape.fields(number)
        if is_first:
            messages[episode].append(workload.body("begin", "runner-1", **fields))
        messages[episode].append(job := workload.body("job", "runner-1", number=number, **fields))
        if is_last:
            messages[episode].append(workload.body("end", "runner-1", **fields))

        kind, every = None, self._shape.faulty_every
        if index % every == 1 and (is_first or self._random.random() < 0.01):
            kind = list(PLANTS)[index // every % len(PLANTS)]
            self.ledger.planted[number] = episode, kind
        if kind != "unconsumed":
            receipts[episode].append(workload.receipt(job, "failed" if kind == "failed" else "handled"))
        if kind == "unexpected":
            receipts[episode].append(workload.receipt(job, sender="intruder-1"))

    async def _publish(self, topic, by_episode, counts):
        bodies = [body for each in by_episode.values() for body in each]
        await self._send(topic, bodies)
        self.ledger.bodies.update(map(fingerprint, bodies))
        counts.update({episode: len(each) for episode, each in by_episode.items()})
