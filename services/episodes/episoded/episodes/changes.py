"""What one batch changed: the `episodes` projection's result, for the projections that follow it."""

from dataclasses import dataclass
from functools import cached_property

from episoded.episodes.agents.overlaps import OverlapChanges
from episoded.episodes.agents.sessions import SessionChange
from episoded.episodes.archive.archived import Archived
from episoded.episodes.clock import Clock
from episoded.episodes.decoding.messages import Message, Reported
from episoded.episodes.external.linking import LinkChanges
from episoded.episodes.external.rows import RowChanges
from episoded.episodes.gaps.coverage import Gap
from episoded.episodes.groups.rows import GroupRows
from episoded.episodes.lifecycle.assignment import RangeChanges
from episoded.episodes.lifecycle.mentions import Origin
from episoded.episodes.lifecycle.ranges import Mention
from episoded.episodes.lifecycle.totals import TotalChanges
from episoded.episodes.messages.receipts import ReceiptChanges
from episoded.episodes.messages.repeats import Identified
from episoded.episodes.overview import Overview
from episoded.episodes.profiles import Profiles
from episoded.store.events import Event


@dataclass(kw_only=True)
class Changes:
    first_position: int
    clock_before: Clock
    clock: Clock
    profiles: Profiles
    read_again: list[Event]
    """Copies of rejects whose schema has come. Those rejects are gone."""
    records: list[Reported]
    gaps: list[Gap]
    rejected: set[int]
    """Positions of the events that could not be read."""
    rows: RowChanges
    mentions: dict[Mention, Origin]
    ranges: RangeChanges
    identified: Identified
    links: LinkChanges
    receipts: ReceiptChanges
    totals: TotalChanges
    sessions: list[SessionChange]
    groups: GroupRows
    """The new rows about consumer groups. The sessions of their members are not among `sessions`."""
    overlaps: OverlapChanges
    archived: Archived
    overview: Overview
    episodes: set[str]
    """Every unarchived episode whose totals, status or agents may have changed, even one that no longer exists."""
    episodes_nearby: set[str]
    """Episodes that did not change, but beside which something did: a log line, or another namespace's agent."""

    @cached_property
    def new_messages(self) -> list[Message]:
        return [each for each in self.identified.messages.values() if each.position >= self.first_position]

    @cached_property
    def new_episodes(self) -> set[str]:
        """Those that had no message before the batch."""
        return {name for name, before in self.totals.before.items() if not before.message_count}

    @property
    def changed_messages(self) -> set[int]:
        """Messages of earlier batches whose episode or times changed."""
        return self.identified.rewritten | self.ranges.moved_messages

    @property
    def with_changed_members(self) -> set[str]:
        """Episodes in which an agent came, went, or turned out to record."""
        return self.totals.with_new_agents | self.overlaps.gained | self.overlaps.lost
