"""The views that are exported, and the query that gives each row its day."""

from enum import Enum, auto
from typing import NamedTuple

from episoded.view.exports.parquet.selection import Selection


class Archived(Enum):
    """How to tell that a row of an earlier export has left the store by archiving."""

    NEVER = auto()
    POSITION = auto()  # its event is no longer in the log
    EPISODE = auto()  # its episode is archived


class View(NamedTuple):
    name: str
    at: str
    """SQL for the time that decides a row's day. `v` is the row, and `e` its episode."""
    archived: Archived = Archived.NEVER
    key: tuple[str, ...] = ()
    """The columns that stay the same when an archive is imported again, which changes positions."""
    by_episode: bool = True
    """Its rows are looked up by episode, for which there are indexes. `at` then stays within the episode."""
    without_episode: bool = False
    """With `by_episode`: it also has rows in no episode."""
    join: str = ""


_START = "e.started_at"
_MESSAGE = "left join episoded.messages m on m.position = v.position"
_OF_MESSAGE = ("episode_id", "message_id")
_OF_FILE = ("episode_id", "filename")
_FILE_MADE = f"coalesce(v.created_at, {_START})"
_POSITION, _EPISODE = Archived.POSITION, Archived.EPISODE

EXPORTED = (
    View("episodes", _START, _EPISODE, ("episode_id",)),
    View("participants", _START, _EPISODE, ("episode_id", "participant_id")),
    View("accounts", _START, _EPISODE, ("episode_id", "msg_type", "consumer")),
    View("missing_messages", _START, _EPISODE, ("episode_id", "msg_type", "sequence")),
    View("findings", _START, _EPISODE, ("episode_id",)),
    View("archived_stages", _START),
    View("archived_agents", _START),
    View("messages", "v.sent_at", _POSITION, (*_OF_MESSAGE, "sent_at"), without_episode=True),
    View("verdicts", "m.sent_at", _POSITION, _OF_MESSAGE, without_episode=True, join=_MESSAGE),
    View(
        "consumptions", "coalesce(m.sent_at, v.consumed_at)", _POSITION, _OF_MESSAGE,
        without_episode=True, join=_MESSAGE,
    ),
    View("handoffs", "v.sent_at", _EPISODE, ("episode_id", "msg_type", "sent_at")),
    View("spans", "v.started_at", _EPISODE, ("episode_id", "participant_id", "phase", "started_at")),
    View("files", _FILE_MADE, _EPISODE, _OF_FILE),
    View("stuck_files", _FILE_MADE, _EPISODE, _OF_FILE),
    View("logs", "v.logged_at", _EPISODE, ("episode_id", "participant_id", "logged_at")),
    View("tasks", "v.created_at", _EPISODE, ("task_id",), by_episode=False),
    View("jobs", "v.created_at", _EPISODE, ("job_id",), without_episode=True),
    View("alerts", "v.raised_at", _EPISODE, ("alert_id",), by_episode=False),
    View("resends", "v.resent_at", _EPISODE, ("resend_id", "message_id"), by_episode=False),
    View("incidents", "v.opened_at", by_episode=False),
    View("gaps", "v.started_at", by_episode=False),
    View("events", "v.received_at", _POSITION, ("kind", "received_at", "destination", "body"), by_episode=False),
    View("set_aside", "v.received_at", by_episode=False),
    View(
        "rejects", "event.received_at", _POSITION, ("position",),
        by_episode=False, join="join episoded.events event on event.position = v.position",
    ),
)  # fmt: skip
LEFT_OUT = {
    "agents": "it describes this moment",
    "mutes": "it describes this moment",
    "alert_mutes": "it describes this moment",
    "masks": "it describes this moment",
    "flows": "it sums up handoffs over all days",
    "recurring_findings": "it sums up findings over all days",
    "names": "it is a search index of episodes and participants",
    "file_mentions": "it is a search index of files",
}

# A row with no time at all is filed under 1970-01-01.
_EPISODES = """(
    select episode_id, coalesce(started_at, 'epoch') as started_at, coalesce(last_activity_at, 'epoch') as last_at
    from episoded.episodes
    where (started_at <= $2 and last_activity_at >= $1 or started_at is null and 'epoch' between $1 and $2) and {}
)"""


def query_for(
    view: View, expressions: list[str], selection: Selection, with_late_messages: list[str]
) -> tuple[str, list[object]]:
    """With its arguments. It gives each row's day and then the expressions, in order of time.

    A message that came after its episode was archived lies outside that episode's times.
    """
    arguments: list[object] = [
        *selection.bounds,
        *([] if selection.episode_id is None else [selection.episode_id]),
    ]
    values = ", ".join(f"{each} as c{number}" for number, each in enumerate(expressions))
    source = f"episoded.{view.name} v {view.join}"
    is_chosen = "true" if selection.episode_id is None else "{}episode_id = $3"
    own_time = f"""
        select coalesce({view.at}, 'epoch') as at, {values} from {source}
        where ({view.at} between $1 and $2 or {view.at} is null and 'epoch' between $1 and $2)
          and {is_chosen.format("v.")}"""
    # `offset 0` keeps the episode's id a parameter of the view, which then reads that episode alone.
    in_episodes = f"""
        select found.* from {_EPISODES.format(is_chosen.format(""))} e, lateral (
            select least(greatest({view.at}, e.started_at), e.last_at) as at, {values} from {source}
            where v.episode_id = e.episode_id
              and {view.at} >= case when e.started_at >= $1 then '-infinity' else $1 end
              and {view.at} <= case when e.last_at <= $2 then 'infinity' else $2 end
            offset 0) found"""
    parts = [in_episodes if view.by_episode else own_time]
    if view.without_episode:
        parts.append(f"{own_time} and v.episode_id is null")
    if view.by_episode and view.archived == Archived.POSITION and with_late_messages:
        arguments.append(with_late_messages)
        is_late = f"episode_id = any(${len(arguments)}::text[])"
        parts[0] += f" where not e.{is_late}"
        parts.append(f"{own_time} and v.{is_late}")
    names = ", ".join(f"c{number}" for number in range(len(expressions)))
    query = (
        f"select (at at time zone 'UTC')::date, {names} from ({' union all '.join(parts)}) dated order by at"
    )
    return query, arguments
