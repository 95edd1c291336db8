"""What a profile expects of one message, and for which expectations a message is a follow-up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from episoded.capture.parsing.payloads import Payload
from episoded.capture.parsing.times import REORDERING
from episoded.consumption.rules.evidence import FollowUp
from episoded.consumption.rules.obligations import ANY_TYPE, UNTYPED_COPY, Obligation, Redelivery
from episoded.consumption.rules.participants import Participants
from episoded.episodes.decoding.destinations import Copy
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Message, is_repeat_id
from episoded.episodes.decoding.selectors import NO_ENVELOPE, Envelope, Getter, PlainEnvelope, selector
from episoded.schemas.profile import ANY, Expectation, pairs_of
from episoded.store.events import storable

# A file row is written just before its message. The message says more, so the row counts as this much later.
_ROW_DELAY = timedelta(seconds=2)
_LONGEST_ERROR = 2000
# Groups are read once a second.
_READING_DELAY = timedelta(seconds=1)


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
    sent_at: datetime
    content_id: str | None
    partition: int | None
    partition_offset: int | None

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
    follow_up_type: str | None
    """In words."""

    @classmethod
    def compile(cls, number: int, expectation: Expectation) -> "Rule":
        follow_up = expectation.followed_by
        row = expectation.file_row
        of_row = pairs_of(row.match) if row else ()
        pairs = follow_up.pairs if follow_up else of_row
        names = [str(pair.follow_up) for pair in pairs]
        sought: object = row and row.kind
        follow_up_type = None
        if follow_up and ANY in follow_up.types:
            sought, follow_up_type = (ANY, expectation.message, follow_up.each), ANY_TYPE
        elif follow_up:
            sought, follow_up_type = (sorted(follow_up.types), follow_up.each), " or ".join(follow_up.types)
        return cls(
            number,
            expectation,
            tuple(selector(pair.follow_up) for pair in pairs),
            tuple(selector(pair.original) for pair in pairs),
            tuple(selector(pair.follow_up) for pair in of_row),
            repr((expectation.consumer, sought, names)),
            follow_up_type,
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


class Answer(NamedTuple):
    """A rule whose follow-up a message may be, with two columns of `follow_ups`."""

    rule: Rule
    consumer: str | None
    sender: str | None


class Roles(NamedTuple):
    """What a message is to the profile's expectations."""

    asks: list[Rule]
    answers: list[Answer]
    copy: Copy | None
    """Where it is a retry or a dead letter. It then has the obligations of its original, and answers nothing."""

    def obligations(self, message: Message | StoredMessage) -> list[Obligation]:
        return [_obligation(rule, message, message) for rule in self.asks]

    def follow_ups(self, message: Message | StoredMessage) -> Iterable[FollowUp]:
        """One for each match key that it answers."""
        found: dict[bytes, FollowUp] = {}
        for rule, consumer, sender in self.answers:
            key = rule.match_key(rule.of_follow_up, message.fields, message)
            if key and (consumer or key not in found):
                found[key] = FollowUp(
                    message.received_at,
                    message.position,
                    None,
                    message.sent_at,
                    key,
                    message.episode_id or "",
                    message.namespace or "",
                    consumer,
                    sender,
                )
        return found.values()


class Expectations:
    def __init__(self, reader: FieldReader) -> None:
        self._reader = reader
        self._rules = [Rule.compile(number, entry) for number, entry in enumerate(reader.profile.expect)]
        self._followed_by: dict[str | None, list[Rule]] = {}
        for rule in self._rules:
            if rule.expectation.followed_by and rule.follow_up_type != ANY_TYPE:
                for msg_type in rule.expectation.followed_by.types:
                    self._followed_by.setdefault(msg_type, []).append(rule)
        self._followed_by_any = [rule for rule in self._rules if rule.follow_up_type == ANY_TYPE]
        self.all_consumers = {entry.consumer for entry in reader.profile.expect}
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

    def roles(
        self, message: Message | StoredMessage, workflow: str | None, participants: Participants
    ) -> Roles:
        """They depend only on its episode, type, sender and destination."""
        if copy := self._reader.copy_at(message.destination):
            return Roles([], [], copy)
        rules = self.rules_for(message.msg_type, workflow, message.destination)
        asks = [rule for rule in rules if _applies(rule.expectation, participants)]
        return Roles(asks, list(self._answers(message, workflow, participants)), None)

    def _answers(
        self, message: Message | StoredMessage, workflow: str | None, participants: Participants
    ) -> Iterator[Answer]:
        """A follow-up with no known sender counts as the expected consumer's."""
        kind = message.sender and self.kind(message.sender, participants)
        for rule in (*self._followed_by.get(message.msg_type, ()), *self._followed_by_any):
            expected, is_any_type = rule.expectation, rule.follow_up_type == ANY_TYPE
            if kind and expected.consumer not in (ANY, kind):
                continue
            if is_any_type and message.msg_type == expected.message and kind != expected.consumer:
                continue
            # A message of any type at all shows no progress through a backlog until its original is known.
            shows_progress = not is_any_type and (
                not expected.workflows or workflow in expected.workflows or not message.episode_id
            )
            yield Answer(
                rule,
                expected.consumer if shows_progress else None,
                message.sender if is_any_type and expected.consumer == ANY else None,
            )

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

    def obligations_of_copy(
        self, message: Message | StoredMessage, copy: Copy, workflow: str | None, participants: Participants
    ) -> Iterator[Obligation]:
        """Those of its original. A shared dead-letter topic may tell neither its destination nor its type."""
        rules = self.rules_for(message.msg_type, workflow, copy.original_destination)
        rules = rules or self.rules_for(message.msg_type, workflow, None)
        as_first_sent = PlainEnvelope(copy.original_destination, message.headers, message.origin)
        error = self._reader.error(message.fields, message)
        for rule in rules or self._rules:
            if rule.expectation.redelivers and _applies(rule.expectation, participants):
                obligation = _obligation(rule, message, as_first_sent)
                obligation.redelivery = Redelivery.DEAD_LETTER if copy.is_dead_letter else Redelivery.RETRY
                obligation.destination = message.destination
                obligation.stated_error = error and storable(error[:_LONGEST_ERROR])
                if not rules:
                    obligation.msg_type = UNTYPED_COPY
                yield obligation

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
                _applies(rule.expectation, participants) for rule in self.rules_for(msg_type, workflow, None)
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

    def types_that_depend_on(self, kinds: set[str]) -> list[str] | None:
        """The message types that are expected of these kinds only where they take part; None for all."""
        entries = (rule.expectation for rule in self._rules)
        types = {
            each.message for each in entries if each.consumer in kinds and not _applies(each, Participants())
        }
        return None if ANY in types else sorted(types)


def _obligation(rule: Rule, message: Message | StoredMessage, envelope: Envelope) -> Obligation:
    expected, follow_up = rule.expectation, rule.expectation.followed_by
    obligation = Obligation(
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
        rule.follow_up_type,
        rule.match_key(rule.of_original, message.fields, envelope)
        if follow_up or expected.file_row
        else None,
        message.received_at - REORDERING if follow_up and not follow_up.match else None,
        message.sent_at,
        _content(message),
        follow_up.each if follow_up else False,
    )
    if expected.group and message.destination and message.partition is not None:
        obligation.group_id, obligation.destination = expected.group, message.destination
        obligation.partition, obligation.partition_offset = message.partition, message.partition_offset
        obligation.within = _allowing_for_commits(expected)
    return obligation


def _allowing_for_commits(expected: Expectation) -> timedelta:
    """A follow-up needs no commit, but the alert must be able to say whether the message was fetched."""
    if expected.followed_by:
        return max(expected.within, expected.commit_interval + _READING_DELAY)
    return expected.within + expected.commit_interval


def _applies(expected: Expectation, participants: Participants) -> bool:
    """A consumer group may never show itself in an episode, so to name one is to require it."""
    return expected.required or expected.group is not None or participants.include(expected.consumer)


def _content(message: Message | StoredMessage) -> int:
    """Equal for repeats, whose ids differ only at the end."""
    if message.content_id is None:
        return int(message.message_id[:15], 16)
    digest = blake2b(f"{message.message_id}\0{message.content_id}".encode(), digest_size=7).digest()
    return int.from_bytes(digest)


def _same_destination(expected: str | None, actual: str | None) -> bool:
    """Brokers differ on the /topic/ prefix, Kafka has none, and a copy of a message may name no destination."""
    return (
        expected is None
        or actual is None
        or expected.removeprefix("/topic/") == actual.removeprefix("/topic/")
    )
