"""Real recordings of the testbed, and what each must give."""

import gzip
import json
from pathlib import Path

from episoded.capture.files.recordings import read_events

FOLDER = Path(__file__).parents[1] / "recordings"
COUNTS = {
    "a": {"stf_datataking-operator-0001": 48},
    "a2": {"stf_datataking-operator-0002": 59},
    "b": {"stf_datataking-operator-0008": 841},
    "c2": {"prompt_processing-operator-0004": 9},
    "d": {"stf_datataking-operator-0009": 90},
    "d2": {"stf_datataking-operator-0012": 29},
    "e": {"stf_datataking-operator-0005": 75, "stf_datataking-operator-0006": 57},
    "f": {"stf_datataking-operator-0007": 38},
    "g": {"stf_datataking-operator-0010": 2707},
}
ALL_COUNTS = {episode: count for counts in COUNTS.values() for episode, count in counts.items()}
ALL_ALERTS = {
    ("stf_datataking-operator-0009", "unconsumed", "stf_ready", "fastmon", 3),
    ("stf_datataking-operator-0009", "unconsumed", "stf_gen", "data", 4),
    ("stf_datataking-operator-0012", "run_stalled", None, None, 0),
    ("stf_datataking-operator-0007", "run_stalled", None, None, 0),
}


def recording(letter):
    return next(FOLDER.glob(f"{letter}-*")) / "bus.jsonl.gz"


def live_events(letter):
    """As if a live source had received them at their recorded times."""
    with recording(letter).open("rb") as file:
        return [event._replace(source="kafka") for event in read_events(file, "import", None)]


def frames(letter):
    return [json.loads(line) for line in gzip.decompress(recording(letter).read_bytes()).splitlines()]
