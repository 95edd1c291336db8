"""Sets the time of day of one process, through libfaketime."""

from pathlib import Path

from tests.support.tools import missing


class FakeClock:
    """Give `variables` to the process. The file holds its clock's offset."""

    def __init__(self, file):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        self._file = file
        self.set(0)
        self.variables = {
            "LD_PRELOAD": str(
                library or missing("stepping a clock needs libfaketime, which is not installed")
            ),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            # Otherwise a thread that waits for the interpreter spins, and the process is eight times slower.
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        }

    def set(self, seconds):
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{seconds:+d}")
        draft.replace(self._file)
