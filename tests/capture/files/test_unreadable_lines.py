"""An import names the first few lines that it cannot read, and keeps them all."""

import json
import re

from episoded.store.log import BATCH_EVENTS
from tests.support.daemon import episoded


def test_five_are_named_however_they_fall_into_batches(database_url, tmp_path):
    body = {"msg_type": "note", "execution_id": "e", "created_at": "2026-03-02T09:00:00Z"}
    broken = [2, 3, 4, *range(BATCH_EVENTS + 1, BATCH_EVENTS + 5)]
    lines = ("{broken" if n in broken else json.dumps(body | {"n": n}) for n in range(1, BATCH_EVENTS + 10))
    (path := tmp_path / "bus.jsonl").write_text("\n".join(lines))
    said = episoded("import", path, url=database_url).stderr
    assert re.findall(r"line (\d+) of bus.jsonl is cut off", said) == ["2", "3", "4", "5001", "5002"]
    assert "7 unreadable" in said
