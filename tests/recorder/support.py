"""What the recorder's tests share."""

import hashlib
import json
import time


def sha256(body):
    return hashlib.sha256(body.encode() if isinstance(body, str) else body).hexdigest()


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


class Sink:
    """A transport that keeps what it is given."""

    def __init__(self):
        self.records = []
        self.down = False
        self.refusals = 0

    def __call__(self, batch):
        if self.down:
            self.refusals += 1
            raise ConnectionError("down")
        self.records += [json.loads(record) for record in batch]

    def of(self, msg_type, sender=None):
        return [r for r in self.records if r["msg_type"] == msg_type and sender in (None, r["sender"])]

    def receipts(self, sender=None):
        """The last word on each delivery."""
        return list({r["receipt_id"]: r for r in self.of("message_consumed", sender)}.values())
