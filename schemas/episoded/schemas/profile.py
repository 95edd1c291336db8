"""A profile: all that the engine knows of one system's messages."""

import glob
import json
import tomllib
from collections.abc import Iterable, Mapping
from datetime import timedelta
from fnmatch import fnmatchcase
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError, ValidationInfo, field_validator, model_validator

from episoded.schemas.errors import InputError, describe_invalid
from episoded.schemas.masks import Mask, paths_in
from episoded.schemas.selectors import WRITTEN, FieldPath, Groups, Place, Places
from episoded.schemas.selectors import Cut as Cut
from episoded.schemas.selectors import Selector as Selector
from episoded.schemas.text import read_toml
from episoded.schemas.values import Duration, Pattern, Strict, Zone
from episoded.schemas.values import Name as Name
from episoded.schemas.values import Names as Names

ANY = "*"
DEFAULT_PROFILE = "swf"


class Fields(Strict):
    """Where each thing sits in a message. The first place that holds a value counts."""

    msg_type: Places = ("msg_type",)
    message_id: Places = ("message_id",)
    namespace: Places = ("namespace",)
    execution_id: Places = ("execution_id",)
    run_id: Places = ("run_id",)
    sender: Places = ("sender",)


class Stamp(Strict):
    """A field that holds the sender's time: in any usual spelling, or in any unit since 1970."""

    field: Place
    zone: Zone = Field("UTC", description="For a time with no offset.")
    day_first: bool | None = Field(None, description="Whether a date such as 02/03/2026 is in March.")


class Agents(Strict):
    kinds: tuple[Pattern, ...] = Field(
        (),
        description="The first that matches a name cuts it down to a kind. "
        "With no match, the name is the kind.",
    )
    runners: Names = Field((), description="Kinds whose lanes come first.")


class Episodes(Strict):
    workflow: Name | None = Field(
        None, description="The workflow's name where `workflow_pattern` gives none."
    )
    workflow_pattern: Pattern | None = Field(
        None, description="Cuts an execution id down to the workflow's name."
    )
    variants: dict[Name, Name] = Field(
        {}, description="Message types (left) that mark an episode as a variant (right) of its workflow."
    )
    starts: Names = Field(
        (),
        description="Messages sent once, at the start. One with another body begins a new episode, `id~2`.",
    )
    links: Annotated[Groups, Field(max_length=100)] = Field(
        (),
        description="A message with no execution id joins the episode in which the same value of one of these "
        "was seen. An entry that is a list gives several places for one value.",
    )
    ends: dict[Name, Literal["completed", "failed", "terminated"]] = Field(
        {}, description="Messages that announce the end, and how. With none, silence completes an episode."
    )
    pauses: Names = ()
    resumes: Names = ()
    drain: Duration = Field(
        timedelta(seconds=10), description="The silence after the end that finishes draining."
    )
    stale_after: Duration = Field(
        timedelta(minutes=5), description="The silence with no end that makes an episode stale."
    )
    paused_stale_after: Duration = timedelta(days=1)
    task_drain: Duration = Field(
        timedelta(minutes=30),
        description="The silence after the end that finishes draining although a task is still open.",
    )


class Redelivery(Strict):
    """Destinations that hold copies of messages, as shell patterns."""

    retries: Names = Field((), description="A copy there is another attempt at the same message.")
    dead_letters: Names = Field((), description="A copy there makes the message's verdict `failed`.")
    error: Places = Field((), description="Where a copy says what went wrong.")


class Tasks(Strict):
    """How a PanDA task is tied to an execution."""

    run_pattern: Pattern | None = Field(None, description="Cuts a task's name down to a run number.")
    processing_types: Names = Field(
        (), description="If any are given, only the names of such tasks are read."
    )
    named_by: dict[Name, Place] = Field(
        {}, description="Message types (left) that hold a task's id in a field (right)."
    )


class Campaign(Strict):
    """PanDA tasks that make an episode with no bus traffic."""

    name: Name = Field(description="The episode's id.")
    campaign: Name | None = Field(None, description="PanDA's own name for the campaign.")
    task_name: Name | None = Field(
        None, description="The whole name of its tasks, in which * stands for any text."
    )
    split_by: Pattern | None = Field(
        None, description="Cuts a task's name down to a part. Each part is an episode, `name:part`."
    )
    workflow: Name = "campaign"
    namespace: Name | None = None

    @model_validator(mode="after")
    def _selects_tasks(self) -> "Campaign":
        if self.campaign is None and self.task_name is None:
            raise ValueError("give `campaign`, `task_name` or both")
        return self

    def holds(self, task_name: str | None, campaign: str | None) -> bool:
        # fnmatch is linear in the number of stars. Its other wildcards are escaped.
        pattern = "*".join(map(glob.escape, (self.task_name or "*").split("*")))
        return self.campaign in (None, campaign) and fnmatchcase(task_name or "", pattern)


class FileRule(Strict):
    """What a message tells of a file."""

    message: Name
    when: dict[FieldPath, str] = Field({}, description="Fields that must have these values.")
    kind: Name
    name: Selector
    stage: Name
    parent: Selector | None = None
    parent_stage: Name | None = Field(
        None, description="The stage that the parent has reached by having this file."
    )
    worker: Selector | None = None
    job: Place | None = Field(None, description="The field that holds the worker's PanDA job.")
    started: Place | None = Field(
        None, description="The field that holds when the worker began; in UTC, unless it has an offset."
    )
    ended: Place | None = None


class Pair(Strict):
    """A value that a follow-up shares with its original, and where each of them has it."""

    follow_up: Selector
    original: Selector


_TYPES: TypeAdapter[Any] = TypeAdapter(Annotated[tuple[Name, ...], Field(min_length=1)])
_TYPE: TypeAdapter[Any] = TypeAdapter(Name)
_PAIRS: TypeAdapter[Any] = TypeAdapter(tuple[Pair, ...])
_MATCH: TypeAdapter[Any] = TypeAdapter(dict[FieldPath, Selector])


class FollowUp(Strict):
    """A message from the consumer that shows that it acted."""

    message: Name | tuple[Name, ...] = Field(
        description='A type, or several of which any will do; "*" is any type.'
    )
    match: dict[Name, Selector] | tuple[Pair, ...] = Field(
        {},
        description="Its fields (left) equal the original's (right). A pattern cuts both down. "
        "Or a list of pairs.",
    )
    each: bool = Field(False, description="One follow-up answers one message, the oldest open one.")

    @field_validator("message", "match", mode="before")
    @classmethod
    def _one_or_a_list(cls, value: Any, info: ValidationInfo) -> Any:
        """Picks the form first, so that an error names the key and not each form that was tried."""
        one, several = (_TYPE, _TYPES) if info.field_name == "message" else (_MATCH, _PAIRS)
        form = several if isinstance(value, list | tuple) else one
        return form.validate_python(value, context=info.context)

    @property
    def types(self) -> tuple[str, ...]:
        return (self.message,) if isinstance(self.message, str) else self.message

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return pairs_of(self.match) if isinstance(self.match, dict) else self.match


def pairs_of(match: Mapping[Any, Cut]) -> tuple[Pair, ...]:
    return tuple(
        Pair(follow_up=Cut(field=left, pattern=right.pattern), original=right)
        for left, right in match.items()
    )


class FileEvidence(Strict):
    """A file row in the monitor that shows that the consumer acted."""

    kind: Literal["stf", "tf", "slice"]
    match: Annotated[dict[Literal["name", "parent"], Selector], Field(min_length=1)] = Field(
        description="Its name or its parent's (left) equals a field of the message (right). A pattern cuts "
        "both down."
    )


class Expectation(Strict):
    message: Name = Field(description='A message type; "*" covers every type with no entry of its own.')
    consumer: Name = Field(description='An agent kind; "*" is anyone.')
    group: Name | None = Field(
        None, description="The consumer's Kafka consumer group, whose committed offsets are evidence."
    )
    commit_interval: Duration = Field(timedelta(seconds=5), description="How often that group commits.")
    within: Duration = timedelta(seconds=30)
    required: bool = Field(False, description="If false, it applies only where such an agent takes part.")
    workflows: Names = ()
    destination: Name | None = None
    may_act: Names = Field((), description="Kinds that are allowed to act, but not expected to.")
    redelivers: bool = Field(
        True,
        description="If false, retries and dead letters of the message are other consumers', and say nothing "
        "of this one.",
    )
    followed_by: FollowUp | None = None
    file_row: FileEvidence | None = None

    @model_validator(mode="after")
    def _evidence_matches_alike(self) -> "Expectation":
        message, row = self.followed_by, self.file_row
        if message and row and [each.original for each in message.pairs] != list(row.match.values()):
            raise ValueError("`file_row` and `followed_by` must match the same fields of the message")
        return self


class Total(Strict):
    """Where a sender announces how many messages it has sent."""

    message: Name
    field: Place


class Count(Strict):
    """A type of message that its sender numbers, or whose total it announces."""

    message: Name
    sequence: Selector | None = Field(
        None, description="Holds its number. Within an episode, the numbers have no holes."
    )
    total: Total | None = None
    first: Annotated[int, Field(ge=0, lt=10**18)] | None = Field(
        None, description="The first number. By default 1, or 0 where a message has that number."
    )
    within: Duration = Field(
        timedelta(seconds=30),
        description="How long a message may arrive after a higher number, or the total, before it is missing.",
    )

    @model_validator(mode="after")
    def _counts_something(self) -> "Count":
        if self.sequence is None and self.total is None:
            raise ValueError("give `sequence`, `total` or both")
        return self


class Findings(Strict):
    """What the rules on episodes need to know. A rule whose entry is missing is not evaluated."""

    fed_destinations: Names = Field(
        (), description="Destinations to which something sends. `*` stands for any text."
    )
    enabled_agents: Name | None = Field(
        None,
        description="The table of an execution's parameters whose entries, each with `enabled`, "
        "are its agents.",
    )
    enabled_kinds: dict[Name, Names] = Field(
        {},
        description="The kinds of agent that an entry of that table may start, where that is not its name.",
    )
    submitters: Names = Field((), description="Kinds that submit a task in every episode.")
    ready_stage: Name | None = Field(
        None,
        description="The stage from which a job may read a file. With none, any mention of the file will do.",
    )
    timeout_errors: Pattern = Field(
        r"(?i)wall.?(time|clock)|time.?limit|timed?.?out\b|max(imum)?.?(run.?)?time",
        description="Finds, in a job's error, that it ran out of time.",
    )
    setup_errors: Pattern = Field(
        r"(?i)\bset.?up|container|cvmfs|command not found|no module named|credential|proxy",
        description="Finds, in a job's error, that it failed before its work began.",
    )


class Profile(Strict):
    name: Name = "custom"
    extends: Name | None = Field(None, description="A built-in profile to add to.")
    fields: Fields = Fields()
    times: tuple[Stamp, ...] = (Stamp(field="timestamp"),)
    senders: dict[Name, Name] = Field(
        {},
        description="For messages that name no sender: a shell pattern of types or destinations (left), and "
        "who sends them.",
    )
    agents: Agents = Agents()
    episodes: Episodes = Episodes()
    redelivery: Redelivery = Redelivery()
    stages: Names = Field((), description="The stages of files, earliest first.")
    unfinished_stages: Names = Field(
        (), description="A file that is still at one of these when its episode is over is stuck."
    )
    tasks: Tasks = Tasks()
    campaign: tuple[Campaign, ...] = ()
    file: tuple[FileRule, ...] = ()
    expect: tuple[Expectation, ...] = ()
    count: tuple[Count, ...] = Field(
        (), description="Of several entries for one message type, the first applies."
    )
    findings: Findings = Findings()
    mask: Mask = Field(
        Mask(), description="Values that views and exports show as tokens. It applies to the whole store."
    )

    @model_validator(mode="after")
    def _masks_leave_what_rules_name(self) -> "Profile":
        shown: dict[str, Iterable[Place | None]] = {
            "fields.msg_type": self.fields.msg_type,
            "fields.sender": self.fields.sender,
            "episodes.workflow_pattern": self.fields.execution_id if self.episodes.workflow_pattern else (),
            "tasks.named_by": self.tasks.named_by.values(),
            **{f"file[{number}]": (rule.worker, rule.job) for number, rule in enumerate(self.file)},
        }
        for key, places in shown.items():
            for path in (path for place in places for path in paths_in(place, whole_only=True)):
                if self.mask.covers(path):
                    raise ValueError(
                        f'mask.fields: "{path}" cannot be masked while `{key}` reads it, '
                        "because types, agents, workflows and tasks are shown by name"
                    )
        return self

    @model_validator(mode="after")
    def _stages_are_listed(self) -> "Profile":
        for number, rule in enumerate(self.file):
            for stage in (rule.stage, rule.parent_stage):
                if stage is not None and stage not in self.stages:
                    raise ValueError(f'file[{number}]: add its stage "{stage}" to `stages`')
        return self

    @model_validator(mode="after")
    def _can_be_stored(self) -> "Profile":
        if "\\u0000" in json.dumps(self.stored()).replace("\\\\", ""):
            raise ValueError("a value holds a NUL character")
        return self

    def message_types(self) -> set[str]:
        lifecycle = self.episodes
        named = {*lifecycle.starts, *lifecycle.ends, *lifecycle.pauses, *lifecycle.resumes}
        named |= {rule.message for rule in self.file} | {entry.message for entry in self.expect}
        named |= {name for entry in self.expect if entry.followed_by for name in entry.followed_by.types}
        named |= {each.message for entry in self.count for each in (entry, entry.total) if each}
        return (named | self.tasks.named_by.keys()) - {ANY}

    def roster(self, parameters: dict[str, Any] | None) -> dict[str, tuple[str, ...]]:
        """Each agent that a run's parameters enable, with the kinds that it may be of."""
        table = (parameters or {}).get(self.findings.enabled_agents or "")
        return {
            name: self.findings.enabled_kinds.get(name, (name,))
            for name, entry in (sorted(table.items()) if isinstance(table, dict) else ())
            if isinstance(entry, dict) and entry.get("enabled") is True
        }

    def campaign_of(self, episode_id: str) -> Campaign | None:
        return next((each for each in self.campaign if f"{episode_id}:".startswith(f"{each.name}:")), None)

    def stored(self) -> dict[str, Any]:
        """The form kept in the log, complete in itself, so that later changes to defaults leave it alone."""
        plain: dict[str, Any] = _in_seconds(self.model_dump(exclude={"extends"}))
        return plain


def _in_seconds(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_seconds(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_in_seconds(item) for item in value]
    return value.total_seconds() if isinstance(value, timedelta) else value


def load_profile(name: str) -> Profile:
    """Reads a built-in profile by its name, or a TOML file."""
    written = _built_in(name)
    if written is None:
        if not Path(name).expanduser().exists():
            raise InputError(f'no profile "{name}"; give "{DEFAULT_PROFILE}" or the path of a TOML file')
        written = {"name": Path(name).stem} | read_toml(Path(name))
    try:
        if "extends" not in written:
            return Profile.model_validate(written, context=WRITTEN)
        base = _built_in(str(written["extends"]))
        if base is None:
            raise InputError(f'profile {name}: extends: the only built-in profile is "{DEFAULT_PROFILE}"')
        return _without_replaced(
            Profile.model_validate(_extend(base, written), context=WRITTEN), len(written.get("expect", ()))
        )
    except ValidationError as error:
        raise InputError(f"profile {name}: {describe_invalid(error)}") from error


def _built_in(name: str) -> dict[str, Any] | None:
    for resource in (files("episoded.schemas") / "profiles").iterdir():
        if resource.name == f"{name}.toml":
            return tomllib.loads(resource.read_text(encoding="utf-8"))
    return None


def _extend(base: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    merged = base | written
    for key, value in written.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = base[key] | value
        elif key in ("expect", "file", "count") and isinstance(value, list):
            # The file's entries come first, so that an error counts them as their author does.
            merged[key] = value + base.get(key, [])
    return merged


def _without_replaced(profile: Profile, own_count: int) -> Profile:
    own, inherited = profile.expect[:own_count], profile.expect[own_count:]
    replaced = {(entry.message, entry.consumer) for entry in own}
    kept = tuple(entry for entry in inherited if (entry.message, entry.consumer) not in replaced)
    return profile.model_copy(update={"expect": own + kept})
