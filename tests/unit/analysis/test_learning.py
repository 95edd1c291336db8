"""What is learned from synthetic traffic of many shapes."""

import json
import re
import tomllib
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256

import pytest

from episoded.episodes.decoding.destinations import copy_at
from episoded.schemas.errors import InputError
from episoded.schemas.selectors import Cut, Join
from tests.support import shapes
from tests.support.learning import as_profile, draft_text, learned, rules
from tests.support.shapes import Sent, chain, play, recording, signed, type_is_topic
from tests.support.story import group_change

CHAIN = {"placed > billed|declined", "billed > shipped"}
RULES = {
    shapes.chain: CHAIN,
    shapes.side_by_side: {"placed > billed|declined", "placed > reserved"},
    shapes.slow_beside_fast: {"placed > billed", "placed > reserved"},
    shapes.compensating: {
        *("HoldSeat > SeatHeld", "SeatHeld > ChargeCard", "ChargeCard > CardCharged|CardRefused"),
        *(
            "CardCharged > TripBooked",
            "CardRefused > FreeSeat",
            "FreeSeat > SeatFreed",
            "SeatFreed > TripCancelled",
        ),
    },
    shapes.fanning_out: {"page > text", "text > indexed"},
    shapes.in_turn: {"ask > answer*", "answer > ask|left*"},
    shapes.with_progress: {"submitted > done"},
    shapes.optional_step: {"placed > billed"},
}


@pytest.mark.parametrize("workflow", RULES)
def test_each_message_gets_a_rule_for_its_own_answers_despite_two_losses(workflow):
    lost = shapes.WORKFLOWS[workflow]
    assert rules(learned(recording(play(workflow, 40, {3: lost, 11: lost}), signed))) == RULES[workflow]


@pytest.mark.parametrize(
    ("encoding", "msg_type", "execution_id", "sender", "stamp"),
    [
        (shapes.type_is_topic, ["$destination"], ["order_id"], None, None),
        (shapes.signed, ["type"], ["order"], "sender", ("at", "UTC")),
        (shapes.on_the_envelope, ["$header.__TypeId__"], ["$key"], "$header.producer", None),
        (
            shapes.traced,
            ["$destination"],
            [Cut(field="$header.traceparent", pattern=r"^\w\w-(\w{32})-")],
            None,
            None,
        ),
        (shapes.oddly_named, ["b"], ["a"], "c", None),
        (shapes.renamed, ["$destination"], ["id", "orderId", "order_ref"], None, None),
        (shapes.cloud_events, [], ["subject"], "source", ("time", "UTC")),
        (shapes.bare, ["event"], ["job.number"], "meta.service", ("meta.at", "UTC")),
        (shapes.local_time, ["$destination"], ["order"], None, ("when", "Etc/GMT+5")),
    ],
)
def test_fields_are_found_wherever_they_are(encoding, msg_type, execution_id, sender, stamp):
    profile = learned(recording(play(chain, 30), encoding))
    fields = profile.fields
    assert (list(fields.msg_type), set(fields.execution_id)) == (msg_type, set(execution_id))
    assert fields.sender == (sender or "sender",)
    assert [(each.field, each.zone) for each in profile.times] == [stamp or ("timestamp", "UTC")]
    assert rules(profile) == CHAIN
    assert profile.episodes.starts == ("placed",)
    assert profile.episodes.ends == {"shipped": "completed", "declined": "terminated"}
    consumers = [each.consumer.strip("/") for each in profile.expect]
    assert consumers == (["billing", "depot"] if sender else ["*", "*"])


def test_a_topic_and_an_action_make_a_type_together():
    names = {
        "placed": "order created",
        "billed": "bill created",
        "declined": "order closed",
        "shipped": "bill closed",
    }

    def encoding(sent):
        topic, action = names[sent.type].split()
        return {"destination": topic, "body": {"action": action, "order": f"o{sent.case}"}}

    profile = learned(recording(play(chain, 30), encoding))
    assert profile.fields.msg_type == (Join(join=["$destination", "action"]),)
    assert rules(profile) == {"order.created > bill.created|order.closed", "bill.created > bill.closed"}


def test_a_message_without_the_episodes_id_joins_by_a_link_and_not_by_a_counter_that_happens_to_be_equal():
    def encoding(sent):
        held = {"placed": ["order_id"], "billed": ["order_id", "bill_id"], "shipped": ["bill_id"]}
        body = dict.fromkeys(held.get(sent.type, ["order_id"]), sent.case + 1)
        return {"destination": sent.type, "body": body}

    profile = learned(recording(play(chain, 30), encoding))
    assert (profile.fields.execution_id, profile.episodes.links) == (("order_id",), ("bill_id",))
    assert rules(profile) == CHAIN


@pytest.mark.parametrize("as_floats", [{"shop", "billing", "depot"}, {"billing"}])
def test_an_id_may_be_written_as_a_float(as_floats):
    def encoding(sent):
        number = float if sent.sender in as_floats else int
        return {"destination": sent.type, "body": {"order_id": number(sent.case + 1)}}

    assert rules(learned(recording(play(chain, 30), encoding))) == CHAIN


def test_two_workflows_on_one_bus_each_get_their_episodes():
    def encoding(sent):
        name = "job_id" if sent.type in ("submitted", "progress", "done") else "order_id"
        return {"destination": sent.type, "body": {name: f"{name[0]}{sent.case}", **sent.extra}}

    noise = b'{"destination": "ping", "body": {"host": "a"}, "received_at": "2026-03-02T09:00:03Z"}\n'
    text = draft_text(recording(play(chain, 30) + play(shapes.with_progress, 20), encoding), noise)
    assert rules(as_profile(text)) == {*CHAIN, "submitted > done"}
    assert "share no value with any episode: ping" in text


def test_numbers_and_totals_are_counted_once_and_files_are_matched_by_name():
    profile = learned(recording(play(shapes.fanning_out, 12), signed))
    [count] = profile.count
    assert (count.message, count.sequence.field, count.total.field) == ("page", "page_no", "pages")
    assert profile.expect[0].followed_by.match == {"picture": Cut(field="image")}


def test_the_time_allowed_follows_the_traffic_but_not_one_late_answer():
    sent = play(chain, 100)
    late = next(each for each in sent if each.type == "billed")
    slowed = [replace(each, seconds=each.seconds * 200) for each in sent]
    late.seconds += 3600
    assert learned(recording(sent, type_is_topic)).expect[0].within == timedelta(seconds=10)
    assert learned(recording(slowed, type_is_topic)).expect[0].within == timedelta(minutes=5)


@pytest.mark.parametrize("burst", [40, 10])
def test_a_backlog_does_not_make_an_answer_skip_a_step(burst):
    """Billing works off each burst at once, and the depot happens to keep the shop's pace."""
    sent = []
    for case in range(40):
        start, turn = 60 * (case // burst), case % burst
        sent += [
            Sent(start + 0.02 * turn, "placed", "shop", case),
            Sent(start + 2 + 0.001 * turn, "billed", "billing", case),
            Sent(start + 3 + 0.02 * turn, "shipped", "depot", case),
        ]
    sent.sort(key=lambda each: each.seconds)
    assert rules(learned(recording(sent, type_is_topic))) == {"placed > billed", "billed > shipped"}


def test_a_rare_answer_that_always_came_first_is_no_cause_of_the_one_beside_it():
    def workflow(case, at):
        placed = case.send(at, "placed", "shop")
        if case.number % 6:
            case.send(placed, "billed", "billing", (0.1, 0.8))
        else:
            case.send(placed, "declined", "billing", (0.05, 0.1))
        case.send(placed, "reserved", "stock", (0.2, 0.8))

    assert rules(learned(recording(play(workflow, 40), type_is_topic))) == RULES[shapes.side_by_side]


def test_one_outage_is_a_loss_and_as_many_scattered_exceptions_are_a_branch():
    outage, scattered = (dict.fromkeys(cases, "billed") for cases in (range(40, 55), range(0, 100, 7)))
    assert rules(learned(recording(play(chain, 100, outage), signed))) == CHAIN
    text = draft_text(recording(play(chain, 100, scattered), signed))
    assert rules(as_profile(text)) == {"placed > billed|declined"}
    assert re.search(r"# \d\d of \d\d billed were followed by shipped.*Doubtful", text)
    # Removing the marks gives the rule.
    assert rules(as_profile(re.sub(r"(?m)^# (?=\[\[|\w+ = )", "", text))) == CHAIN


def test_a_step_that_the_recording_missed_makes_no_alternative():
    sent = [each for each in play(chain, 60) if not (each.type == "billed" and each.case % 30 == 1)]
    assert rules(learned(recording(sent, signed))) == CHAIN


def test_retries_dead_letters_and_duplicates_change_no_rule():
    sent = play(chain, 30, {4: "placed", 9: "placed"})
    copies = [
        (2, "placed.retry-5s"),
        (4, "placed.retry-5s"),
        (4, "placed.retry-30s"),
        (4, "placed.DLT"),
        (7, "placed"),
    ]
    for case, topic in copies:
        first = next(each for each in sent if each.case == case)
        sent.append(replace(first, type=topic, seconds=first.seconds + 0.01))

    def encoding(each):
        headers = (
            {"kafka_dlt-exception-fqcn": "a.B", "kafka_dlt-exception-message": "no"}
            if "DLT" in each.type
            else {}
        )
        return type_is_topic(each) | {"headers": headers}

    profile = learned(recording(sent, encoding))
    found = profile.redelivery
    assert (found.retries, found.dead_letters) == (("*.retry-*",), ("*.DLT",))
    assert found.error == ("$header.kafka_dlt-exception-message",)
    assert (rules(profile), profile.episodes.starts) == (CHAIN, ("placed",))


def test_healthy_traffic_gives_the_usual_names_for_retries_and_dead_letters():
    found = learned(recording(play(chain, 30), type_is_topic)).redelivery
    assert copy_at(found, "placed.dlq") == (True, "placed")
    assert copy_at(found, "placed-retry") == (False, "placed")
    assert copy_at(found, "placed") is None


def test_an_answer_named_failed_is_no_dead_letter_though_its_body_is_equal():
    def encoding(sent):
        return {
            "destination": sent.type.replace("declined", "placed.failed"),
            "body": {"order_id": sent.case},
        }

    profile = learned(recording(play(chain, 30), encoding))
    assert rules(profile) == {"placed > billed|placed.failed", "billed > shipped"}


def test_text_from_messages_stays_text():
    odd = {
        "placed": 'a"\n[[expect]]\\',
        "billed": "b'\r\x1b[2J\u202e\x7f",
        "shipped": "\u2028é = 1 #",
        "declined": "x\ty",
    }

    def encoding(sent):
        body = {"type": odd[sent.type], "$key": f"o{sent.case}", "sender": f"{sent.sender}\n[fields]"}
        return {"destination": "bus", "body": body}

    text = draft_text(recording(play(chain, 30), encoding))
    assert all(line.isprintable() for line in text.split("\n"))
    profile = as_profile(text)
    assert [each.message for each in profile.expect] == [odd["placed"], odd["billed"]]
    assert (profile.fields.execution_id, profile.expect[0].consumer) == (("$body.$key",), "billing\n[fields]")


def test_a_type_that_a_profile_cannot_name_gets_no_rule():
    sent = [replace(each, type={"shipped": "*"}.get(each.type, each.type)) for each in play(chain, 30)]
    assert rules(learned(recording(sent, signed))) == {"placed > billed|declined"}


@pytest.mark.parametrize(
    ("sent", "lack"),
    [
        (play(chain, 2), "too few episodes: 2"),
        ([each for each in play(chain, 30) if each.type == "placed"], "All messages are of one type"),
        ([Sent(n, ("ping", "pong")[n % 2], "a", n) for n in range(30)], "No episodes were found"),
    ],
)
def test_too_little_traffic_gives_no_rule_and_says_what_it_lacks(sent, lack):
    text = draft_text(recording(sent, type_is_topic))
    assert lack in text
    assert "checks nothing yet" in text
    assert "expect" not in tomllib.loads(text)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "no messages"), (b"hello\n", "1 could not be read"), (b'{"a": 1}\n{"a": 2}\n', "as a type does")],
)
def test_traffic_with_no_type_is_refused(content, reason):
    with pytest.raises(InputError, match=reason):
        draft_text(content)


def test_an_object_whose_keys_are_ids_does_not_crowd_out_the_fields():
    def encoding(sent):
        frame = type_is_topic(sent)
        stock = {f"sku{sent.case}-{n}": {"left": n} for n in range(40)}
        name = "order_ref" if sent.case >= 50 else "order_id"
        return frame | {"body": json.dumps({"stock": stock, name: f"o{sent.case}"})}

    assert set(learned(recording(play(chain, 60), encoding)).fields.execution_id) == {"order_id", "order_ref"}


def test_groups_are_tied_to_their_answers_and_one_that_never_answers_gets_its_own_rule():
    sent, offsets = play(chain, 30), Counter()

    def encoding(each):
        offsets[each.type] += 1
        return type_is_topic(each) | {"origin": {"partition": 0, "offset": offsets[each.type] - 1}}

    content = recording(sent, encoding)
    readers = [("billing-svc", "placed"), ("mailer", "placed"), ("depot", "billed")]
    changes = [group_change(-10_000, group, (None, offsets[topic]), topic) for group, topic in readers]
    changes.append(group_change(-10_000, "tried-once", (None, 2), "placed"))
    text = draft_text(content, events=changes)
    assert [(each.message, each.group, bool(each.followed_by)) for each in as_profile(text).expect] == [
        ("placed", "billing-svc", True),
        ("placed", "mailer", False),
        ("billed", "depot", True),
    ]
    assert "# tried-once committed 2 of 30 placed" in text


def test_receipts_give_a_rule_for_a_consumer_that_never_answers():
    sent = play(chain, 30)
    lines = [shapes.line(each, signed) for each in sent]
    for each in (each for each in sent if each.type == "shipped"):
        digest = sha256(json.dumps(signed(each)["body"]).encode()).hexdigest()
        receipt = {"msg_type": "message_consumed", "sender": f"mailer-{each.case % 2}", "outcome": "handled"}
        lines.append(
            json.dumps(receipt | {"consumed_sha256": digest, "timestamp": signed(each)["body"]["at"]}) + "\n"
        )
    last = learned("".join(lines).encode()).expect[-1]
    assert (last.message, last.consumer, last.followed_by) == ("shipped", "mailer", None)
