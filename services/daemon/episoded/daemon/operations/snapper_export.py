"""`episoded export --format snapper`."""

import os

import httpx

from episoded.daemon.terminal.progress import progress_bars, say
from episoded.schemas.errors import InputError
from episoded.store.database import Pool
from episoded.view.exports.snapper import Document, snapper_document
from episoded.view.exports.snapper_push import Snapper

_TIMEOUT_SECONDS = 120


async def read_for_snapper(pool: Pool, episode_id: str, scope: str, name: str | None = None) -> Document:
    async with pool.acquire() as db:
        return await snapper_document(db, episode_id, scope, name)


async def push_to_snapper(episode: Document) -> None:
    url, token = (os.environ.get(name, "").strip() for name in ("SWF_MONITOR_URL", "SWF_API_TOKEN"))
    if not url or not token:
        raise InputError(
            "--push needs the monitor's address and a token; set SWF_MONITOR_URL and SWF_API_TOKEN"
        )
    async with httpx.AsyncClient(timeout=httpx.Timeout(_TIMEOUT_SECONDS, connect=10)) as client:
        with progress_bars() as add_bar:
            sent = await Snapper(client, url, token).push(episode, add_bar("pushing"))
    contents = f"{len(episode['events']):,} events and {len(episode['participants']):,} participants"
    say(f"Snapper {'now' if sent else 'already'} holds {episode['episode_id']}, with {contents}")
