"""What a profile expects of one message, and for which expectations a message is a follow-up. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from episoded.capture.parsing.payloads import Payload
from episoded.capture.parsing.times import REORDERING
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.verdicts.participants import Cast
from episoded.episodes.decoding.fields import Getter, Reader, selector
from episoded.episodes.decoding.messages import Message
from episoded.schemas.profile import ANY, Cut, Expectation

_HEAD_START = timedelta(seconds=2)


class Stored(NamedTuple):
    """What the judge needs of a message that an earlier batch stored."""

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


@dataclass(frozen=True)
class Rule:
    slot: int
    expectation: Expectation
    of_follow_up: tuple[Getter, ...]
    of_original: tuple[Getter, ...]
    of_file: tuple[Getter, ...]
    salt: str

    @classmethod
    def compile(cls, slot: int, expectation: Expectation) -> "Rule":
        follow_up = expectation.followed_by
        row = expectation.file_row
        of_row: dict[str, Cut] = {str(left): right for left, right in row.match.items()} if row else {}
        match = follow_up.match if follow_up else of_row
        return cls(
            slot,
            expectation,
            _left_sides(match),
            tuple(map(selector, match.values())),
            _left_sides(of_row),
            repr((expectation.consumer, follow_up.message if follow_up else row and row.kind, list(match))),
        )

    def match_key(self, getters: tuple[Getter, ...], payload: Payload) -> bytes | None:
        text = self.salt
        for get in getters:
            if (value := get(payload)) is None:
                return None
            text += "\0" + value
        return blake2b(text.encode(), digest_size=12).digest()


def _left_sides(match: dict[str, Cut]) -> tuple[Getter, ...]:
    return tuple(selector(Cut(field=left, pattern=right.pattern)) for left, right in match.items())


class Expectations:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._rules = [Rule.compile(slot, entry) for slot, entry in enumerate(reader.profile.expect)]
        self._followed_by: dict[str | None, list[Rule]] = {}
        for rule in self._rules:
            if rule.expectation.followed_by:
                self._followed_by.setdefault(rule.expectation.followed_by.message, []).append(rule)
        self.rules_for = lru_cache(4096)(self._rules_for)

    def _rules_for(self, msg_type: str | None, workflow: str | None, destination: str | None) -> list[Rule]:
        own = [rule for rule in self._rules if rule.expectation.message == msg_type]
        return [
            rule
            for rule in own or [rule for rule in self._rules if rule.expectation.message == ANY]
            if (not rule.expectation.workflows or workflow in rule.expectation.workflows)
            and _same_destination(rule.expectation.destination, destination)
        ]

    def kind(self, agent: str, cast: Cast) -> str:
        return cast.declared.get(agent) or self._reader.kind(agent)

    def answers(self, message: Message | Stored, workflow: str | None, cast: Cast) -> dict[bytes, str | None]:
        """The match keys for which this message is a follow-up, each with the consumer whose progress it shows."""
        keys: dict[bytes, str | None] = {}
        for rule in self._followed_by.get(message.msg_type, ()):
            consumer, workflows = rule.expectation.consumer, rule.expectation.workflows
            from_consumer = consumer == ANY or (
                message.sender and self.kind(message.sender, cast) == consumer
            )
            if from_consumer and (key := rule.match_key(rule.of_follow_up, message.fields)):
                applies = not workflows or workflow in workflows or not message.episode_id
                keys[key] = consumer if applies else keys.get(key)
        return keys

    def file_answers(self, kind: str, name: str, parent: str | None) -> dict[bytes, timedelta]:
        """The match keys that a file row answers, each with how long after its making it counts."""
        keys = {}
        for rule in self._rules:
            row = rule.expectation.file_row
            if (
                row
                and row.kind == kind
                and (key := rule.match_key(rule.of_file, {"name": name, "parent": parent}))
            ):
                # A row is written just before its message, which tells more and so should come first.
                keys[key] = _HEAD_START if rule.expectation.followed_by else timedelta()
        return keys

    def obligations(
        self, message: Message | Stored, workflow: str | None, cast: Cast
    ) -> Iterator[Obligation]:
        for rule in self.rules_for(message.msg_type, workflow, message.destination):
            expected = rule.expectation
            if not (expected.required or cast.has(expected.consumer)):
                continue
            follow_up = expected.followed_by
            loosely_tied = follow_up and not follow_up.match
            yield Obligation(
                message.position,
                rule.slot,
                message.live,
                message.received_at,
                expected.within,
                message.episode_id or "",
                message.namespace or "",
                message.msg_type,
                message.sender,
                expected.consumer,
                follow_up.message if follow_up else None,
                rule.match_key(rule.of_original, message.fields) if follow_up or expected.file_row else None,
                message.received_at - REORDERING if loosely_tied else None,
            )

    def allows(self, kind: str, msg_type: str | None, workflow: str | None, destination: str | None) -> bool:
        """A type with no expectation allows anyone."""
        rules = self.rules_for(msg_type, workflow, destination)
        named = {name for rule in rules for name in (rule.expectation.consumer, *rule.expectation.may_act)}
        return not rules or kind in named or ANY in named

    def types_for(self, kinds: set[str]) -> list[str] | None:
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
