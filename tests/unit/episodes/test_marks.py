"""Pairing that goes on from marks agrees with pairing from the first repeat."""

import random

from episoded.episodes.messages import marks
from episoded.episodes.messages.marks import reader_of, resume
from episoded.episodes.messages.pairing import Candidate, Receipt, pair
from tests.support.story import at


def arrivals(rng):
    seconds, trouble = 0, rng.choice([0, 0.05, 0.3])
    for position in range(1, 40):
        seconds += rng.choice([100, 400]) if rng.random() < trouble else 1
        yield Candidate(b"ref", position, None, at(seconds - (5 if rng.random() < trouble else 0)))
        for agent in rng.choices("ab", k=rng.randint(0, 2)) if rng.random() < trouble else "a":
            taken = at(seconds + (rng.choice([-10, 350]) if rng.random() < trouble else 0))
            yield Receipt(
                b"ref", rng.randbytes(4), agent, None, None, "handled", taken, None, None, taken, taken, []
            )


def test_marks_never_change_a_pairing(monkeypatch):
    monkeypatch.setattr(marks, "_KEPT_OPEN", 1)
    spared = 0
    for seed in range(60):
        repeats, receipts, stored = [], {}, {}
        for each in arrivals(random.Random(seed)):
            if isinstance(each, Candidate):
                repeats = sorted([*repeats, each], key=lambda repeat: (repeat.received_at, repeat.position))
            else:
                receipts[each.key] = each
            still_open = [
                one
                for one in receipts.values()
                if not one.message or one.message > getattr(stored.get(reader_of(one)), "message", 0)
            ]
            if result := resume(stored.values(), still_open, repeats):
                spared += len(receipts) - len(still_open)
            else:
                stored, result = {}, resume((), receipts.values(), repeats)
            receipts |= {one.key: one for one in result[0]}
            stored |= {reader_of(mark): mark for mark in result[1]}
            assert receipts == {one.key: one for one in pair(receipts.values(), {b"ref": repeats})}, seed
    assert spared > 20_000
