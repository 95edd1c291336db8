"""Reads a message's fields in the way that a profile describes."""

import zlib
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from episoded.capture.parsing.names import LONGEST_NAME, as_name, cut_down, look_up
from episoded.capture.parsing.payloads import Payload
from episoded.capture.parsing.times import parse_time
from episoded.schemas.profile import Cut, FileRule, Profile

CLOCK_TOLERANCE = timedelta(minutes=5)
Getter = Callable[[Payload], str | None]


def selector(cut: Cut | None) -> Getter:
    if cut is None:
        return lambda _: None
    field, pattern = cut.field, cut.pattern
    if pattern is None:
        return lambda payload: as_name(look_up(payload, field))
    return lambda payload: cut_down(as_name(look_up(payload, field)), pattern)


def _first_of(fields: Iterable[str]) -> Getter:
    places = [(field, field.partition(".")[0]) for field in fields]

    def get(payload: Payload) -> str | None:
        for field, top in places:
            value = payload.get(field)
            if type(value) is str and 0 < len(value) <= LONGEST_NAME and value.isascii():
                return value
            if value is None and top != field and top in payload:
                value = look_up(payload, field)
            if value is not None and (name := as_name(value)):
                return name
        return None

    return get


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
_NO_FILE: FileColumns = (None, None, None, None)


class FieldReader:
    """A profile, compiled. `position` is that of the event which put it in force."""

    def __init__(self, profile: Profile, position: int = 0) -> None:
        self.profile, self.position = profile, position
        fields = profile.fields
        self.msg_type, self.message_id = _first_of(fields.msg_type), _first_of(fields.message_id)
        self.namespace, self.sender = _first_of(fields.namespace), _first_of(fields.sender)
        self.execution_id, self.run_id = _first_of(fields.execution_id), _first_of(fields.run_id)
        self.kind = lru_cache(4096)(self._kind)
        self.file_steps = [FileStep.of(rule, profile.stages) for rule in profile.file]
        self._stamps = [(stamp.field, ZoneInfo(stamp.zone)) for stamp in profile.times]
        self._files: dict[str | None, list[tuple[dict[str, str], int, Getter, Getter, Getter]]] = {}
        for rule, step in zip(profile.file, self.file_steps, strict=True):
            getters = selector(rule.name), selector(rule.parent), selector(rule.worker)
            self._files.setdefault(rule.message, []).append((rule.when, step.id, *getters))

    def _kind(self, agent: str) -> str:
        return next(filter(None, (cut_down(agent, pattern) for pattern in self.profile.agents.kinds)), agent)

    def workflow(self, execution_id: str) -> str | None:
        rules = self.profile.episodes
        return (rules.workflow_pattern and cut_down(execution_id, rules.workflow_pattern)) or rules.workflow

    def stamp(self, payload: Payload, near: datetime | None = None) -> datetime | None:
        for field, zone in self._stamps:
            value = look_up(payload, field)
            if value is not None and (moment := parse_time(value, zone, near)):
                return moment
        return None

    def file(self, msg_type: str | None, payload: Payload) -> FileColumns:
        """The message's `file_rule`, `file_name`, `file_parent` and `file_worker`."""
        for when, step, name, parent, worker in self._files.get(msg_type, ()):
            if when and any(as_name(look_up(payload, field)) != value for field, value in when.items()):
                continue
            if filename := name(payload):
                return step, filename, parent(payload), worker(payload)
        return _NO_FILE
