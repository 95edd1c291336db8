"""A synthetic shop: each order is an episode, which billing and then shipping must answer."""

import tomllib

from episoded.schemas.profile import Profile
from tests.support.story import event

PROFILE_TEXT = """
[fields]
msg_type = "type"
execution_id = "order"
namespace = "tenant"

[agents]
kinds = ['(.+)-agent-.*']

[episodes]
starts = ["placed"]
ends = { shipped = "completed" }
stale_after = "60s"

[[expect]]
message = "placed"
consumer = "billing"
within = "10s"
required = true
followed_by = { message = "billed", match = { order = "order" } }

[[expect]]
message = "billed"
consumer = "shipping"
within = "10s"
required = true
followed_by = { message = "shipped", match = { order = "order" } }
"""
PROFILE = Profile.model_validate(tomllib.loads(PROFILE_TEXT))
STEPS = {"placed": "shop", "billed": "billing", "shipped": "shipping"}


def step(seconds, name, msg_type, tenant=None, suffix=""):
    body = {"type": msg_type, "order": name, "sender": STEPS[msg_type] + suffix, "tenant": tenant}
    return event(seconds, body, destination=msg_type)


def order(seconds, name, steps=3, **options):
    """Its first `steps` messages, a second apart."""
    return [step(seconds + n, name, msg_type, **options) for n, msg_type in enumerate(list(STEPS)[:steps])]


def in_time(*events):
    return sorted(events, key=lambda each: each.received_at)
