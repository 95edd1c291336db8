"""Brings the episodes' accounts up to date with one batch."""

from dataclasses import dataclass

from episoded.consumption.accounts.absent_agents import update_absent_agents
from episoded.consumption.accounts.bridged_gaps import update_bridged_gaps
from episoded.consumption.accounts.holes import episodes_with_due_holes, update_holes
from episoded.consumption.accounts.tallies import load_tallies, update_tallies, with_counts
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.episodes.changes import Changes
from episoded.episodes.gaps.coverage import Gap
from episoded.store.database import Connection


@dataclass
class AccountChanges:
    episodes: set[str]
    """Those whose account may have changed."""
    dirty_episodes: set[str]
    """Those among them in which a fault changed."""
    with_changed_gaps: set[str]
    """Those in which a sequence has begun, or ceased, to bridge a gap."""
    revisions: set[int | None]
    """Events that may have taken back a fault, as in `Batch.revisions`."""


async def update_accounts(
    db: Connection, batch: Changes, episodes: set[str], gaps: list[Gap], contexts: EpisodeContexts
) -> AccountChanges:
    """For the episodes that changed, with the gaps that they may overlap."""
    counted = await update_tallies(db, batch, contexts)
    may_be_due = batch.gaps or batch.clock != batch.clock_before
    with_due_holes = await episodes_with_due_holes(db, batch.clock) if may_be_due else set()
    if not episodes and not with_due_holes:
        return AccountChanges(set(), set(), set(), set())
    # An episode that no longer exists has no profile, but it was tallied again.
    with_tallies = {*await with_counts(db, episodes, contexts), *counted.episodes, *with_due_holes}
    tallies = await load_tallies(db, with_tallies, contexts)
    to_bridge = episodes if batch.gaps else counted.episodes
    with_changed_gaps = await update_bridged_gaps(db, to_bridge, tallies, gaps)
    holes = await update_holes(db, with_tallies, tallies, contexts, batch.clock)
    absences = await update_absent_agents(db, episodes if batch.overview.has_executions else (), contexts)
    return AccountChanges(
        episodes=episodes | with_due_holes,
        dirty_episodes=holes.dirty_episodes | absences.dirty_episodes,
        with_changed_gaps=with_changed_gaps,
        revisions=counted.revisions | ({None} if holes.any_withdrawn or absences.any_withdrawn else set()),
    )
