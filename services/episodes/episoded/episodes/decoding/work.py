"""What messages and records say of PanDA's tasks and of workers."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from episoded.capture.parsing.names import as_name, look_up
from episoded.capture.parsing.times import parse_time
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Message, Reported
from episoded.episodes.decoding.panda_rows import LinkMethod, TaskLink
from episoded.schemas.records import TaskSubmitted


class WorkerResult(NamedTuple):
    """A row of `worker_results`."""

    message: int
    job_id: str | None
    started_at: datetime | None
    ended_at: datetime | None


def worker_results(
    messages: Iterable[Message], reader_in_force: Callable[[bool], FieldReader]
) -> Iterator[WorkerResult]:
    for message in messages:
        if message.file_worker:
            reader = reader_in_force(message.live)
            for rule, step in zip(reader.profile.file, reader.file_steps, strict=True):
                if (rule.message, step.id) == (message.msg_type, message.file_rule):
                    places = (rule.job, rule.started, rule.ended)
                    job, started, ended = (place and look_up(message.fields, place) for place in places)
                    yield WorkerResult(message.position, as_name(job), parse_time(started), parse_time(ended))
                    break


def task_links(
    messages: Iterable[Message], records: Iterable[Reported], reader_in_force: Callable[[bool], FieldReader]
) -> Iterator[TaskLink]:
    task_fields = {live: reader_in_force(live).profile.tasks.named_by for live in (False, True)}
    for message in messages:
        place = task_fields[message.live].get(message.msg_type or "")
        if place and (task := as_name(look_up(message.fields, place))):
            names = (message.execution_id or "", message.namespace or "", message.run_id or "")
            yield TaskLink(task, LinkMethod.NAMED, *names, message.sent_at, message.position)
    for record, event in records:
        if isinstance(record, TaskSubmitted):
            yield TaskLink(
                as_name(record.task_id) or "",
                LinkMethod.SUBMITTED,
                as_name(record.execution_id) or "",
                as_name(record.namespace) or "",
                as_name(record.run_id) or "",
                record.timestamp,
                event.position,
                record.task_name,
                as_name(record.site),
            )
