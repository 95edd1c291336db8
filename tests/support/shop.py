"""Synthetic traffic of a shop on Kafka, in which nobody signs or stamps a message."""

import hashlib
import json
import tomllib

from episoded.schemas.profile import Profile
from tests.support.story import at, event

SHOP = """
[fields]
msg_type = "$destination"
execution_id = "order"
[agents]
kinds = ['^([a-z]+)-']
[redelivery]
retries = ["*.retry"]
dead_letters = ["*.dlq", "graveyard"]
error = "$header.error"

[[expect]]
message = "placed"
consumer = "billing"
within = "10s"
required = true
followed_by = { message = ["billed", "declined"], match = { order = "order" } }

[[expect]]
message = "charge"
consumer = "bank"
within = "10s"
required = true
followed_by = { message = "charged", match = { order = "order" }, each = true }

[[expect]]
message = "ask"
consumer = "helper"
within = "10s"
required = true
followed_by = { message = "*", match = { order = "order" } }

[[expect]]
message = "mail"
consumer = "mailer"
within = "10s"
required = true
"""
GROUP = "shop-service"
WITH_GROUPS = SHOP.replace("required = true", f'group = "{GROUP}"')


def shop_profile(text=SHOP):
    return Profile.model_validate(tomllib.loads(text))


def send(seconds, topic, order, error=None, **fields):
    headers = json.dumps({"error": error}) if error else None
    return event(seconds, {"order": order} | fields, destination=topic, headers=headers)


def report(seconds, msg_type, agent, **fields):
    body = {"msg_type": msg_type, "sender": agent, "timestamp": at(seconds).isoformat()} | fields
    return event(seconds + 0.3, body, destination="episoded.records")


def takes(seconds, message, agent="mailer-1", outcome="handled", **fields):
    digest = hashlib.sha256(message.body).hexdigest()
    return report(seconds, "message_consumed", agent, consumed_sha256=digest, outcome=outcome, **fields)


def records_sending(seconds, message, agent):
    digest = hashlib.sha256(message.body).hexdigest()
    return report(seconds, "message_sent", agent, sent_sha256=digest, destination=message.destination)
