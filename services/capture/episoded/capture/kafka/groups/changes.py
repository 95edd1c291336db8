"""The body of a `group` event, and how two readings of the groups give such events. Pure.

Each event says what was true before as well as after, so it can be understood without the others.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field

EVERY_GROUP = ""
"""Stands for the list of groups. While that is readable, a group with no event reads none of the recorded topics."""

_Offset = Annotated[int, Field(ge=0, lt=2**63)]


class Member(BaseModel, frozen=True):
    member_id: str
    client_id: str
    host: str
    topics: tuple[str, ...] = ()
    """Empty while it is not known, as in a rebalance."""
    joined_at: AwareDatetime
    """When we first saw it."""
    ended_at: AwareDatetime | None = None
    left: bool = False
    """With `ended_at`: false if the group only went out of our sight."""


class Move(BaseModel, frozen=True):
    """A change of one committed offset. None stands for no offset."""

    topic: str
    partition: Annotated[int, Field(ge=0, lt=2**31)]
    previous: _Offset | None = None
    committed: _Offset | None = None


class GroupChange(BaseModel):
    group: str
    readable: bool | None = None
    """None if that has not changed."""
    problem: str | None = None
    unchanged_at: AwareDatetime | None = None
    """When the group was last seen as it was before. None if that is not known."""
    attended: bool = True
    """False if the group had no member before or after, though its consumers are of the kind that joins it."""
    offsets: list[Move] = []
    members: list[Member] = []
    """Those that joined, left, or changed their topics."""


class GroupState(BaseModel):
    """A group as it was read, or why it could not be. Offsets are by topic and partition."""

    offsets: dict[str, dict[int, int]] = {}
    members: dict[str, Member] = {}
    has_membership: bool = True
    """False for consumers that assign partitions to themselves, and use the group only to store offsets."""
    problem: str | None = None


class Comparison(NamedTuple):
    states: dict[str, GroupState]
    changes: list[GroupChange]


def compare(
    known: Mapping[str, GroupState],
    read: Mapping[str, GroupState],
    at: datetime,
    last_read_at: Mapping[str, datetime],
) -> Comparison:
    """A group that is not in `read` stays as it is. One that has neither offsets nor members is forgotten."""
    states, changes = dict(known), []
    for group, found in sorted(read.items()):
        before = known.get(group)
        after = _carried_over(before or GroupState(), found)
        if group == EVERY_GROUP or after.offsets or after.members or (before and after.problem):
            states[group] = after
        elif states.pop(group, None) is None:
            continue
        change = _change(group, before, after, at)
        if change.readable is not None or change.offsets or change.members:
            change.unchanged_at = last_read_at.get(group)
            changes.append(change)
    return Comparison(states, changes)


def _carried_over(before: GroupState, found: GroupState) -> GroupState:
    if found.problem:
        return before.model_copy(update={"members": {}, "problem": before.problem or found.problem})
    members = dict(found.members)
    for member_id in members.keys() & before.members.keys():
        earlier = before.members[member_id]
        members[member_id] = earlier.model_copy(
            update={"topics": members[member_id].topics or earlier.topics}
        )
    return found.model_copy(update={"members": members})


def _change(group: str, before: GroupState | None, after: GroupState, at: datetime) -> GroupChange:
    change = GroupChange(group=group)
    if before is None or before.problem != after.problem:
        change.readable, change.problem = after.problem is None, after.problem
    before = before or GroupState()
    change.offsets = list(_moves(before, after))
    if change.offsets:
        change.attended = bool(before.members or after.members) or not after.has_membership
    change.members = [each for name, each in after.members.items() if before.members.get(name) != each]
    change.members += [
        each.model_copy(update={"ended_at": at, "left": after.problem is None})
        for name, each in before.members.items()
        if name not in after.members
    ]
    return change


def _moves(before: GroupState, after: GroupState) -> Iterator[Move]:
    for topic in sorted(before.offsets | after.offsets):
        old, new = before.offsets.get(topic, {}), after.offsets.get(topic, {})
        for number in sorted(old | new):
            if old.get(number) != new.get(number):
                yield Move(topic=topic, partition=number, previous=old.get(number), committed=new.get(number))
