"""GitHub's issues API, used as its documentation asks: one request at a time, within its rate limits."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError

from episoded.analysis.findings.text import one_line
from episoded.analysis.github.drafts import IssueDraft, key_in
from episoded.analysis.github.redaction import hide_secrets
from episoded.analysis.github.target import Target
from episoded.schemas.errors import InputError

_ATTEMPTS = 5
_MOST_WAITS = 8
_MOST_REDIRECTS = 5
_SECONDS_BETWEEN_WRITES = 1.0
_SECONDARY_LIMIT_SECONDS = 60


class Unavailable(Exception):
    """GitHub cannot be used just now. A later run may succeed."""


class Refused(InputError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class _NoAnswer(Unavailable):
    """The request may or may not have taken effect."""


class Issue(BaseModel):
    number: int
    html_url: str = ""
    body: str | None = None
    pull_request: object = None
    labels: list[object] | None = None


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep


class GitHub:
    def __init__(self, target: Target, tell: Callable[[str], None], max_wait: float, clock: Clock) -> None:
        self._target, self._tell, self._max_wait, self._clock = target, tell, max_wait, clock
        self._next_request = self._next_write = 0.0
        self._labelling = True
        headers = {
            "Authorization": f"Bearer {target.token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
            "User-Agent": "episoded",
        }
        self._http = httpx.Client(headers=headers, timeout=30)

    def close(self) -> None:
        self._http.close()

    def filed_issues(self) -> Iterator[tuple[str, Issue]]:
        """Each issue that carries a finding's key, open or closed, newest first."""
        url: str | None = f"{self._target.issues_url}?state=all&per_page=100"
        while url:
            response = self._repeating("GET", url)
            for issue in self._parse(list[Issue], response):
                if issue.pull_request is None and (key := key_in(issue.body or "")):
                    yield key, issue
            url = response.links.get("next", {}).get("url")

    def create(self, draft: IssueDraft) -> Issue:
        attempt = 1
        while True:
            try:
                return self._post(draft)
            except _NoAnswer as error:
                self._back_off(error, attempt)
                attempt += 1
            # Creating is not idempotent, so look before trying again.
            for key, issue in self.filed_issues():
                if key == draft.key:
                    return issue

    def body_of(self, number: int) -> str:
        issue: Issue = self._parse(Issue, self._repeating("GET", f"{self._target.issues_url}/{number}"))
        return issue.body or ""

    def set_body(self, number: int, body: str) -> None:
        self._repeating("PATCH", f"{self._target.issues_url}/{number}", {"body": body})

    def _post(self, draft: IssueDraft) -> Issue:
        content: dict[str, object] = {"title": draft.title, "body": draft.body}
        labels = {"labels": draft.labels} if self._labelling else {}
        try:
            issue: Issue = self._parse(Issue, self._send("POST", self._target.issues_url, content | labels))
        except Refused as refusal:
            # Anyone with read access may open an issue, but creating a label needs push access.
            if not self._labelling or refusal.status not in (403, 422) or "label" not in str(refusal).lower():
                raise
            self._labelling = False
            self._tell("This token may not set labels; going on without them.")
            return self._post(draft)
        if labels and draft.labels and issue.labels == []:
            self._labelling = False
            self._tell(
                "GitHub dropped the labels, because the token has no push access; going on without them."
            )
        return issue

    def _repeating(self, method: str, url: str, content: object = None) -> httpx.Response:
        attempt = 1
        while True:
            try:
                return self._send(method, url, content)
            except _NoAnswer as error:
                self._back_off(error, attempt)
                attempt += 1

    def _back_off(self, error: _NoAnswer, attempt: int) -> None:
        seconds = 2 ** (attempt - 1)
        if attempt == _ATTEMPTS or seconds > self._max_wait:
            raise Unavailable(str(error)) from error
        self._tell(f"{error} Trying again in {seconds} s.")
        self._clock.sleep(seconds)

    def _send(self, method: str, url: str, content: object) -> httpx.Response:
        waits = redirects = 0
        while waits <= _MOST_WAITS and redirects <= _MOST_REDIRECTS:
            response = self._exchange(method, url, content)
            limited = response.status_code in (403, 429)
            seconds = self._seconds_to_wait(response)
            if limited and seconds is None and _is_secondary_limit(response):
                seconds = _SECONDARY_LIMIT_SECONDS * 2**waits
            self._next_request = self._clock.now() + (seconds or 0)
            if limited and seconds is not None:
                waits += 1
            elif response.next_request is not None:
                # A renamed repository. httpx would follow, but turn a POST into a GET.
                url, redirects = str(response.next_request.url), redirects + 1
            elif response.status_code >= 500:
                raise _NoAnswer(f"GitHub answered {response.status_code}.")
            elif response.is_success:
                return response
            else:
                raise self._refusal(response)
        raise Unavailable(f"GitHub keeps {'limiting' if waits > _MOST_WAITS else 'redirecting'} the request.")

    def _exchange(self, method: str, url: str, content: object) -> httpx.Response:
        api, address = self._target.api, httpx.URL(url)
        if (address.scheme, address.netloc) != (api.scheme, api.netloc):
            raise InputError(f"The API points to {address.host}, which gets no token. Check GITHUB_API_URL.")
        seconds = self._next_request - self._clock.now()
        if seconds > self._max_wait:
            raise Unavailable(f"GitHub's rate limit lifts in {seconds:.0f} s, which is past --max-wait.")
        if seconds > 0:
            self._tell(f"Waiting {seconds:.0f} s for GitHub's rate limit.")
            self._clock.sleep(seconds)
        if method != "GET":
            self._clock.sleep(max(0, self._next_write - self._clock.now()))
        try:
            return self._http.request(method, address, json=content)
        except httpx.RequestError as error:
            raise _NoAnswer(f"No answer from {api.host} ({str(error) or type(error).__name__}).") from error
        finally:
            if method != "GET":
                self._next_write = self._clock.now() + _SECONDS_BETWEEN_WRITES

    def _seconds_to_wait(self, response: httpx.Response) -> float | None:
        waits = []
        with suppress(KeyError, ValueError):
            waits.append(float(int(response.headers["retry-after"])))
        with suppress(KeyError, ValueError):
            if response.headers["x-ratelimit-remaining"] == "0":
                # The reset time is in whole seconds, by GitHub's clock.
                waits.append(int(response.headers["x-ratelimit-reset"]) + 1 - self._clock.now())
        return max(1, *waits) if waits else None

    def _refusal(self, response: httpx.Response) -> Refused:
        status, repository = response.status_code, self._target.repository
        remedy = {
            401: "Set GH_TOKEN or GITHUB_TOKEN to a valid token.",
            403: f"Use a token that may write the issues of {repository}.",
            404: f"Check that {repository} exists and that the token can see it.",
            410: f"Turn on issues in the settings of {repository}, or give another --repo.",
        }.get(status, "")
        reason = one_line(hide_secrets(_explanation(response), [self._target.token]))[:300].rstrip(".")
        return Refused(status, f"GitHub answered {status}: {reason}. {remedy}".strip())

    def _parse(self, shape: Any, response: httpx.Response) -> Any:
        try:
            return TypeAdapter(shape).validate_json(response.content)
        except ValidationError as error:
            host = self._target.api.host
            raise InputError(f"{host} does not answer as GitHub's API does. Check GITHUB_API_URL.") from error


def _is_secondary_limit(response: httpx.Response) -> bool:
    return response.status_code == 429 or "rate limit" in response.text.lower()


def _explanation(response: httpx.Response) -> str:
    try:
        answer = response.json()
        details = [
            fault.get("message") or f"{fault.get('field')} is {fault.get('code')}"
            if isinstance(fault, dict)
            else fault
            for fault in answer.get("errors", ())
        ]
        return "; ".join([answer["message"], *details])
    except (ValueError, KeyError, TypeError, AttributeError):
        return response.reason_phrase
