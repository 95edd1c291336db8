"""`export --format parquet`: checks what was asked for, and says what was written."""

import re
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from episoded.daemon.terminal.progress import say
from episoded.daemon.wiring import Store, with_views
from episoded.schemas.errors import InputError
from episoded.view.archived import find_unarchived
from episoded.view.exports.parquet.folder import Folder
from episoded.view.exports.parquet.selection import Selection

if TYPE_CHECKING:
    from episoded.view.exports.parquet.export import Outcome


def export_to_folder(
    root: Path, name: str, since: datetime | None, before: datetime | None, episode: str | None
) -> None:
    if find_spec("pyarrow") is None:
        raise InputError("writing Parquet needs an extra: pip install 'episoded[parquet]'")
    from episoded.view.exports.parquet.export import export_parquet

    if str(root) == "-":
        raise InputError("Parquet is written as a folder of files; name one with --output")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise InputError(
            "--store becomes a file name; begin with a letter or digit, and add only those and . _ -"
        )
    days = Selection.covering(since, before)

    async def export(store: Store) -> None:
        selection = days._replace(
            episode_id=None if episode is None else await find_unarchived(store.pool, episode)
        )
        if any(moment and _since_midnight(moment) for moment in (since, before)):
            say(f"a file holds a whole UTC day, so this exports all {selection}")
        _report(await export_parquet(store.pool, Folder(root, name), selection), selection, root)

    with_views(export)


def _since_midnight(moment: datetime) -> timedelta:
    return (moment - datetime.min.replace(tzinfo=UTC)) % timedelta(days=1)


def _report(outcome: "Outcome", selection: Selection, root: Path) -> None:
    if not outcome.days:
        say(f"there is nothing {selection}, so no row was written")
        return
    say(
        f"wrote {outcome.written.total():,} rows to {root}, for {min(outcome.days)} through {max(outcome.days)}; "
        f"episodes: {outcome.written['episodes']:,}, messages: {outcome.written['messages']:,}"
    )
    if outcome.kept:
        whose = "archived episodes" if selection.episode_id is None else "other or archived episodes"
        say(f"kept {outcome.kept.total():,} rows of {whose} from earlier exports")
    for path in outcome.unmasked:
        say(
            f"warning: {path} keeps rows from before a mask was set; to drop them, delete it and export again"
        )
