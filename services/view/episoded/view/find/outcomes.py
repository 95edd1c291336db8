"""Words what became of each thing that was found. Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

_WORST_FIRST = ("failed", "unconsumed", "unknown", "pending", "unexpected", "late", "consumed")
_LOST = ("failed", "unconsumed")
_PHRASES = {
    "consumed": "consumed by {}",
    "late": "consumed late by {}",
    "failed": "failed in {}",
    "unconsumed": "unconsumed by {}",
    "pending": "pending for {}",
    "unknown": "may or may not have reached {}",
    "unexpected": "unexpectedly taken by {}",
}


class Found(NamedTuple):
    """One row of the answer."""

    kind: str
    name: str
    episode_id: str | None
    state: str
    outcome: str
    at: datetime | None
    alert_id: str | None = None
    position: int | None = None
    """Of the message that matters most: the one that was lost, or else the first."""


class Verdict(NamedTuple):
    position: int
    msg_type: str | None
    consumer: str
    verdict: str
    reason: str
    alert_id: str | None

    def phrase(self) -> str:
        consumer = "anyone" if self.consumer == "*" else self.consumer
        return f"{self.msg_type or 'untyped'} {_PHRASES[self.verdict].format(consumer)}"


class Mention(NamedTuple):
    """A row of `file_mentions`."""

    filename: str
    stage: str | None
    stage_rank: int | None
    parent: str | None
    parent_stage: str | None
    parent_rank: int | None
    at: datetime
    position: int | None
    job_id: str | None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def message_outcome(message: Found, verdicts: Sequence[Verdict], takers: Sequence[str]) -> Found:
    """`message.outcome` says what was sent. `takers` are the agents that were seen to take it."""
    parts = [message.outcome, *_phrases(verdicts)]
    if not verdicts:
        parts.append(f"taken by {', '.join(takers)}" if takers else "nobody was expected to consume it")
    return _with_worst(message._replace(state="consumed" if takers else "seen"), parts, verdicts)


def file_outcome(file: Found, mentions: Sequence[Mention], verdicts: Sequence[Verdict]) -> Found:
    """The mentions, and their verdicts, are of the file and of the files that were made from it."""
    own = [each for each in mentions if each.filename == file.name]
    children = [each for each in mentions if each.filename != file.name]
    stages = [(each.stage_rank, each.stage) for each in own]
    stages += [(each.parent_rank, each.parent_stage) for each in children]
    _, stage = max(((rank, name) for rank, name in stages if rank is not None), default=(0, None))
    positions = {each.position for each in own if each.position}

    parts = [f"reached the stage {stage}"] if stage else []
    parts += _phrases(each for each in verdicts if each.position in positions)
    if jobs := [each.job_id for each in own if each.job_id]:
        parts.append(f"read by job {jobs[-1]}" + f", the last of {len(jobs)}" * (len(jobs) > 1))
    if children:
        parts.append(f"{counted(len({each.filename for each in children}), 'file')} made from it")
        parts += _phrases(each for each in verdicts if each.position not in positions)
    file = file._replace(state="consumed" if verdicts else "seen", position=min(positions, default=None))
    file = _with_worst(file, parts, verdicts)
    return file._replace(state="failed") if stage == "failed" else file


def _phrases(verdicts: Iterable[Verdict]) -> list[str]:
    tally = Counter(each.phrase() for each in sorted(verdicts))
    return [phrase if count == 1 else f"{count:,} {phrase}" for phrase, count in tally.items()]


def _with_worst(found: Found, parts: list[str], verdicts: Sequence[Verdict]) -> Found:
    worst = min(verdicts, key=lambda each: (_WORST_FIRST.index(each.verdict), each.position), default=None)
    if worst and worst.verdict in (*_LOST, "unknown"):
        parts = [*parts, f"reason: {worst.reason}"]
    if worst and worst.verdict != "consumed":
        state = "lost" if worst.verdict in _LOST else worst.verdict
        found = found._replace(state=state, alert_id=worst.alert_id, position=worst.position)
    elif worst:
        found = found._replace(state="consumed")
    return found._replace(outcome="; ".join(parts))
