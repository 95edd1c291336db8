"""`episoded learn`: reads recordings or the log, and writes the draft of a profile."""

import gc
import shlex
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from episoded.analysis.learning.draft import draft_profile
from episoded.analysis.learning.reading import MOST_MESSAGES, StampGuesser, TrafficReader
from episoded.analysis.learning.traffic import Traffic
from episoded.analysis.learning.writing import write_profile
from episoded.capture.files.recordings import read_events
from episoded.daemon.operations.file_import import opened, with_topics
from episoded.daemon.terminal.progress import say
from episoded.daemon.wiring import Store, with_store
from episoded.episodes.bodies.schemas import Schemas
from episoded.schemas.errors import InputError
from episoded.store import log

_BEFORE_THE_LATEST = """
select position from episoded_log.events where kind = 'message' order by position desc offset $1 limit 1
"""


def learn(files: Sequence[Path], topics: Sequence[str], output: Path | None, force: bool) -> bool:
    """Returns whether the profile checks anything."""
    if output and not force and output.is_file():
        raise InputError(f"{output} exists; --force replaces it")
    # The columns hold no cycles, and looking for some would take a third of the time.
    gc.set_threshold(200_000)
    draft = draft_profile(read_files(files, topics) if files else with_store(read_log))
    _write(write_profile(draft), output, force)
    flow = draft.flow
    say(
        f"read {len(flow.at):,} messages in {len(flow.episodes):,} episodes; "
        f"rules: {draft.sure_rules} sure, {draft.rules - draft.sure_rules} doubtful"
    )
    for sentence in draft.lacks():
        say(sentence)
    if output:
        name = shlex.quote(str(output))
        history = "" if files else f", and `episoded rebuild --profile {name}` applies it to what is recorded"
        say(f"wrote {output}; EPISODED_PROFILE={name} uses it{history}")
    return draft.sure_rules > 0


def read_files(paths: Sequence[Path], topics: Sequence[str] = ()) -> Traffic:
    reader, stamp, now = TrafficReader(), StampGuesser(), datetime.now(UTC)
    for path, topic in with_topics(paths, topics):
        with opened(path, "learn from") as file:
            reader.read(read_events(file, "import", now, stamp, path.name, topic=topic))
        reader.end_recording()
    return reader.traffic


async def read_log(store: Store) -> Traffic:
    reader, head = TrafficReader(), await log.head(store.pool)
    position = await store.pool.fetchval(_BEFORE_THE_LATEST, MOST_MESSAGES) or 0
    reader.traffic.is_cut_short = position > 0
    while page := await log.read(store.pool, position, head):
        reader.read(page, await Schemas.needed_by(store.pool, page))
        position = page[-1].position
    reader.end_recording()
    return reader.traffic


def _write(text: str, output: Path | None, force: bool) -> None:
    if output is None:
        # TOML is UTF-8, whatever the terminal's encoding.
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
        return
    try:
        with output.open("w" if force or output.is_char_device() else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error
