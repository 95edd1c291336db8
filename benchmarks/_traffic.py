"""Real-shaped synthetic traffic: recording g over and over, with fresh names and later times."""

import hashlib
import itertools
import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import orjson

from tests.support.recordings import frames

_ROUND = timedelta(minutes=4)
_ONCE = {"run_imminent", "start_run", "end_run"}
_CONSUMERS = {"stf_gen": "data-agent-operator-33", "stf_ready": "fastmon-agent-operator-35"}
Frame = dict[str, Any]


def traffic(count: int, one_episode: bool = False) -> Iterator[Frame]:
    recorded = [(frame, json.loads(frame["body"])) for frame in frames("g")]
    rounds = (
        _shifted(frame, body, number, one_episode)
        for number in itertools.count()
        for frame, body in recorded
        if not (one_episode and number and body["msg_type"] in _ONCE)
    )
    return itertools.islice(rounds, count)


def _shifted(frame: Frame, body: dict[str, Any], number: int, one_episode: bool) -> Frame:
    shift = number * _ROUND
    text = frame["body"].replace("swf.100019.", f"swf.{200000 + number}.")
    if not one_episode:
        text = text.replace('"100019"', f'"{200000 + number}"').replace("operator-0010", f"bench-{number:04}")
    if stamp := body.get("timestamp"):
        text = text.replace(stamp, (datetime.fromisoformat(stamp) + shift).isoformat())
    headers = frame["headers"]
    return frame | {
        "received_at": (datetime.fromisoformat(frame["received_at"]) + shift).isoformat(),
        "headers": headers
        | {"timestamp": str(int(headers["timestamp"]) + shift // timedelta(milliseconds=1))},
        "body": text,
    }


def with_receipts(messages: Iterator[Frame]) -> Iterator[Frame]:
    for number, frame in enumerate(messages):
        consumer = _CONSUMERS.get(orjson.loads(frame["body"])["msg_type"])
        receipt = {
            "msg_type": "message_consumed",
            "sender": consumer or _CONSUMERS["stf_gen"],
            "namespace": "alpha",
            "timestamp": frame["received_at"],
            "finished_at": frame["received_at"],
            "consumed_sha256": hashlib.sha256(frame["body"].encode()).hexdigest(),
            "outcome": "handled" if consumer else "received",
            "receipt_id": str(number),
        }
        yield frame
        yield frame | {"destination": "/topic/episoded.records", "body": json.dumps(receipt)}


def write(path: Path, lines: Iterator[Frame]) -> Path:
    with path.open("wb") as file:
        file.writelines(orjson.dumps(line) + b"\n" for line in lines)
    return path
