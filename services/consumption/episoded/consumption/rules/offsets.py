"""What a consumer group's committed offsets show of a message."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import NamedTuple, TypeVar

from episoded.consumption.rules.obligations import Obligation
from episoded.episodes.clock import FOREVER
from episoded.episodes.groups.rows import GroupCoverage, GroupMember, GroupOffset

# Kafka keeps the offsets of a group with no member for seven days by default; before version 2, for one.
_OFFSETS_LAST = timedelta(days=1)
_READ_AT = attrgetter("read_at")
_Row = TypeVar("_Row", GroupOffset, GroupCoverage)


class Commit(NamedTuple):
    """The move of a group's offset past a message."""

    at: datetime
    doubt: str | None = None
    """Why the group may have skipped the message."""


class GroupHistory(NamedTuple):
    """What was read of one group and one partition over a period. Moves and readings are in the order read."""

    moves: Sequence[GroupOffset] = ()
    members: Sequence[GroupMember] = ()
    readings: Sequence[GroupCoverage] = ()
    readings_of_list: Sequence[GroupCoverage] = ()


class Standing(NamedTuple):
    """What a group shows of an overdue message, in words for the verdict's reason. At most one is set."""

    never_fetched: str | None = None
    unanswered: str | None = None
    doubt: str | None = None


def find_commits(
    obligations: Sequence[Obligation], history: GroupHistory
) -> Iterator[tuple[Obligation, Commit]]:
    """For obligations of one group and partition: the first move past each that leaves no doubt, or else the first.

    A later reset or expiry takes nothing back.
    """
    ordered = sorted(obligations, key=_offset)
    rewinds = [each for each in history.moves if is_rewind(each)]
    found: dict[int, Commit] = {}
    for move in history.moves:
        first = bisect_left(ordered, move.previous or 0, key=_offset)
        for index in range(first, bisect_left(ordered, move.committed or 0, key=_offset)):
            known = found.get(index)
            if (known is None or known.doubt) and not _was_undone(move, ordered[index], rewinds):
                doubt = _doubt_about(move, ordered[index], history.members)
                if known is None or not doubt:
                    found[index] = Commit(move.read_at, doubt)
    return ((ordered[index], commit) for index, commit in found.items())


def is_rewind(move: GroupOffset) -> bool:
    """The offset was set back, or has expired."""
    return (move.committed or 0) < (move.previous or 0)


def _offset(obligation: Obligation) -> int:
    return obligation.partition_offset or 0


def _sent_at(obligation: Obligation) -> datetime:
    return min(obligation.sent_at, obligation.received_at)


def _was_undone(move: GroupOffset, obligation: Obligation, rewinds: Sequence[GroupOffset]) -> bool:
    """A topic that is made again uses its offsets again. So the move may have passed an older message."""
    return any(
        move.read_at < each.read_at < _sent_at(obligation) and (each.committed or 0) <= _offset(obligation)
        for each in rewinds
    )


def _doubt_about(move: GroupOffset, obligation: Obligation, members: Sequence[GroupMember]) -> str | None:
    group, due = move.group_id, obligation.earliest_deadline
    if move.previous is None:
        if move.read_at > due and not _any_member(members, _sent_at(obligation), due):
            return f"group {group} came later with no offset, and may have begun to read after it"
    elif move.unchanged_at and not move.attended:
        return f"the offset of group {group} moved past it while no member was seen, as in a reset"
    return None


def _any_member(members: Sequence[GroupMember], start: datetime, end: datetime) -> bool:
    return any(each.joined_at <= end and (each.ended_at or FOREVER) >= start for each in members)


def standing_of(obligation: Obligation, deadline: datetime, history: GroupHistory) -> Standing:
    """For an obligation that names a group, and has no evidence at its deadline."""
    group = obligation.group_id
    if obligation.commit_doubt:
        return Standing(doubt=obligation.commit_doubt)
    if obligation.committed_at and obligation.follow_up_type:
        past = f"group {group} was past it at {_words(obligation.committed_at)}"
        return Standing(unanswered=f"committed but not answered: {past}")
    if obligation.committed_at:
        # Without a retry, the commit would be evidence.
        words = (
            f"group {group} committed it, but not its retry, which may be another consumer's"
            " (if this one never retries, set redelivers = false in its expectation)"
        )
        return Standing(doubt=words) if obligation.error else Standing()
    move = _latest(history.moves, deadline)
    own, of_list = _latest(history.readings, deadline), _latest(history.readings_of_list, deadline)
    # A group that has no offset may be known only by its absence from the list of groups.
    readings = list(filter(None, [own] if own and move and move.committed is not None else [own, of_list]))
    if not readings:
        return Standing(doubt=f"the offsets of group {group} were not read")
    if problem := next((each.problem for each in readings if each.problem), None):
        return Standing(doubt=f"the offsets of group {group} could not be read: {problem}")
    read_since = min(each.read_at for each in readings)
    if move is None and read_since > _sent_at(obligation) + _OFFSETS_LAST:
        return Standing(doubt=f"group {group} has no offset, but one may have expired before it was read")

    place = f"{obligation.destination}[{obligation.partition}]"
    if move is None:
        state = f"has had no offset in {place} since at least {_words(read_since)}"
    elif move.committed is None:
        state = f"has had no offset in {place} since {_words(move.read_at)}, when it expired or was deleted"
    else:
        since = "since" if move.unchanged_at else "since at least"
        state = f"has stayed at offset {move.committed} of {place} {since} {_words(move.read_at)}"
    if _any_member(history.members, _sent_at(obligation), deadline):
        return Standing(f"never fetched, or not committed: group {group} {state}")
    return Standing(f"never fetched: group {group} {state}, and {_no_member(history.members, deadline)}")


def _no_member(members: Sequence[GroupMember], deadline: datetime) -> str:
    ends = [(each.ended_at, each.has_left) for each in members if each.ended_at and each.ended_at <= deadline]
    if ends and max(ends)[1]:
        return f"has had no member since {_words(max(ends)[0])}"
    return "no member was seen"


def _latest(rows: Sequence[_Row], at: datetime) -> _Row | None:
    index = bisect_right(rows, at, key=_READ_AT)
    return rows[index - 1] if index else None


def _words(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
