"""Messages that join an episode without naming it, and those that must not begin one."""

import random
from collections import defaultdict
from hashlib import sha256

import pytest

from episoded.schemas.profile import Profile
from tests.support.marks import first
from tests.support.story import event, record, snapshot, watermark

PROFILE = Profile.model_validate(
    {
        "fields": {"msg_type": "type", "execution_id": ["order", "$header.order"]},
        "episodes": {"starts": ["placed"], "links": [["payment", "paid.id"], "parcel"]},
        "redelivery": {"retries": ["*.retry"], "dead_letters": ["*.dlq"]},
        "expect": [
            {
                "message": "refund",
                "consumer": "bank",
                "required": True,
                "within": 5,
                "followed_by": {"message": "refunded"},
            }
        ],
    }
)
PLACES = "select episode_id from messages order by sent_at"
COUNTS = "select episode_id, message_count from episodes order by 1"


def sent(seconds, kind, to="bus", headers=None, **fields):
    return event(seconds, {"type": kind, **fields}, destination=to, headers=headers)


def caused(seconds, effect, cause):
    digests = {
        "sent_sha256": sha256(effect.body).hexdigest(),
        "caused_by_sha256": sha256(cause.body).hexdigest(),
    }
    return record(seconds, "message_sent", "worker", destination="bus", namespace=None, **digests)


async def tell_singly(story, events):
    await story.begin(PROFILE)
    for each in events:
        await story.tell(each)


@pytest.mark.parametrize("backwards", [False, True])
async def test_messages_join_through_links_and_causes(story, backwards):
    first, second = sent(0, "placed", order="A"), sent(10, "placed", order="B")
    done, done_again, thanks = sent(4, "done"), sent(14, "done"), sent(5, "thanks")
    expected = [
        (first, "A"),
        (sent(1, "paid", order="A", paid={"id": 1}), "A"),
        (sent(2, "packed", payment=1, parcel=2), "A"),
        (sent(3, "shipped", parcel=2), "A"),
        (done, "A"),
        (thanks, "A"),
        (sent(6, "shipped", parcel=1), None),
        (second, "B"),
        (sent(11, "paid", order="B", payment=1), "B"),
        (sent(12, "receipt", payment=1), "B"),
        (done_again, "B"),
        (sent(20, "note", headers='{"order": "C"}'), "C"),
        (sent(21, "note", "bus.dlq"), "C"),
        (sent(30, "paid", order="D", namespace="east", payment=7), "D"),
        (sent(31, "receipt", namespace="west", payment=7), None),
        (sent(32, "receipt", payment=7), "D"),
    ]
    causes = [caused(4, done, first), caused(5, thanks, done), caused(14, done_again, second)]
    events = [each for each, _ in expected] + causes
    await tell_singly(story, events[::-1] if backwards else events)
    assert await story.column(PLACES) == [episode for _, episode in expected]
    assert await story.rows(COUNTS) == [("A", 6), ("B", 4), ("C", 2), ("D", 2)]


async def test_an_alert_that_a_late_link_takes_back_is_rebuilt_as_it_was(story):
    refund, refunded = sent(1, "refund", payment=1), sent(30, "refunded", order="A", payment=1, sender="bank")
    await tell_singly(story, [sent(0, "placed", order="A"), refund, watermark(20), refunded, watermark(40)])
    assert await story.rows("select episode_id, verdict from verdicts") == [("A", "late")]
    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == live


@pytest.mark.parametrize("backwards", [False, True])
async def test_only_a_start_with_another_body_begins_an_episode(story, backwards):
    expected = [
        (sent(0, "placed", order="A"), "A"),
        (sent(1, "placed", order="A"), "A"),
        (sent(2, "placed", "bus.retry", order="A", attempt=2), "A"),
        (sent(3, "placed", "bus.dlq", order="A", error="no"), "A"),
        (sent(9000, "placed", order="A"), "A"),
        (sent(9001, "placed", order="A", again=True), "A~2"),
        (sent(9002, "placed", order="A", again=True), "A~2"),
        # An id of its own does not make a dead letter the same row as its original.
        (sent(9010, "placed", order="B", message_id="m"), "B"),
        (sent(9011, "placed", "bus.dlq", order="B", message_id="m"), "B"),
    ]
    events = [each for each, _ in expected]
    await tell_singly(story, events[::-1] if backwards else events)
    assert await story.column(PLACES) == [episode for _, episode in expected]


def tangle(chance):
    """Few ids, used again and again."""
    messages = []
    for second in range(40):
        fields = {name: chance.randrange(4) for name in ("payment", "parcel") if chance.random() < 0.5}
        fields |= {"order": chance.choice("AB")} if chance.random() < 0.2 else {}
        fields |= {"run_id": chance.randrange(3)} if chance.random() < 0.15 else {}
        messages.append(sent(second, chance.choice(["placed", "note"]), **fields))
    effects = chance.sample(range(40), 12)
    return messages + [caused(second, messages[second], chance.choice(messages)) for second in effects]


@pytest.mark.parametrize("seed", first(1, range(12)))
async def test_the_order_of_arrival_and_the_batches_do_not_matter(story, seed):
    chance = random.Random(seed)
    events = tangle(chance)
    chance.shuffle(events)
    await story.begin(PROFILE)
    batches = defaultdict(list)
    for each in events:
        batches[chance.randrange(25)].append(each)
    for batch in batches.values():
        await story.tell(*batch)
    piecemeal = await story.column(PLACES), await story.rows(COUNTS)
    assert (
        len(await story.rows("select from messages where execution_id is null and episode_id is not null"))
        > 5
    )
    await story.projector.rebuild()
    assert (await story.column(PLACES), await story.rows(COUNTS)) == piecemeal
