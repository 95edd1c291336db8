"""What a resend's plan holds, and what goes on the wire."""

from datetime import timedelta

import pytest

from episoded.consumption.resend.publishers.publisher import Outgoing
from episoded.consumption.resend.publishers.stomp import send_headers
from episoded.consumption.resend.settings import ResendSettings
from episoded.consumption.rules.resends import Habits, KnownAgent, Lost, Route, make_plan
from episoded.schemas.profile import load_profile
from episoded.store.events import encode_headers
from tests.support.story import at, event

ROUTE = Route(None, ["stomp"], ResendSettings(destinations=["/topic/*", "/queue/data"]).allows, most=2)


def lost(position, **fields):
    usual = {
        "work": position,
        "lost_by": ["data"],
        "event": position,
        "source": "stomp",
        "namespace": "alpha",
    }
    usual |= {"destination": "/topic/main", "within": timedelta(seconds=10), "received_at": at(position)}
    return Lost(position, f"m{position}", **usual | fields)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"lost_by": []}, "consumed since"),
        ({"copy_is_pending": True}, "still has time"),
        ({"resent_at": at(95), "resend_outcome": "sent"}, "still has time"),
        ({"event": None}, "original bytes"),
        ({"destination": None}, "give --to"),
        ({"is_copy": True}, "dead letter"),
        ({"destination": "/queue/other"}, "does not allow"),
    ],
)
def test_a_skipped_message_has_a_reason(fields, reason):
    plan = make_plan([lost(1, **fields)], [], ROUTE, at(100))
    assert (plan.messages, reason in plan.skipped[0].note) == ([], True)


def test_equal_messages_go_once_in_order_and_up_to_the_limit():
    plan = make_plan([lost(4), lost(3, work=1), lost(2), lost(1)], [], ROUTE, at(100))
    assert [each.position for each in plan.messages] == [1, 2]
    assert [each.note for each in plan.skipped] == ["resend.max_messages is 2; resend again for the rest"]


def test_each_message_goes_to_the_broker_that_it_came_from():
    messages = [lost(1, source="import:kafka"), lost(2), lost(3, source="http")]
    plan = make_plan(messages, [], ROUTE._replace(brokers=["kafka", "stomp"]), at(100))
    assert [each.broker for each in plan.messages] == ["kafka", "stomp"]
    assert "set resend.broker" in plan.skipped[0].note


def test_the_plan_names_who_else_would_act_and_a_consumer_that_is_still_down():
    agents = [
        KnownAgent("data-1", "alpha", "data", "gone", ["main"]),
        KnownAgent("data-2", "beta", "data", "up", ["main"]),
        KnownAgent("logger", None, "logger", "up", ["/topic/#"]),
        KnownAgent("clerk-1", "alpha", "clerk", "up", ["/topic/other"]),
    ]
    plan = make_plan([lost(1, taken_by=["fastmon"])], agents, ROUTE, at(100))
    assert [(each.kind, each.agents) for each in plan.listeners] == [
        ("data", ["data-2"]),
        ("fastmon", []),
        ("logger", ["logger"]),
    ]
    assert plan.warnings == ["no data agent is up; start one first, or these may be lost again"]
    elsewhere = make_plan(
        [lost(1, taken_by=["fastmon"])], agents[:2], ROUTE._replace(to="/queue/data"), at(100)
    )
    assert elsewhere.listeners == []


@pytest.mark.parametrize(
    ("kind", "types", "acted", "why"),
    [
        ("fastmon", ["stf_gen"], None, "by the profile, it does not act on stf_gen"),
        ("fastmon", ["stf_gen"], True, None),
        ("fastmon", ["stf_gen", "stf_ready"], None, None),
        ("fastmon", ["end_run"], None, None),
        ("processing", ["stf_gen"], None, None),
        ("logger", ["stf_gen"], None, None),
        ("logger", ["stf_gen"], False, "it has received stf_gen before, with no sign of acting"),
        ("data", ["stf_gen"], False, None),
    ],
)
def test_a_listener_is_said_to_ignore_a_resend_only_on_evidence(kind, types, acted, why):
    habits = Habits(load_profile("swf").expect, {} if acted is None else {(kind, "stf_gen"): acted})
    messages = [lost(number, msg_type=name) for number, name in enumerate(types)]
    plan = make_plan(messages, [KnownAgent("one", "beta", kind, "up", ["main"])], ROUTE, at(100), habits)
    assert [each.ignores for each in plan.listeners] == [why]


def test_headers_by_which_a_stomp_broker_would_drop_the_copy_are_left_out():
    headers = [("expires", "1"), ("_AMQ_DUPL_ID", "x"), ("message-id", "1"), ("own", "a"), ("own", "b")]
    original = event(0, b"a\0b", headers=encode_headers([*headers, ("destination-type", "MULTICAST")]))
    assert send_headers(Outgoing.of(original, "/queue/data")) == {
        "destination": "/queue/data",
        "own": "a",
        "content-length": "3",
    }
