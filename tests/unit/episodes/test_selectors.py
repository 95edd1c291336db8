"""Selectors, from a profile's text to the value in a message."""

import json
from datetime import UTC, datetime

import pytest

from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Decoded
from episoded.schemas.errors import InputError
from episoded.schemas.profile import Cut, Profile, load_profile
from episoded.store.events import Event, encode_headers, encode_value

NOW = datetime(2026, 3, 2, 9, tzinfo=UTC)
BODY = {
    "a": {"b": 7},
    "$type": "Shop.Placed, Shop",
    "@timestamp": "x",
    "$topic": "own",
    "long": "x" * 300 + "-9",
}
HEADERS = [
    ("Trace.Id", "t1"),
    ("try", "1"),
    ("try", "2"),
    ("id", b"\xff" * 16),
    ("at", "2026-03-02T08:59:00Z"),
]


@pytest.fixture
def profile(tmp_path):
    def load(text):
        (tmp_path / "p.toml").write_text(text)
        written = load_profile(str(tmp_path / "p.toml"))
        stored = Profile.model_validate(json.loads(json.dumps(written.stored(), sort_keys=True)))
        assert stored == written
        return stored

    return load


def decode(profile, body=BODY, destination="shop.orders", key=b"k1"):
    origin = json.dumps({"key": encode_value(key)})
    headers = encode_headers(HEADERS)
    event = Event("kafka", "message", b"", NOW, json.dumps(body).encode(), destination, headers, NOW, origin)
    decoded = Decoded()
    decoded.add(event, FieldReader(profile))
    return decoded.messages[0]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('"a.b"', "7"),
        ('"@timestamp"', "x"),
        ('"$type"', "Shop.Placed, Shop"),
        ('"$body.$topic"', "own"),
        ('"$destination"', "shop.orders"),
        ('"$key"', "k1"),
        ('"$header.trace.id"', "t1"),
        ('"$header.try"', "2"),
        ('"$header.id"', "ff" * 16),
        ('"$header.absent"', None),
        ('["$header.absent", "nothing", "$key"]', "k1"),
        (r"{ field = '$type', pattern = '\.(\w+),' }", "Placed"),
        (r"{ field = 'long', pattern = '-(\d)$' }", "9"),
        ('{ join = ["$destination", "a.b"] }', "shop.orders.7"),
        ('{ join = ["$key", "nothing"] }', None),
        (r"{ join = [{ field = '$destination', pattern = '^\w+' }, '$key'], with = '/' }", "shop/k1"),
        (r"{ join = ['$key', 'a.b'], with = '', pattern = '\d+' }", "17"),
    ],
)
def test_a_selector_gives_its_value(profile, written, value):
    assert decode(profile(f"fields.execution_id = {written}")).execution_id == value


@pytest.mark.parametrize(
    ("written", "key", "value"),
    [
        ("$key", (42).to_bytes(8), "42"),
        ("$key", None, None),
        ("$key.id", b'{"id": 5}', "5"),
        ("$key.id", b"5", None),
    ],
)
def test_a_key_may_be_a_number_or_an_object(profile, written, key, value):
    assert decode(profile(f'fields.execution_id = "{written}"'), key=key).execution_id == value


def test_times_and_files_take_selectors(profile):
    message = decode(
        profile("""
        stages = ["made"]
        fields.msg_type = "$destination"
        times = [{ field = "$header.at" }]
        [[file]]
        message = "shop.orders"
        when = { "$header.try" = "2" }
        kind = "part"
        stage = "made"
        name = { join = ["$key", "a.b"], with = "_" }
        """)
    )
    assert (message.file_name, message.sent_at) == ("k1_7", NOW.replace(hour=8, minute=59))


EXPECT = '[[expect]]\nmessage = "a"\nconsumer = "b"\nfollowed_by = '


@pytest.mark.parametrize(
    ("written", "error"),
    [
        ('fields.sender = "$header."', 'fields.sender[0]: "$header." is no selector; write "$header.NAME"'),
        ('fields.sender = "$headers.x"', 'write "$header.NAME"'),
        (
            'fields.sender = ["a", "$topic"]',
            'fields.sender[1]: "$topic" is no selector; write "$destination"',
        ),
        ("fields.sender = 5", "fields.sender[0]: write a field's name"),
        ("fields.sender = { join = [] }", "fields.sender[0].join: Tuple should have at least 1"),
        ("fields.sender = { join = ['a'], by = '-' }", "fields.sender[0].by: unknown key"),
        (
            "episodes.links = [{ join = [{ field = 'a', pattern = '(' }] }]",
            "links[0].join[0].pattern: not a reg",
        ),
        ("times = [{ field = '$Key' }]", 'times[0].field: "$Key" is no selector'),
        (EXPECT + "{ message = [] }", "expect[0].followed_by.message: "),
        (EXPECT + "{ message = 'c', match = { '$keys' = 'a' } }", "followed_by.match.$keys"),
        (
            EXPECT + "{ message = 'c', match = { a = { pattern = 'x' } } }",
            "followed_by.match.a: write a field's",
        ),
        (EXPECT + "{ message = 'c', match = [{ original = 'a' }] }", "match[0].follow_up: Field required"),
    ],
)
def test_a_wrong_selector_names_its_key(profile, written, error):
    with pytest.raises(InputError) as raised:
        profile(written)
    assert error in str(raised.value)


def test_a_stored_profile_keeps_a_body_field_that_looks_like_a_selector():
    stored = Profile.model_validate({"fields": {"msg_type": ["$topic"], "run_id": ["$key"]}})
    message = decode(stored, BODY | {"$key": "in the body"}, key=None)
    assert (message.msg_type, message.run_id) == ("own", "in the body")


def test_plain_names_keep_their_python_types():
    swf = load_profile("swf")
    assert (swf.fields.msg_type, swf.times[0].field) == (("msg_type",), "created_at")
    assert swf.expect[0].followed_by.message == "stf_ready"
    assert swf.expect[0].followed_by.match == {"filename": Cut(field="filename")}


def test_a_match_may_give_each_side_its_own_selector(profile):
    text = "{ message = ['c', 'd'], match = [{ follow_up = { field = '$key', pattern = 'x' }, original = 'a' }] }"
    follow_up = profile(EXPECT + text).expect[0].followed_by
    assert follow_up.types == ("c", "d")
    assert [(pair.follow_up.pattern, pair.original) for pair in follow_up.pairs] == [("x", Cut(field="a"))]


@pytest.mark.parametrize(
    ("body", "destination", "sender"),
    [
        ({"msg_type": "PaymentTaken"}, "bus", "payment"),
        ({"msg_type": "PaymentRequested"}, "bus", "shop"),
        ({"msg_type": "PaymentTaken", "sender": "me"}, "bus", "me"),
        ({}, "/topic/mail.out", "mailer"),
        ({"msg_type": "Other"}, "bus", None),
    ],
)
def test_the_closest_pattern_names_a_sender(profile, body, destination, sender):
    senders = profile('[senders]\n"Payment*" = "payment"\nPaymentRequested = "shop"\n"mail.*" = "mailer"')
    assert decode(senders, body, destination).sender == sender


@pytest.mark.parametrize(
    "destination", ["placed", "placed.retry", "placed-retry-2", "placed.retry.dlq", "dead.placed"]
)
def test_a_copy_has_the_type_of_its_original(profile, destination):
    copies = profile("""
    fields.msg_type = "$destination"
    redelivery = { retries = ["*.retry", "*-retry-*"], dead_letters = ["*.dlq", "dead.*"] }
    """)
    message = decode(copies, destination=destination)
    assert (message.msg_type, message.destination) == ("placed", destination)
