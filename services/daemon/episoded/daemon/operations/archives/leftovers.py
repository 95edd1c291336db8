"""Archives the old events that belong to no episode, a page of the log at a time. Only `retain` does this."""

from datetime import datetime, timedelta

from episoded.consumption.archive.leftovers import events_of_loose_messages, find_commits, kept_periods
from episoded.daemon.operations.archives.episodes import Archiver
from episoded.daemon.operations.archives.files import sync_folder, write_file
from episoded.daemon.operations.archives.removal import remove
from episoded.daemon.operations.episode_events import one_snapshot
from episoded.episodes.archive import leftovers
from episoded.episodes.archive.leftovers import KEPT, Leftovers, OldEvents
from episoded.episodes.archive.removal import plan_removal
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.events import PAST_SOURCES, Kind
from episoded.store.sql.statements import Statement

_EVENTS_IN_A_PAGE = 5_000
_IS_IMPORTED = f"split_part(source, ':', 1) in {PAST_SOURCES}"
# The log is in order of arrival, so the first young live event ends the old ones.
_LAST_OLD = Statement(f"""
select least((select min(position) from checkpoints), (
    select position from episoded_log.events where received_at >= :horizon and not {_IS_IMPORTED}
       and kind in ('watermark', 'message') order by position limit 1))
""")
# An import is old once it has ended long enough ago. Each source's last watermark is its clock.
_OLD = Statement(f"""
select position, kind, received_at from episoded_log.events e
where position > :after and position <= :through and not {KEPT} @> received_at
  and kind in ('watermark', 'message', 'row', 'group', 'notification')
  and (kind <> 'watermark' or received_at < (select watermark from source_clocks c where c.source = e.source))
  and (not {_IS_IMPORTED} or position < (select max(position) from imports where (ended_at >= :horizon) is not true))
order by position limit {_EVENTS_IN_A_PAGE}
""")
_ANY_MATCHED = Statement("""
select exists (select from receipts where ref = any(:refs) and positions[1] = any(:positions)
               and message not in (select unnest(cast(:positions as bigint[]))))
""")
_FINDERS = {
    Kind.ROW: leftovers.find_rows,
    Kind.NOTIFICATION: leftovers.find_notifications,
    Kind.GROUP: find_commits,
}


async def archive_leftovers(archiver: Archiver, horizon: datetime, spare: timedelta) -> int:
    """Returns the number of events removed. Watermarks go into no file, because an import has no use for them."""
    async with archiver.pool.acquire() as db, one_snapshot(db):
        through = await _LAST_OLD.value(db, horizon=horizon)
    after = removed = 0
    while True:
        async with archiver.pool.acquire() as db, one_snapshot(db):
            kept = await kept_periods(db, horizon, spare)
            page = await _OLD.rows(db, after=after, through=through, kept=kept, horizon=horizon)
            if not page:
                return removed
            after, times = page[-1]["position"], [row["received_at"] for row in page]
            events = OldEvents([row["position"] for row in page], min(times), max(times), kept)
            of_messages = await events_of_loose_messages(db, events.old)
            found = Leftovers(set(of_messages))
            await leftovers.find_records(db, events, found)
            for kind, find in _FINDERS.items():
                if any(row["kind"] == kind for row in page):
                    await find(db, events, found)
            if found.positions:
                await _write(db, archiver, events.since, found)
        found.positions.update(row["position"] for row in page if row["kind"] == Kind.WATERMARK)
        if found.positions:
            async with archiver.removing() as held:
                # A late event may have given one of them an episode, a receipt or a follow-up.
                if (
                    held
                    and await kept_periods(held, horizon, spare) == kept
                    and await events_of_loose_messages(held, events.old) == of_messages
                    and not await _ANY_MATCHED.value(held, refs=found.refs, positions=found.positions)
                ):
                    removal = await plan_removal(held, (), found.positions, found.refs)
                    await leftovers.remove_leftover_rows(held, found)
                    removed += await remove(held, removal, (), archiver.now())


async def _write(db: Connection, archiver: Archiver, started_at: datetime, found: Leftovers) -> None:
    profiles = Profiles()
    await profiles.refresh(db)
    profile = profiles.in_force(live=True).profile
    await write_file(db, archiver.folder, "in-no-episode", started_at, profile, found.positions)
    sync_folder(archiver.folder)
