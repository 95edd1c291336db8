"""Pushes an episode to Snapper.

Snapper's append is not idempotent, so each attempt continues from the number of events that Snapper says it has.
"""

import asyncio
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import httpx
import orjson

from episoded.schemas.errors import InputError
from episoded.store.database import without_secrets
from episoded.view.exports.snapper import Document

_MAX_ITEMS_PER_APPEND = 2_000
# Django refuses a body over 2.5 MB unless told otherwise.
_MAX_BYTES_PER_APPEND = 2 * 2**20
_TRIES = 4
_IDENTIFIERS = ("scope", "episode_id", "builder_identity")
_REMEDIES = {
    401: "check SWF_API_TOKEN",
    403: "check SWF_API_TOKEN, or use another --name if another builder opened this episode",
    404: "check SWF_MONITOR_URL",
    409: "use another --name to send it again",
}


class _OutcomeUnknown(Exception):
    """The request may or may not have taken effect."""


class Snapper:
    def __init__(self, client: httpx.AsyncClient, url: str, token: str, pause_seconds: float = 2) -> None:
        self._client, self._base = client, f"{url.rstrip('/')}/api/snapper"
        self._address, self._pause_seconds = without_secrets(url), pause_seconds
        self._headers = {"Authorization": f"Token {token}", "Content-Type": "application/json"}

    async def push(self, episode: Document, progress: Callable[[int, int], None]) -> bool:
        """Returns False if Snapper already had the whole episode."""
        if episode["ended_at"] is None:
            raise InputError(
                f"{episode['episode_id']} is not over, and Snapper cannot change it afterwards; push it later"
            )
        failures = 0
        while True:
            try:
                return await self._deliver(episode, progress) or failures > 0
            except _OutcomeUnknown as error:
                if (failures := failures + 1) == _TRIES:
                    raise InputError(f"{self._address} failed: {error}; push again to continue") from None
                # An append whose answer was lost may still be committing.
                await asyncio.sleep(self._pause_seconds * failures)

    async def _deliver(self, episode: Document, progress: Callable[[int, int], None]) -> bool:
        names, events = {key: episode[key] for key in _IDENTIFIERS}, episode["events"]
        state = await self._post(
            "open", names | {key: episode[key] for key in ("started_at", "label", "kind", "summary")}
        )
        sent = state["event_count"]
        if sent:
            await self._check_unchanged(episode, sent)
        if state.get("closed"):
            if sent != len(events):
                raise InputError(
                    f"Snapper closed it with {sent:,} of {len(events):,} events; {_REMEDIES[409]}"
                )
            return False
        # Participants are merged by id, so they may be sent again.
        for page in _pages(episode["participants"]):
            await self._post("append", names | {"events": [], "participants": page})
        for page in _pages(events[sent:]):
            sent += len(page)
            if (await self._post("append", names | {"events": page, "participants": []}))[
                "event_count"
            ] != sent:
                raise InputError(f"something else is appending to it in Snapper; {_REMEDIES[409]}")
            progress(sent, len(events))
        await self._post("close", names | {"ended_at": episode["ended_at"], "summary": episode["summary"]})
        return True

    async def _check_unchanged(self, episode: Document, sent: int) -> None:
        """Resuming from a count is wrong if a late event has changed the order since the first attempt."""
        path = f"{quote(episode['scope'], safe='')}/episodes/{quote(episode['episode_id'], safe='')}/"
        response = await self._request("GET", path)
        stored = _json_object(response).get("summary") if response.is_success else None
        if not isinstance(stored, dict):
            raise InputError(
                f"Snapper has {sent:,} of its events, but answered {response.status_code} when asked for them, so "
                "they cannot be compared; check that Snapper knows this --scope, and that SWF_API_TOKEN may read it"
            )
        if (
            sent > len(episode["events"])
            or stored.get("events_sha256") != episode["summary"]["events_sha256"]
        ):
            raise InputError(
                f"the episode has changed since Snapper was sent {sent:,} events; {_REMEDIES[409]}"
            )

    async def _post(self, action: str, body: Document) -> Document:
        response = await self._request("POST", f"episodes/{action}/", orjson.dumps(body))
        answer, code = _json_object(response), response.status_code
        if not response.is_success:
            cause = str(answer.get("error") or answer.get("detail") or response.reason_phrase)[:300]
            remedy = _REMEDIES.get(code, "check SWF_MONITOR_URL")
            raise InputError(f"{self._address} refused the {action} with {code}: {cause}; {remedy}")
        if type(answer.get("event_count")) is not int:
            raise InputError(f"{self._address} does not answer as Snapper does; check SWF_MONITOR_URL")
        return answer

    async def _request(self, method: str, path: str, content: bytes | None = None) -> httpx.Response:
        try:
            response = await self._client.request(
                method, f"{self._base}/{path}", content=content, headers=self._headers
            )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, UnicodeError):
            raise InputError(
                "SWF_MONITOR_URL or SWF_API_TOKEN is malformed; the URL begins with https://"
            ) from None
        except httpx.HTTPError as error:
            raise _OutcomeUnknown(str(error) or type(error).__name__) from None
        if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
            raise _OutcomeUnknown(f"it answered {response.status_code}")
        return response


def _json_object(response: httpx.Response) -> Document:
    try:
        value = response.json()
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _pages(items: list[Any]) -> list[list[Any]]:
    pages: list[list[Any]] = []
    size = 0
    for item in items:
        size += (own := len(orjson.dumps(item)) + 1)
        if not pages or len(pages[-1]) == _MAX_ITEMS_PER_APPEND or size > _MAX_BYTES_PER_APPEND:
            pages.append([])
            size = own
        pages[-1].append(item)
    return pages
