"""Reads agents' errors: which service they name, and which losses and disconnections followed them."""

import re
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.analysis.episodes.evidence import stop_entity
from episoded.analysis.episodes.summary import Fault, Summary

# How long before a lost message an error may explain it, and how long before a disconnection or a crash.
_BEFORE_LOSS, _BEFORE_STOP = timedelta(seconds=30), timedelta(seconds=10)
# A report of the error may also be written just after the connection has closed.
_AFTER_STOP = timedelta(seconds=1)
_URL = re.compile(r"https?://(?:[^\s/]*@)?([\w.-]+(?::\d+)?|\[[\w:]+\](?::\d+)?)\S*")
_POOL = re.compile(r"HTTPS?Connection\w*\(host='([^']+)', port=(\d+)\)")
_STATUS = re.compile(
    r"(?i)\b(?:HTTP(?:/[\d.]+| ?Error)?|status(?:[ _]code)?|error|returned|answered)[ :='\"]{1,3}([45]\d\d)\b"
    r"|(?<![\w.])(?<!line )([45]\d\d)[ ,:]+(?:message=')?(?:(?:client|server) error|bad |unauthori|forbidden|not found"
    r"|conflict|too many|internal server|service unavailable|gateway)"
)
_NO_ANSWER = re.compile(r"(?i)refused|timed? ?out|max retries|unreachable|connection (reset|aborted)|resolve")
_FAULTS_OF_THE_REQUEST = frozenset({400, 404, 405, 409, 410, 413, 415, 422})


class AgentError(NamedTuple):
    """A logged error, or the error of a failed handler."""

    agent: str
    at: datetime
    text: str
    fault: Fault | None = None


class FailedCall(NamedTuple):
    address: str
    status: int | None
    """None if the service did not answer."""

    @property
    def blames_the_request(self) -> bool:
        """The service worked, and rejected what it was sent."""
        return self.status in _FAULTS_OF_THE_REQUEST


def failed_call(text: str) -> FailedCall | None:
    """The HTTP service that an error names, if the error also says how the call failed."""
    if pool := _POOL.search(text):
        address = f"{pool[1]}:{pool[2]}"
    elif url := _URL.search(text):
        address = url[1].rstrip(".")
    else:
        return None
    prose = _URL.sub(" ", text)
    if status := _STATUS.search(prose):
        return FailedCall(address, int(status[1] or status[2]))
    return FailedCall(address, None) if _NO_ANSWER.search(prose) else None


def failures(faults: Iterable[Fault]) -> list[AgentError]:
    return [AgentError(agent, one.first_at, one.reason, one) for one in faults for agent in one.agents]


def logged_errors(episode: Summary) -> list[AgentError]:
    return [AgentError(error.line.agent, error.line.at, error.line.text) for error in episode.errors]


def all_errors(episode: Summary) -> list[AgentError]:
    errors = logged_errors(episode) + failures(episode.faults_of("failed", "hidden"))
    return sorted(errors, key=lambda error: (error.at, error.agent))


def errors_before(episode: Summary, fault: Fault, agents: Collection[str]) -> list[AgentError]:
    """What these agents logged shortly before the unconsumed messages, or while those were waiting."""
    since, until = fault.first_at - _BEFORE_LOSS, fault.last_deadline
    return [one for one in logged_errors(episode) if one.agent in agents and since <= one.at <= until]


def stops_after(episode: Summary, errors: Collection[AgentError]) -> Iterator[str]:
    """The entities of the disconnections and error exits that came right after one of the agent's errors."""
    for session in episode.sessions:
        own = [error for error in errors if error.agent == session.agent]
        crashed_at = session.exited_at if session.exit_code and not session.signal else None
        for at in filter(None, (*session.disconnections(), crashed_at)):
            if any(error.at - _AFTER_STOP <= at <= _last_time(error) + _BEFORE_STOP for error in own):
                yield stop_entity(session, at)


def _last_time(error: AgentError) -> datetime:
    return error.fault.last_at if error.fault else error.at
