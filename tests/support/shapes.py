"""Synthetic traffic of many shapes: a workflow, and a way of putting its messages on the bus."""

import json
import random
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone

START = datetime(2026, 3, 2, 9, tzinfo=UTC)


@dataclass
class Sent:
    seconds: float
    type: str
    sender: str
    case: int
    extra: dict = field(default_factory=dict)


class Case:
    """One episode. The message of type `loses` is sent, and nothing comes of it."""

    def __init__(self, number, rng, loses):
        self.number, self.rng, self.loses, self.sent = number, rng, loses, []

    def send(self, after, name, sender, wait=(0.05, 0.5), **extra):
        """Returns None where there is nothing to answer."""
        if after is None:
            return None
        seconds = getattr(after, "seconds", after) + self.rng.uniform(*wait)
        self.sent.append(Sent(seconds, name, sender, self.number, extra))
        if name == self.loses:
            self.loses = None
            return None
        return self.sent[-1]

    def chance(self, share):
        return not self.loses and self.rng.random() < share


def chain(case, at):
    placed = case.send(at, "placed", "shop", amount=round(case.rng.uniform(1, 99), 2))
    if case.chance(0.2):
        case.send(placed, "declined", "billing", reason="no funds")
    else:
        case.send(case.send(placed, "billed", "billing"), "shipped", "depot", carrier="post")


def side_by_side(case, at):
    placed = case.send(at, "placed", "shop")
    case.send(placed, "declined" if case.chance(0.15) else "billed", "billing")
    case.send(placed, "reserved", "stock", (0.2, 0.8))


def slow_beside_fast(case, at):
    placed = case.send(at, "placed", "shop")
    case.send(placed, "billed", "billing", (0.1, 2))
    case.send(placed, "reserved", "stock", (3, 3.5))


def compensating(case, at):
    held = case.send(case.send(at, "HoldSeat", "planner"), "SeatHeld", "seats")
    charge = case.send(held, "ChargeCard", "planner")
    if case.chance(0.3):
        release = case.send(case.send(charge, "CardRefused", "cards"), "FreeSeat", "planner")
        case.send(case.send(release, "SeatFreed", "seats"), "TripCancelled", "planner")
    else:
        case.send(case.send(charge, "CardCharged", "cards"), "TripBooked", "planner")


def fanning_out(case, at):
    last, pages = case.send(at, "opened", "scanner"), case.rng.randint(3, 9)
    for number in range(1, pages + 1):
        name = f"{case.rng.getrandbits(40):x}.png"
        page = case.send(last, "page", "scanner", page_no=number, image=name)
        last = case.sent[-1]
        case.send(case.send(page, "text", "ocr", (0.1, 2), picture=name), "indexed", "search", picture=name)
    case.send(last, "closed", "scanner", pages=pages)


def in_turn(case, at):
    last = case.send(at, "joined", "user")
    for _ in range(case.rng.randint(2, 6)):
        ask = case.send(last, "ask", "user", (1, 3), text=f"please tell me about {case.rng.random()}")
        last = case.send(ask, "answer", "model", text=f"here is what I know of {case.rng.random()}")
    case.send(last, "left", "user")


def with_progress(case, at):
    last = case.send(at, "submitted", "portal")
    for number in range(case.rng.randint(0, 5)):
        last = case.send(last, "progress", "worker", percent=17 * number + 3)
    case.send(last, "done", "worker")


def optional_step(case, at):
    billed = case.send(case.send(at, "placed", "shop"), "billed", "billing")
    if case.chance(0.6):
        case.send(billed, "reviewed", "portal", (100, 200))


def _id(sent):
    return str(uuid.UUID(int=random.Random(sent.case).getrandbits(128)))


def _own_id(sent):
    return f"{random.Random(sent.seconds).getrandbits(96):x}"


def _iso(sent, zone=UTC):
    return (START + timedelta(seconds=sent.seconds)).astimezone(zone).isoformat()


def type_is_topic(sent):
    return {"destination": sent.type, "body": {"order_id": sent.case + 1, **sent.extra}}


def signed(sent):
    body = {"type": sent.type, "order": f"o{sent.case}", "sender": f"{sent.sender}-{sent.case % 3}"}
    body |= {"region": ("eu", "us")[sent.case % 2], "customer_id": f"c{sent.case % 7}", "at": _iso(sent)}
    return {"destination": "events", "body": body | sent.extra}


def on_the_envelope(sent):
    headers = {"__TypeId__": sent.type, "x-request-id": _own_id(sent), "producer": sent.sender}
    body = {"n": sent.seconds, **sent.extra}
    return {"destination": sent.sender, "headers": headers, "origin": {"key": _id(sent)}, "body": body}


def traced(sent):
    parent = f"00-{_id(sent).replace('-', '')}-{_own_id(sent).ljust(16, '0')[:16]}-01"
    return {
        "destination": sent.type,
        "headers": {"traceparent": parent},
        "body": {"n": sent.seconds, **sent.extra},
    }


def oddly_named(sent):
    body = {"a": _id(sent), "b": sent.type, "c": f"{sent.sender}@host{sent.case % 2}", "d": _own_id(sent)}
    body |= {"e": random.Random(sent.seconds).choice(["low", "high", "medium"]), "f": {"g": 1}}
    return {"destination": "bus", "body": body | sent.extra}


def renamed(sent):
    name = {"shop": "id", "billing": "orderId"}.get(sent.sender, "order_ref")
    return {"destination": sent.type, "body": {name: _id(sent), **sent.extra}}


def cloud_events(sent):
    body = {"specversion": "1.0", "id": _own_id(sent), "source": f"/{sent.sender}", "type": sent.type}
    body |= {"subject": _id(sent), "time": _iso(sent), "data": {"type": "x", "n": sent.seconds, **sent.extra}}
    return {"destination": "events", "body": body}


def bare(sent):
    meta = {"uid": _own_id(sent), "service": sent.sender, "at": _iso(sent)}
    return {"event": sent.type, "job": {"number": 1000 + sent.case}, "meta": meta, **sent.extra}


def local_time(sent):
    stamp = _iso(sent, timezone(timedelta(hours=-5)))[:-6]
    return {"destination": sent.type, "body": {"order": f"o{sent.case}", "when": stamp, **sent.extra}}


WORKFLOWS = {
    chain: "billed",
    side_by_side: "placed",
    slow_beside_fast: "placed",
    compensating: "ChargeCard",
    fanning_out: "page",
    in_turn: "ask",
    with_progress: "submitted",
    optional_step: "placed",
}
"""Each with a type whose loss a learned profile must notice."""
ENCODINGS = [
    type_is_topic,
    signed,
    on_the_envelope,
    traced,
    oddly_named,
    renamed,
    cloud_events,
    bare,
    local_time,
]


def play(workflow, cases, losses=None, seed=0, first=0):
    """`losses` gives, by case, the type that is not consumed. Cases overlap in time."""
    rng, sent = random.Random(seed), []
    for number in range(first, first + cases):
        case = Case(number, rng, (losses or {}).get(number))
        workflow(case, 0.7 * number)
        sent += case.sent
    return sorted(sent, key=lambda each: each.seconds)


def line(sent, encoding):
    value = encoding(sent)
    return json.dumps(value | {"received_at": _iso(sent)} if "body" in value else value) + "\n"


def recording(sent, encoding):
    return "".join(line(each, encoding) for each in sent).encode()
