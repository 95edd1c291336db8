"""What a rule on episodes yields, and helpers that write its lines of evidence."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

from episoded.analysis.episodes.queries import MAX_EXAMPLES
from episoded.analysis.episodes.summary import (
    AgentSession,
    ExampleMessage,
    Fault,
    Flow,
    JobGroup,
    LogLine,
    Task,
)
from episoded.analysis.findings import Draft
from episoded.analysis.findings.text import counted, one_line
from episoded.schemas.profile import ANY

Key = TypeVar("Key", bound=Hashable)
MAX_LINES = 5
_MAX_QUOTE_LENGTH = 300


@dataclass(frozen=True)
class Observation(Draft):
    """A draft finding, with links to the messages, participants, jobs and files that it is about."""

    subject: str = ""
    """Distinguishes findings of one rule. It holds no ids, so that it can be compared between episodes."""
    began_at: datetime | None = None
    """Set instead of `at` when the time must not be used to decide which finding caused which."""
    consumer: str | None = None
    """The kind of agent whose source code the finding concerns."""
    sent_by: tuple[tuple[str | None, str | None], ...] = ()
    """Types and senders of the messages that the finding concerns, apart from `examples`."""
    blames_sender: bool = False
    """The fault is in the code that sends `examples`, although there is a `consumer`."""
    examples: tuple[ExampleMessage, ...] = ()
    positions: tuple[int, ...] = ()
    participants: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    files: tuple[str, ...] = ()

    def links(self) -> dict[str, Any]:
        at = self.at or self.began_at
        return {
            "messages": first([*(example.position for example in self.examples), *self.positions]),
            "participants": first([*self.participants, *(f"job-{job}" for job in self.jobs)]),
            "jobs": first(self.jobs),
            "files": first(
                [*(example.filename for example in self.examples if example.filename), *self.files]
            ),
            "at": at and at.isoformat(),
        }


def first(items: Iterable[Key], limit: int = MAX_EXAMPLES) -> tuple[Key, ...]:
    """The first distinct items, up to `limit`."""
    return tuple(islice(dict.fromkeys(items), limit))


def listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    shown = distinct[:3] + ([f"{len(distinct) - 3} more"] if len(distinct) > 3 else [])
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def clipped(text: str, limit: int = _MAX_QUOTE_LENGTH) -> str:
    line = one_line(text)
    return line if len(line) <= limit else line[: limit - 1] + "…"


def when(at: datetime) -> str:
    return at.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds(period: timedelta) -> str:
    return f"{period.total_seconds():,.1f} s"


def type_name(msg_type: str | None) -> str:
    return msg_type or "untyped"


def consumer_name(consumer: str) -> str:
    return "any agent" if consumer == ANY else consumer


def fault_entity(fault: Fault) -> str:
    """Shared by the finding on these messages and the findings that explain them."""
    return f"fault:{fault.verdict}:{fault.msg_type}:{fault.consumer}:{when(fault.first_at)}"


def stop_entity(session: AgentSession, at: datetime) -> str:
    """Shared by the finding that an agent stopped taking messages at that time and the findings that say why."""
    return f"stop:{session.agent}:{when(at)}"


def messages_of(faults: Sequence[Fault]) -> str:
    types = listed(type_name(fault.msg_type) for fault in faults)
    return counted(sum(fault.messages for fault in faults), f"{types} message")


def jobs_of(groups: Iterable[JobGroup]) -> str:
    return counted(sum(group.jobs for group in groups), "job")


def examples_of(faults: Iterable[Fault]) -> tuple[ExampleMessage, ...]:
    examples = (example for fault in faults for example in fault.examples)
    return first(sorted(examples, key=lambda example: (example.sent_at, example.message_id)))


def message_lines(faults: Sequence[Fault]) -> Iterator[str]:
    examples = examples_of(faults)[:MAX_LINES]
    for example in examples:
        what = f"{type_name(example.msg_type)} {example.message_id}" + (
            f" ({example.filename})" if example.filename else ""
        )
        yield _sent(example.sent_at, example.sender, what, example.destination)
    if more := sum(fault.messages for fault in faults) - len(examples):
        yield f"and {more:,} more, the last at {when(max(fault.last_at for fault in faults))}"


def flow_line(flow: Flow) -> str:
    line = _sent(flow.first_at, flow.sender, type_name(flow.msg_type), flow.destination)
    return line + (f", the first of {flow.messages:,}" if flow.messages > 1 else "")


def last_message_lines(flows: Sequence[Flow]) -> Iterator[str]:
    if flows:
        flow = max(flows, key=lambda flow: flow.last_at)
        yield _sent(
            flow.last_at, flow.sender, f"the last message, {type_name(flow.msg_type)},", flow.destination
        )


def _sent(at: datetime, sender: str | None, what: str, destination: str | None) -> str:
    return f"{when(at)} {sender or 'someone'} sent {what}" + (f" to {destination}" if destination else "")


def log_line(line: LogLine) -> str:
    return f"{when(line.at)} {line.agent} logged {line.level or 'a line'}: {clipped(line.text)}"


def how_it_left(session: AgentSession) -> str:
    if session.lost_how:
        return session.lost_how
    if session.disconnected_at and session.disconnected_at == session.gone_at:
        return "lost its connection to the bus"
    if session.unsubscribed_at and session.unsubscribed_at == session.gone_at:
        return "left the broker"
    if session.signal:
        return f"was ended by {session.signal}"
    if session.exit_evidence == "inferred":
        return "died without reporting an exit"
    return f"exited with code {session.exit_code}" if session.exit_code else "shut down"


def exit_lines(session: AgentSession) -> Iterator[str]:
    if session.gone_at:
        evidence = f" ({session.exit_evidence})" if session.exit_evidence else ""
        reason = f": {clipped(session.exit_reason)}" if session.exit_reason else ""
        yield f"{when(session.gone_at)} {session.agent} {how_it_left(session)}{evidence}{reason}"


def task_line(task: Task) -> str:
    at = task.ended_at or task.created_at
    name = f" ({task.name})" if task.name else ""
    error = f": {clipped(task.error)}" if task.error else ""
    return f"{when(at) + ' ' if at else ''}task {task.task_id}{name} is {task.status or 'submitted'}{error}"


def job_lines(groups: Sequence[JobGroup]) -> tuple[str, ...]:
    return tuple(
        f"{when(group.first_at)} job {group.ids[0]} of task {group.task_id} {group.status}"
        + (f" at {group.site}" if group.site else "")
        + (f", the first of {group.jobs:,}" if group.jobs > 1 else "")
        + (f": {clipped(group.error)}" if group.error else "")
        for group in groups[:MAX_LINES]
    )
