"""Reads `group` events into rows. Pure."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from pydantic import ValidationError

from episoded.capture.kafka.groups.changes import GroupChange, Member
from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.payloads import Unreadable
from episoded.schemas.errors import describe_invalid
from episoded.store.events import Event, storable

# The client ids that Kafka's libraries give when the program sets none. They name no agent.
_DEFAULT_CLIENT_ID = re.compile(
    r"(aiokafka|faststream|kafka-python)(-[\d.]+\w*)?|rdkafka|sarama|kafkajs|kgo|ruby-kafka|consumer-(.+-)?\d+|"
)


class GroupOffset(NamedTuple):
    """A row of `group_offsets`."""

    group_id: str
    topic: str
    partition: int
    read_at: datetime
    position: int
    live: bool
    previous: int | None
    committed: int | None
    unchanged_at: datetime | None
    attended: bool


class GroupCoverage(NamedTuple):
    """A row of `group_coverage`."""

    group_id: str
    read_at: datetime
    position: int
    live: bool
    problem: str | None


class GroupMember(NamedTuple):
    """A row of `group_members`."""

    group_id: str
    member_id: str
    joined_at: datetime
    live: bool
    agent: str
    host: str
    topics: list[str]
    last_seen_at: datetime
    ended_at: datetime | None
    has_left: bool
    read_at: datetime
    position: int

    @property
    def key(self) -> tuple[str, str, datetime, bool]:
        return self.group_id, self.member_id, self.joined_at, self.live


@dataclass
class GroupRows:
    offsets: list[GroupOffset] = field(default_factory=list)
    coverage: list[GroupCoverage] = field(default_factory=list)
    members: list[GroupMember] = field(default_factory=list)

    def add(self, event: Event) -> None:
        """Raises Unreadable."""
        try:
            change = GroupChange.model_validate_json(event.body or b"")
        except ValidationError as error:
            raise Unreadable(f"a malformed reading of a consumer group: {describe_invalid(error)}") from None
        group, seen = _name(change.group), (event.received_at, event.position, event.live)
        if change.readable is not None:
            problem = None if change.readable else storable(change.problem or "it could not be read")
            self.coverage.append(GroupCoverage(group, *seen, problem))
        for (topic, number), move in {(_name(m.topic), m.partition): m for m in change.offsets}.items():
            offsets = move.previous, move.committed
            self.offsets.append(
                GroupOffset(group, topic, number, *seen, *offsets, change.unchanged_at, change.attended)
            )
        self.members += [_member(group, each, change.unchanged_at, event) for each in change.members]


def _member(group: str, member: Member, unchanged_at: datetime | None, event: Event) -> GroupMember:
    unnamed = _DEFAULT_CLIENT_ID.fullmatch(member.client_id)
    last_seen_at = (unchanged_at or member.joined_at) if member.ended_at else event.received_at
    return GroupMember(
        group,
        _name(member.member_id),
        member.joined_at,
        event.live,
        _name(f"{group}@{member.host}" if unnamed else member.client_id),
        _name(member.host),
        list(map(_name, member.topics)),
        max(last_seen_at, member.joined_at),
        member.ended_at and max(member.ended_at, member.joined_at),
        member.left,
        event.received_at,
        event.position,
    )


def _name(text: str) -> str:
    return as_name(text) or ""
