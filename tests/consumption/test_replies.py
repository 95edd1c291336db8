"""Replies, retries and dead letters as real systems send them. Each case is one order, and all share one store."""

from tests.support.shop import records_sending, report, send, shop_profile, takes
from tests.support.story import at, event, snapshot, watermark

LOST, OK, LATE, FAILED, UNKNOWN = "unconsumed", "consumed", "late", "failed", "unknown"
_APART = 1000


class Order:
    """Counts seconds from its own start."""

    def __init__(self, name, start):
        self.name, self.start, self.events = name, start, []

    def send(self, seconds, topic, received=None, **fields):
        message = send(self.start + seconds, topic, self.name, **fields)
        self.events.append(message._replace(received_at=at(self.start + (received or seconds))))
        return message

    def play(self, script):
        """Steps such as `2 billed`, or `3 charge 2` with a part."""
        for seconds, topic, *part in map(str.split, script.split(",")):
            self.send(float(seconds), topic, **({"part": part} if part else {}))

    def takes(self, seconds, message, *who, **fields):
        self.events.append(takes(self.start + seconds, message, *who, **fields))

    def garbage(self, seconds, topic, body=b"\x00\x00\x00\x00\x07\x02"):
        self.events.append(event(self.start + seconds, body, destination=topic))


SCRIPTS = {
    "either reply": ("0 placed, 1 declined", [OK]),
    "an earlier reply": ("0 placed 1, 1 billed, 60 placed 2", [OK, LOST]),
    "an earlier reply, within the skew": ("0 placed 1, 1 billed, 2 placed 2", [OK, LOST]),
    "a slow clock": ("0 billed 1, 1 placed 1, 2 billed 2, 3 placed 2", [OK, OK]),
    "one reply for two": ("0 placed 1, 1 placed 2, 2 billed", [OK, OK]),
    "one reply for each": ("0 charge 1, 1 charge 2, 2 charge 3, 3 charged, 4 charged", [OK, OK, LOST]),
    "a duplicate needs no reply": ("0 charge 1, 1 charged, 30 charge 1", [OK, OK]),
    "a resend": ("0 placed, 60 placed, 61 billed", [LATE, OK]),
    "any type": ("0 ask, 1 anything", [OK]),
    "any type but the cause": ("0 cause, 0.1 ask", [LOST]),
    "any type but its own": ("0 ask 1, 1 ask 2", [LOST, LOST]),
    "any type but a dead letter": ("0 ask, 1 ask.dlq, 2 cancelled", [FAILED]),
    "retries give time": ("0 placed, 8 placed.retry, 16 placed.retry, 24 billed", [OK]),
    "a lost retry": ("0 placed, 2 placed.retry", [LOST]),
    "a dead letter": ("0 placed, 2 placed.retry, 4 placed.retry.dlq", [FAILED]),
    "a dead letter with another body": ("0 placed, 2 placed.retry 1, 4 placed.dlq 2", [FAILED]),
    "a dead letter on a shared topic": ("0 placed, 4 graveyard", [FAILED]),
    "a dead letter with no original": ("2 placed.retry, 4 placed.dlq", [FAILED]),
    "a dead letter takes no other's reply": (
        "0 charge 1, 1 charge 2, 2 charged, 3 charge.dlq 1",
        [FAILED, OK],
    ),
    "a dead letter, sent again": ("0 placed, 1 placed.dlq, 60 placed, 61 billed", [LATE, OK]),
    "a dead letter, sent again and lost": ("0 placed, 1 placed.dlq, 60 placed", [FAILED, LOST]),
}


def history_read_at_once(order):
    order.send(0, "placed", received=100, part=1)
    order.send(60, "placed", received=100, part=2)
    order.send(1, "billed", received=100.5)
    return [OK, LOST]


def a_consumer_whose_clock_is_a_minute_slow(order):
    order.send(100, "placed")
    order.send(41, "billed", received=101)
    return [OK]


def handled_by_publishing_a_dead_letter(order):
    order.takes(0.1, order.send(0, "mail"))
    order.send(0.2, "mail.dlq", error="no such address")
    return [FAILED]


def handled_by_publishing_a_retry_that_is_lost(order):
    order.takes(0.1, order.send(0, "mail"))
    order.send(0.2, "mail.retry")
    return [LOST]


def failed_and_then_handled_by_a_replica(order):
    order.takes(0.1, order.send(0, "mail"), "mailer-1", "failed")
    order.takes(3, order.send(0.2, "mail.retry"), "mailer-2")
    return [OK]


def dead_lettered_by_another_consumer(order):
    order.takes(0.1, order.send(0, "mail"))
    order.events.append(records_sending(order.start + 0.2, order.send(0.2, "mail.dlq"), "archiver-1"))
    return [OK]


def an_unreadable_reply(order):
    order.send(0, "charge")
    order.garbage(1, "charged")
    return [UNKNOWN]


def rubbish_elsewhere(order):
    order.send(0, "charge")
    order.garbage(1, "metrics")
    order.garbage(2, "charge")
    order.garbage(30, "charged")
    return [LOST]


PLAYS = [
    history_read_at_once,
    a_consumer_whose_clock_is_a_minute_slow,
    handled_by_publishing_a_dead_letter,
    handled_by_publishing_a_retry_that_is_lost,
    failed_and_then_handled_by_a_replica,
    dead_lettered_by_another_consumer,
    an_unreadable_reply,
    rubbish_elsewhere,
]


def every_case():
    """The events in the order received, and each order's verdicts in the order sent."""
    events, expected = [report(-5, "agent_started", "mailer-1")], {}
    for name, (script, verdicts) in SCRIPTS.items():
        order = Order(name, len(expected) * _APART)
        order.play(script)
        events, expected[name] = events + order.events, verdicts
    for play in PLAYS:
        order = Order(play.__name__, len(expected) * _APART)
        expected[order.name] = play(order)
        events += order.events
    return sorted(events, key=lambda each: each.received_at), expected


async def test_each_way_of_replying_gives_its_verdict(story):
    events, expected = every_case()
    await story.begin(shop_profile())
    await story.tell(*events, watermark(10**6))
    found = await story.rows("""
        select m.episode_id, array_agg(verdict order by sent_at)
        from verdicts join messages m using (position) group by 1
    """)
    assert dict(found) == expected

    reasons = dict(await story.rows("select episode_id, reason from verdicts"))
    assert reasons["handled_by_publishing_a_dead_letter"] == (
        "mailer failed: it was dead-lettered on mail.dlq (no such address)"
    )
    assert reasons["a lost retry"].startswith(
        "it was retried on placed.retry; no matching billed or declined"
    )
    assert reasons["an_unreadable_reply"].startswith("a message on charged may be the charged, but was not")
    consumers = "select consumer, evidence from consumptions where episode_id = 'either reply'"
    assert await story.rows(consumers) == [("billing", "inferred")]
    causes = "select caused_by from messages where episode_id = 'any type but the cause'"
    assert await story.column(causes) == [None, None]


async def test_a_dead_letter_that_succeeds_later_leaves_a_resolved_alert_through_a_rebuild(story):
    await story.begin(shop_profile())
    await story.tell(send(0, "placed", "A"), send(1, "placed.dlq", "A", "timed out"), watermark(2))
    assert await story.open_alerts() == {("failed", "placed", "billing", 1)}
    await story.tell(send(3, "placed", "A"), send(4, "billed", "A"), watermark(5))
    assert await story.rows("select state, resolution from alerts") == [("resolved", "done")]
    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == live
