"""Small synthetic recordings of Kafka systems, and what importing each must give."""

import base64
import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from episoded.store.events import encode_value
from tests.support.story import at


class Case(NamedTuple):
    profile: str
    frames: Sequence[dict]
    episodes: str
    """Their ids, with spaces between."""
    verdicts: Sequence[str] = ()
    """Every verdict but `consumed`: its episode, its type and itself."""
    also: dict[str, list] | None = None
    """Queries, each with the values of its one column."""

    def recording(self):
        offsets = {}
        lines = []
        for frame in sorted(self.frames, key=lambda each: each["received_at"]):
            offsets[frame["destination"]] = offset = offsets.get(frame["destination"], -1) + 1
            lines.append(json.dumps(frame | {"origin": frame["origin"] | {"partition": 0, "offset": offset}}))
        return "\n".join(lines).encode()


def on(seconds, topic, key=None, headers=None, prefix=b"", **body):
    """One Kafka record."""
    frame = {
        "received_at": at(seconds).isoformat(timespec="milliseconds"),
        "destination": topic,
        "headers": headers or {},
        "origin": {"key": encode_value(key)},
        "body": json.dumps(body),
    }
    if prefix:
        frame |= {"body": None, "body_base64": base64.b64encode(prefix + frame["body"].encode()).decode()}
    return frame


def typed(seconds, msg_type, order, topic=None, **fields):
    return on(seconds, topic or msg_type, type=msg_type, order=order, **fields)


def report(seconds, msg_type, agent, **fields):
    stamp = at(seconds).isoformat()
    return on(seconds, "episoded.records", msg_type=msg_type, sender=agent, timestamp=stamp, **fields)


def takes(seconds, frame, agent, outcome="handled", **fields):
    digest = hashlib.sha256(frame["body"].encode()).hexdigest()
    return report(seconds, "message_consumed", agent, consumed_sha256=digest, outcome=outcome, **fields)


def expect(message="placed", consumer="billing", reply="'billed'", match="{ order = 'order' }", each=False):
    options = (f", match = {match}" if match else "") + ", each = true" * each
    followed_by = f"followed_by = {{ message = {reply}{options} }}\n" if reply else ""
    rule = f"message = '{message}'\nconsumer = '{consumer}'\nwithin = '10s'\nrequired = true\n"
    return f"[[expect]]\n{rule}{followed_by}"


def shop(*tables, msg_type="'type'", execution_id="'order'", episodes="starts = ['placed']"):
    """A profile. With no tables, billing must answer each `placed` with a `billed`."""
    fields = f"[fields]\nmsg_type = {msg_type}\nexecution_id = {execution_id}\n"
    return f"{fields}[episodes]\nends = {{ billed = 'completed' }}\n{episodes}\n" + "\n".join(
        tables or [expect()]
    )
