"""A synthetic workflow: numbered jobs, each of which a worker must take and send a receipt for."""

import hashlib
from datetime import UTC, datetime

import orjson

_PROFILE = """
[agents]
kinds = ['^(\\w+)-']

[episodes]
workflow = "batch"
starts = ["begin"]
ends = {{ end = "completed" }}
drain = "1s"
stale_after = "1d"

[[expect]]
message = "job"
consumer = "worker"
within = "{within}s"
required = true
"""


def profile_file(folder, within):
    path = folder / "workload.toml"
    path.write_text(_PROFILE.format(within=within))
    return path


def kafka_variables(kafka, topics, group, session_seconds=None):
    variables = {"BOOTSTRAP_SERVERS": kafka.bootstrap, "TOPICS": ",".join(topics), "GROUP": group}
    if session_seconds:
        variables["SESSION_SECONDS"] = str(session_seconds)
    return {f"EPISODED_KAFKA__{name}": value for name, value in variables.items()}


def body(msg_type, sender, **fields):
    common = {
        "msg_type": msg_type,
        "sender": sender,
        "namespace": "synthetic",
        "timestamp": datetime.now(UTC),
    }
    return orjson.dumps(common | fields)


def job(number, episode="batch-1"):
    """It has no id of its own, so one that is recorded twice shows as two messages."""
    return body("job", "runner-1", execution_id=episode, number=number)


def receipt(of, outcome="handled", sender="worker-1"):
    return body("message_consumed", sender, consumed_sha256=hashlib.sha256(of).hexdigest(), outcome=outcome)
