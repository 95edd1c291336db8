"""Reads a message's fields in the way that a profile describes."""

import zlib
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

from episoded.capture.parsing.names import cut_down
from episoded.capture.parsing.payloads import Payload
from episoded.capture.parsing.times import parse_time
from episoded.episodes.decoding.destinations import Copy, copy_at, sender_of
from episoded.episodes.decoding.link_values import LinkReader
from episoded.episodes.decoding.selectors import (
    NO_ENVELOPE,
    Envelope,
    Getter,
    ValueGetter,
    first_of,
    selector,
    value_selector,
)
from episoded.episodes.masking.envelopes import find_values
from episoded.episodes.masking.masker import NO_MASKS
from episoded.schemas.profile import FileRule, Profile

CLOCK_TOLERANCE = timedelta(minutes=5)


class FileStep(NamedTuple):
    """A row of `file_rules`: the kind and stage that one [[file]] entry gives a file."""

    id: int
    kind: str
    stage: str
    rank: int
    parent_stage: str | None
    parent_rank: int | None

    @classmethod
    def of(cls, rule: FileRule, stages: tuple[str, ...]) -> "FileStep":
        parent_rank = stages.index(rule.parent_stage) if rule.parent_stage else None
        step = (rule.kind, rule.stage, stages.index(rule.stage), rule.parent_stage, parent_rank)
        return cls(zlib.crc32(repr(step).encode()) >> 1, *step)


FileColumns = tuple[int | None, str | None, str | None, str | None]
_Conditions = list[tuple[Getter, str]]
_NO_FILE: FileColumns = (None, None, None, None)


class FieldReader:
    """A profile, compiled. `position` is that of the event which put it in force."""

    def __init__(self, profile: Profile, position: int = 0) -> None:
        self.profile, self.position = profile, position
        self.masker = NO_MASKS  # the store's, which `Profiles` keeps current
        fields = profile.fields
        self.msg_type, self.message_id = first_of(fields.msg_type), first_of(fields.message_id)
        self.namespace, self.sender = first_of(fields.namespace), first_of(fields.sender)
        self.execution_id, self.run_id = first_of(fields.execution_id), first_of(fields.run_id)
        self.message_types, self.links = profile.message_types(), LinkReader(profile.episodes.links)
        self.has_links = bool(profile.episodes.links)
        self.kind = lru_cache(4096)(self._kind)
        self.usual_sender = lru_cache(4096)(partial(sender_of, profile.senders))
        self.copy_at: Callable[[str | None], Copy | None] = lru_cache(4096)(
            partial(copy_at, profile.redelivery)
        )
        self._errors = list(map(value_selector, profile.redelivery.error))
        self.file_steps = [FileStep.of(rule, profile.stages) for rule in profile.file]
        self._stamps = [
            (value_selector(each.field), ZoneInfo(each.zone), each.day_first) for each in profile.times
        ]
        self._files: dict[str | None, list[tuple[_Conditions, int, Getter, Getter, Getter]]] = {}
        self.work_places: dict[tuple[str | None, int | None], list[ValueGetter]] = {}
        for rule, step in zip(profile.file, self.file_steps, strict=True):
            getters = selector(rule.name), selector(rule.parent), selector(rule.worker)
            work = list(map(value_selector, (rule.job, rule.started, rule.ended)))
            self.work_places.setdefault((rule.message, step.id), work)
            when = [(selector(place), value) for place, value in rule.when.items()]
            self._files.setdefault(rule.message, []).append((when, step.id, *getters))

    def _kind(self, agent: str) -> str:
        return next(filter(None, (cut_down(agent, pattern) for pattern in self.profile.agents.kinds)), agent)

    def workflow(self, execution_id: str) -> str | None:
        rules = self.profile.episodes
        return (rules.workflow_pattern and cut_down(execution_id, rules.workflow_pattern)) or rules.workflow

    def stamp(
        self, payload: Payload, near: datetime | None = None, envelope: Envelope = NO_ENVELOPE
    ) -> datetime | None:
        for get, zone, day_first in self._stamps:
            value = get(payload, envelope)
            if value is not None and (moment := parse_time(value, zone, near, day_first)):
                return moment
        return None

    def written_stamp(self, payload: Payload, envelope: Envelope = NO_ENVELOPE) -> object:
        """What the first of the time fields holds, whether or not it can be read."""
        return next(filter(None, (get(payload, envelope) for get, _, _ in self._stamps)), None)

    def error(self, payload: Payload, envelope: Envelope) -> str | None:
        """What a retry or a dead letter says went wrong, as it may be shown."""
        error = next(filter(None, (get(payload, envelope) for get in self._errors)), None)
        if error is None or not self.masker:
            return error and str(error)
        if self.masker.hides(self.profile.redelivery.error):
            return self.masker.token(error)
        return str(self.masker.value(error, "", find_values(self.masker, payload, envelope)))

    def file(self, msg_type: str | None, payload: Payload, envelope: Envelope) -> FileColumns:
        """The message's `file_rule`, `file_name`, `file_parent` and `file_worker`."""
        for when, step, name, parent, worker in self._files.get(msg_type, ()):
            if when and any(get(payload, envelope) != value for get, value in when):
                continue
            if filename := name(payload, envelope):
                return step, filename, parent(payload, envelope), worker(payload, envelope)
        return _NO_FILE
