"""What a profile expects of one message, and for which expectations a message is a follow-up."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from episoded.capture.parsing.payloads import Payload
from episoded.capture.parsing.times import REORDERING
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.rules.participants import Participants
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Message, is_repeat_id
from episoded.episodes.decoding.selectors import NO_ENVELOPE, Envelope, Getter, selector
from episoded.schemas.profile import ANY, Expectation, pairs_of

# A file row is written just before its message. The message says more, so the row counts as this much later.
_ROW_DELAY = timedelta(seconds=2)


class StoredMessage(NamedTuple):
    """What the rules need of a message that an earlier batch stored."""

    position: int
    live: bool
    received_at: datetime
    episode_id: str | None
    namespace: str | None
    run_id: str | None
    msg_type: str | None
    sender: str | None
    destination: str | None
    fields: Payload
    message_id: str
    headers: str | None
    origin: str | None

    @property
    def is_repeat(self) -> bool:
        return is_repeat_id(self.message_id)


@dataclass(frozen=True)
class Rule:
    """An expectation, compiled. A message and its follow-up give the same *match key*."""

    number: int
    expectation: Expectation
    of_follow_up: tuple[Getter, ...]
    of_original: tuple[Getter, ...]
    of_file: tuple[Getter, ...]
    salt: str

    @classmethod
    def compile(cls, number: int, expectation: Expectation) -> "Rule":
        follow_up = expectation.followed_by
        row = expectation.file_row
        of_row = pairs_of(row.match) if row else ()
        pairs = follow_up.pairs if follow_up else of_row
        names = [str(pair.follow_up) for pair in pairs]
        return cls(
            number,
            expectation,
            tuple(selector(pair.follow_up) for pair in pairs),
            tuple(selector(pair.original) for pair in pairs),
            tuple(selector(pair.follow_up) for pair in of_row),
            repr((expectation.consumer, follow_up.message if follow_up else row and row.kind, names)),
        )

    def match_key(
        self, getters: tuple[Getter, ...], payload: Payload, envelope: Envelope = NO_ENVELOPE
    ) -> bytes | None:
        text = self.salt
        for get in getters:
            if (value := get(payload, envelope)) is None:
                return None
            text += "\0" + value
        return blake2b(text.encode(), digest_size=12).digest()


class Expectations:
    def __init__(self, reader: FieldReader) -> None:
        self._reader = reader
        self._rules = [Rule.compile(number, entry) for number, entry in enumerate(reader.profile.expect)]
        self._followed_by: dict[str | None, list[Rule]] = {}
        for rule in self._rules:
            for msg_type in rule.expectation.followed_by.types if rule.expectation.followed_by else ():
                self._followed_by.setdefault(msg_type, []).append(rule)
        self.counts = {count.message: count for count in reversed(reader.profile.count)}
        self.counted_types = {
            each.message for count in self.counts.values() for each in (count, count.total) if each
        }
        self.rules_for = lru_cache(4096)(self._rules_for)

    def _rules_for(self, msg_type: str | None, workflow: str | None, destination: str | None) -> list[Rule]:
        own = [rule for rule in self._rules if rule.expectation.message == msg_type]
        return [
            rule
            for rule in own or [rule for rule in self._rules if rule.expectation.message == ANY]
            if (not rule.expectation.workflows or workflow in rule.expectation.workflows)
            and _same_destination(rule.expectation.destination, destination)
        ]

    def kind(self, agent: str, participants: Participants) -> str:
        return participants.declared.get(agent) or self._reader.kind(agent)

    def follow_up_keys(
        self, message: Message | StoredMessage, workflow: str | None, participants: Participants
    ) -> dict[bytes, str | None]:
        """The match keys for which this message is a follow-up, each with the consumer whose progress it shows."""
        keys: dict[bytes, str | None] = {}
        for rule in self._followed_by.get(message.msg_type, ()):
            consumer, workflows = rule.expectation.consumer, rule.expectation.workflows
            from_consumer = consumer == ANY or (
                message.sender and self.kind(message.sender, participants) == consumer
            )
            if from_consumer and (key := rule.match_key(rule.of_follow_up, message.fields, message)):
                applies = not workflows or workflow in workflows or not message.episode_id
                keys[key] = consumer if applies else keys.get(key)
        return keys

    def file_follow_up_keys(self, kind: str, name: str, parent: str | None) -> dict[bytes, timedelta]:
        """The match keys for which a file row is a follow-up, each with how long after its creation it counts."""
        keys = {}
        for rule in self._rules:
            row = rule.expectation.file_row
            if (
                row
                and row.kind == kind
                and (key := rule.match_key(rule.of_file, {"name": name, "parent": parent}))
            ):
                keys[key] = _ROW_DELAY if rule.expectation.followed_by else timedelta()
        return keys

    def obligations(
        self, message: Message | StoredMessage, workflow: str | None, participants: Participants
    ) -> Iterator[Obligation]:
        for rule in self.rules_for(message.msg_type, workflow, message.destination):
            expected = rule.expectation
            if not (expected.required or participants.include(expected.consumer)):
                continue
            follow_up = expected.followed_by
            tied_by_time_alone = follow_up and not follow_up.match
            yield Obligation(
                message.position,
                rule.number,
                message.live,
                message.received_at,
                expected.within,
                message.episode_id or "",
                message.namespace or "",
                message.msg_type,
                message.sender,
                expected.consumer,
                " or ".join(follow_up.types) if follow_up else None,
                rule.match_key(rule.of_original, message.fields, message)
                if follow_up or expected.file_row
                else None,
                message.received_at - REORDERING if tied_by_time_alone else None,
            )

    def allows(self, kind: str, msg_type: str | None, workflow: str | None, destination: str | None) -> bool:
        """A type with no expectation allows anyone."""
        rules = self.rules_for(msg_type, workflow, destination)
        named = {name for rule in rules for name in (rule.expectation.consumer, *rule.expectation.may_act)}
        return not rules or kind in named or ANY in named

    def awaited_follow_ups(self, workflow: str | None, participants: Participants) -> list[str]:
        """The types of follow-up that some agent of the episode is expected to consume in turn."""
        return [
            msg_type
            for msg_type in filter(None, self._followed_by)
            if any(
                rule.expectation.required or participants.include(rule.expectation.consumer)
                for rule in self.rules_for(msg_type, workflow, None)
            )
        ]

    def file_kind(self, expectation: int) -> str | None:
        """The kind of file row that is evidence for the expectation of this number."""
        row = self._rules[expectation].expectation.file_row
        return row.kind if row else None

    def kind_of_file_announced_by(self, msg_type: str) -> str | None:
        return next((rule.kind for rule in self._reader.profile.file if rule.message == msg_type), None)

    def consumers(self, workflow: str | None) -> set[str]:
        """The kinds of agent of which something is expected in this workflow."""
        entries = (rule.expectation for rule in self._rules)
        return {entry.consumer for entry in entries if not entry.workflows or workflow in entry.workflows}

    def types_expected_of(self, kinds: set[str]) -> list[str] | None:
        """The message types that are expected of these kinds; None for all."""
        types = {rule.expectation.message for rule in self._rules if rule.expectation.consumer in kinds}
        return None if ANY in types else sorted(types)


def _same_destination(expected: str | None, actual: str | None) -> bool:
    """Brokers differ on the /topic/ prefix, Kafka has none, and a copy of a message may name no destination."""
    return (
        expected is None
        or actual is None
        or expected.removeprefix("/topic/") == actual.removeprefix("/topic/")
    )
