"""What a rule on episodes yields, and how it quotes the record."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

from episoded.analysis.episodes.queries import QUOTED
from episoded.analysis.episodes.summary import Fault, Flow, Jobs, Life, LogLine, Quote, Task
from episoded.analysis.findings import Draft
from episoded.analysis.findings.text import counted, one_line
from episoded.schemas.profile import ANY

Key = TypeVar("Key", bound=Hashable)
SHOWN = 5
_LONGEST_QUOTE = 300


@dataclass(frozen=True)
class Observation(Draft):
    """A draft that points into the record."""

    subject: str = ""
    """Tells it from others of its rule, in words that other episodes share."""
    began_at: datetime | None = None
    """For a finding whose time says nothing of the order of cause and effect, in place of `at`."""
    consumer: str | None = None
    """The kind of agent whose code it concerns."""
    sent_by: tuple[tuple[str | None, str | None], ...] = ()
    """Types and senders of messages that it concerns, beside those quoted."""
    quotes: tuple[Quote, ...] = ()
    positions: tuple[int, ...] = ()
    participants: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    files: tuple[str, ...] = ()

    def links(self) -> dict[str, Any]:
        at = self.at or self.began_at
        return {
            "messages": first([*(quote.position for quote in self.quotes), *self.positions]),
            "participants": first([*self.participants, *(f"job-{job}" for job in self.jobs)]),
            "jobs": first(self.jobs),
            "files": first([*(quote.filename for quote in self.quotes if quote.filename), *self.files]),
            "at": at and at.isoformat(),
        }


def first(items: Iterable[Key], most: int = QUOTED) -> tuple[Key, ...]:
    """The first few that differ."""
    return tuple(islice(dict.fromkeys(items), most))


def listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    shown = distinct[:3] + ([f"{len(distinct) - 3} more"] if len(distinct) > 3 else [])
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def clipped(text: str, most: int = _LONGEST_QUOTE) -> str:
    line = one_line(text)
    return line if len(line) <= most else line[: most - 1] + "…"


def when(at: datetime) -> str:
    return at.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds(period: timedelta) -> str:
    return f"{period.total_seconds():,.1f} s"


def type_name(msg_type: str | None) -> str:
    return msg_type or "untyped"


def consumer_name(consumer: str) -> str:
    return "any agent" if consumer == ANY else consumer


def messages_of(faults: Sequence[Fault]) -> str:
    types = listed(type_name(fault.msg_type) for fault in faults)
    return counted(sum(fault.messages for fault in faults), f"{types} message")


def jobs_of(groups: Iterable[Jobs]) -> str:
    return counted(sum(group.jobs for group in groups), "job")


def quotes_of(faults: Iterable[Fault]) -> tuple[Quote, ...]:
    quotes = (quote for fault in faults for quote in fault.quotes)
    return first(sorted(quotes, key=lambda quote: (quote.sent_at, quote.message_id)))


def message_lines(faults: Sequence[Fault]) -> Iterator[str]:
    quotes = quotes_of(faults)[:SHOWN]
    for quote in quotes:
        what = f"{type_name(quote.msg_type)} {quote.message_id}" + (
            f" ({quote.filename})" if quote.filename else ""
        )
        yield _sent(quote.sent_at, quote.sender, what, quote.destination)
    if more := sum(fault.messages for fault in faults) - len(quotes):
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


def how_it_left(life: Life) -> str:
    if life.crash:
        return life.crash
    if life.disconnected_at and life.disconnected_at == life.gone_at:
        return "lost its connection to the bus"
    if life.signal:
        return f"was ended by {life.signal}"
    if life.exit_evidence == "inferred":
        return "died without reporting an exit"
    return f"exited with code {life.exit_code}" if life.exit_code else "shut down"


def exit_lines(life: Life) -> Iterator[str]:
    if life.gone_at:
        witness = f" ({life.exit_evidence})" if life.exit_evidence else ""
        reason = f": {clipped(life.exit_reason)}" if life.exit_reason else ""
        yield f"{when(life.gone_at)} {life.agent} {how_it_left(life)}{witness}{reason}"


def task_line(task: Task) -> str:
    at = task.ended_at or task.created_at
    name = f" ({task.name})" if task.name else ""
    error = f": {clipped(task.error)}" if task.error else ""
    return f"{when(at) + ' ' if at else ''}task {task.task_id}{name} is {task.status or 'submitted'}{error}"


def job_lines(groups: Sequence[Jobs]) -> tuple[str, ...]:
    return tuple(
        f"{when(group.first_at)} job {group.ids[0]} of task {group.task_id} {group.status}"
        + (f" at {group.site}" if group.site else "")
        + (f", the first of {group.jobs:,}" if group.jobs > 1 else "")
        + (f": {clipped(group.error)}" if group.error else "")
        for group in groups[:SHOWN]
    )
