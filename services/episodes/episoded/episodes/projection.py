"""The `episodes` projection: the order of its steps. Each step loads rows, calls a pure function, and saves."""

from datetime import datetime
from importlib.resources import files

from episoded.capture.parsing.schema_names import may_need_schema
from episoded.episodes import tables
from episoded.episodes.agents.notifications import apply_notifications
from episoded.episodes.agents.overlaps import (
    episodes_affected_by,
    episodes_sharing_subscribers,
    update_overlaps,
)
from episoded.episodes.agents.reports import save_reports
from episoded.episodes.agents.sessions import apply_reports, infer_exits
from episoded.episodes.archive.archived import Archived
from episoded.episodes.archive.remnants import start_from_remnants
from episoded.episodes.bodies.schemas import Schemas
from episoded.episodes.bodies.waiting import update_waiting
from episoded.episodes.changes import Changes
from episoded.episodes.clock import load_clock, save_clock
from episoded.episodes.decoding.batches import BatchDecoder
from episoded.episodes.decoding.messages import Message
from episoded.episodes.decoding.work import task_links, worker_results
from episoded.episodes.external.linking import link_to_episodes
from episoded.episodes.external.rows import save_rows
from episoded.episodes.gaps.set_aside import save_set_aside
from episoded.episodes.gaps.storage import end_abandoned_gaps, save_gaps
from episoded.episodes.groups.storage import apply_profile_to_members, save_groups
from episoded.episodes.lifecycle.assignment import RangeChanges, assign, update_ranges
from episoded.episodes.lifecycle.joining.update import join_episodes
from episoded.episodes.lifecycle.mentions import Origin, mentions_in
from episoded.episodes.lifecycle.ranges import Mention
from episoded.episodes.lifecycle.totals import Additions, update_totals
from episoded.episodes.masking.update import mask_batch, mask_errors_of
from episoded.episodes.messages.identity import identify, save_messages
from episoded.episodes.messages.receipts import save_receipts, save_sends
from episoded.episodes.messages.repeats import Identified
from episoded.episodes.overview import load_overview
from episoded.episodes.profiles import Profiles
from episoded.episodes.rejects import save_rejects
from episoded.episodes.revisions import find_revisions
from episoded.store.database import Connection
from episoded.store.events import Event, Kind
from episoded.store.projector.batches import Batch
from episoded.store.sql.derived import insert_new

_SAVE_WORKER_RESULTS = insert_new(tables.worker_results)


class EpisodeProjection:
    name = "episodes"
    version = 3
    tables = tables.TABLES
    views = files("episoded.episodes") / "views"

    def __init__(self) -> None:
        self._profiles = Profiles()
        self._decoder = BatchDecoder(self._profiles.in_force)

    async def prepare(self, batches: list[list[Event]]) -> None:
        await self._decoder.prepare(batches)

    async def start_over(self, db: Connection) -> None:
        await self._profiles.start_over(db)
        await start_from_remnants(db)

    async def apply(self, db: Connection, batch: Batch) -> datetime | None:
        changes = await self._project(db, batch)
        if batch.events[-1].kind == Kind.PROFILE:
            await self._profiles.add(db, batch.events[-1])
            await self._profiles.refresh(db)
            await apply_profile_to_members(db, self._profiles)
        if batch.is_merged:
            batch.revisions.update(find_revisions(batch, changes))
        batch.put_result(changes)
        return changes.overview.due_at

    async def _project(self, db: Connection, batch: Batch) -> Changes:
        events = batch.events
        profiles, first, last = self._profiles, events[0], events[-1]
        await profiles.refresh(db)
        clock_before = await load_clock(db)
        clock = clock_before.after(events)
        await save_clock(db, clock_before, clock)
        archived = await Archived.load(db, last, profiles)

        binary = list(filter(may_need_schema, events))
        decoded = await self._decoder.decode(events, await Schemas.needed_by(db, binary))
        rows = await save_rows(db, batch.other_than_messages, profiles, decoded)
        if profiles.masker:
            await mask_batch(db, events, decoded, profiles)
        await save_rejects(db, decoded.rejects)
        read_again = await update_waiting(db, binary, decoded.rejects)
        await save_gaps(db, decoded.gaps)
        if last.kind == Kind.SOURCES:
            decoded.gaps += await end_abandoned_gaps(db, last)

        identified, mentions, ranges = await self._identify_and_assign(
            db, decoded.messages, rows.mentions, archived
        )
        messages, records = list(identified.messages.values()), decoded.records
        with_rewritten_messages = await save_messages(db, identified)
        await _SAVE_WORKER_RESULTS.run(db, batch=list(worker_results(messages, profiles.in_force)))
        links = await link_to_episodes(db, rows, ranges, task_links(messages, records, profiles.in_force))

        receipts = await save_receipts(db, records, identified, first.position)
        if profiles.masker:
            await mask_errors_of(db, receipts.messages)
        await save_sends(db, records)
        await save_groups(db, decoded.groups, profiles)
        await join_episodes(db, identified, records, ranges, first.position)
        decoded.gaps += await save_set_aside(db, decoded.set_aside, profiles)
        await archived.bring_back(db, events, messages, ranges, links)

        additions = Additions(
            first.position,
            last.position,
            has_messages=bool(messages),
            moved_messages=identified.rewritten | ranges.moved_messages,
            messages_with_new_receipts=receipts.messages,
            recounted_episodes=ranges.shrunk_episodes | with_rewritten_messages | links.shrunk_episodes,
            other_episodes=ranges.episodes | links.episodes,
        )
        totals = await update_totals(db, additions, profiles, clock)

        sessions = rows.sessions + await apply_reports(db, await save_reports(db, records, profiles))
        overview = await load_overview(db)
        if decoded.gaps or decoded.notifications or overview.may_end_a_session(clock):
            sessions += await infer_exits(db, clock, gaps_changed=bool(decoded.gaps))
            sessions += await apply_notifications(db, decoded.notifications, decoded.gaps, clock)
            overview = await load_overview(db)
        affected = await episodes_affected_by(db, sessions)
        if overview.has_subscribers:
            affected.same_namespace.update(await episodes_sharing_subscribers(db, totals.added_to))
        changed = await archived.without(db, totals.added_to | affected.same_namespace)
        overlaps = await update_overlaps(db, changed)
        return Changes(
            first_position=first.position,
            clock_before=clock_before,
            clock=clock,
            profiles=profiles,
            read_again=read_again,
            records=records,
            gaps=decoded.gaps,
            rejected=set(decoded.rejects),
            rows=rows,
            mentions=mentions,
            ranges=ranges,
            identified=identified,
            links=links,
            receipts=receipts,
            totals=totals,
            sessions=sessions,
            groups=decoded.groups,
            overlaps=overlaps,
            overview=overview,
            archived=archived,
            episodes=changed | totals.before.keys(),
            episodes_nearby=await archived.without(
                db, affected.other_namespaces | rows.episodes_with_new_logs
            )
            | await archived.beside_summary(db),
        )

    async def _identify_and_assign(
        self, db: Connection, deliveries: list[Message], in_rows: dict[Mention, Origin], archived: Archived
    ) -> tuple[Identified, dict[Mention, Origin], RangeChanges]:
        """Messages are identified last, because equal bodies in different episodes are different messages."""
        mentions = await archived.admit(db, mentions_in(deliveries, self._profiles.in_force) | in_rows)
        ranges = await update_ranges(db, mentions, self._profiles)
        await assign(db, deliveries)
        identified = await identify(db, deliveries)
        return identified, mentions, ranges
