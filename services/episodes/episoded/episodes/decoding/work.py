"""What messages and records say of PanDA's tasks and of workers."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.times import parse_time
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Message, Reported
from episoded.episodes.decoding.panda_rows import LinkMethod, TaskLink
from episoded.episodes.decoding.selectors import selector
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
            getters = reader_in_force(message.live).work_places.get((message.msg_type, message.file_rule))
            if getters:
                job, started, ended = (get(message.fields, message) for get in getters)
                yield WorkerResult(message.position, as_name(job), parse_time(started), parse_time(ended))


def task_links(
    messages: Iterable[Message], records: Iterable[Reported], reader_in_force: Callable[[bool], FieldReader]
) -> Iterator[TaskLink]:
    task_fields = {
        live: {name: selector(place) for name, place in reader_in_force(live).profile.tasks.named_by.items()}
        for live in (False, True)
    }
    for message in messages:
        get = task_fields[message.live].get(message.msg_type or "")
        if get and (task := get(message.fields, message)):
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
