"""Makes the copies: `python -m tests.trials FOLDER`, where the folder holds the recordings and truth.json."""

import gzip
import json
import re
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).parent
_CALL = re.compile(r"([A-Z]+ http\S+) - (\d{3})")


def copied_lines(recording):
    for line in gzip.decompress(recording.read_bytes()).decode().splitlines():
        event = json.loads(line)
        if event["destination"] == "swf_applog":
            continue
        body = json.loads(event["body"])
        if error := body.get("error"):
            call = _CALL.search(error)
            body["error"] = f"{call[1]} answered {call[2]}" if call else "an error"
            event["body"] = json.dumps(body, separators=(",", ":"))
        yield json.dumps(event, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    shutil.copyfile(folder / "truth.json", HERE / "truth.json")
    for recording in folder.glob("*.jsonl.gz"):
        (HERE / recording.name).write_bytes(gzip.compress("".join(copied_lines(recording)).encode(), mtime=0))
