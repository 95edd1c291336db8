import json
import tomllib

import pytest

from episoded.daemon.operations.misnamed import Seen, find_slips, unseen_types
from episoded.schemas.profile import Profile, load_profile
from tests.support.recordings import COUNTS, frames

SOUND = """
[senders]
"Billed" = "billing"
"mail.*" = "mailer"
[[expect]]
message = "OrderPlaced"
consumer = "billing"
followed_by = { message = "Billed" }
[[expect]]
message = "Billed"
consumer = "mailer"
"""
SEEN = [Seen("OrderPlaced", "shop"), Seen("Billed"), Seen("OrderPacked", "depot")]


def profile(right="", wrong=""):
    return Profile.model_validate(tomllib.loads(SOUND.replace(right, wrong)))


@pytest.mark.parametrize("seen", [SEEN, SEEN[:1], []])
def test_a_sound_profile_has_no_slip(seen):
    assert find_slips(profile(), seen) == []


@pytest.mark.parametrize("letter", COUNTS)
def test_the_built_in_profile_has_no_slip_on_a_real_recording(letter):
    bodies = [json.loads(frame["body"]) for frame in frames(letter)]
    assert (
        find_slips(load_profile("swf"), {Seen(body["msg_type"], body.get("sender")) for body in bodies}) == []
    )


@pytest.mark.parametrize(
    ("right", "wrong", "seen", "hint"),
    [
        ("OrderPlaced", "order_placed", SEEN, 'nothing is checked; did you mean "OrderPlaced"?'),
        ('"Billed" }', '"Biled" }', SEEN, 'no answer to OrderPlaced counts; did you mean "Billed"?'),
        (
            '"Billed" = "billing"',
            '"Billed" = "payments"',
            [],
            'by "payments", and not by its consumer "billing"',
        ),
        ('"Billed" = "billing"', 'bills = "payments"', [Seen("Billed", None, "bills")], 'sent by "payments"'),
        ("", "", [Seen("Billed", "billing-7")], 'sent by "billing-7"'),
        ('consumer = "mailer"', 'consumer = "mailler"', [], 'no known sender; did you mean "mailer"?'),
    ],
)
def test_a_slip_is_named_once(right, wrong, seen, hint):
    (slip,) = find_slips(profile(right, wrong), seen)
    assert hint in slip


def test_a_kind_that_an_agent_declares_counts():
    assert find_slips(profile(), [Seen("Billed", "pod-7", declared_kind="billing")]) == []


def test_a_type_that_is_like_none_is_still_listed():
    assert unseen_types(profile("OrderPlaced", "checkout"), SEEN) == ["checkout"]
