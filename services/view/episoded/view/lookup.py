"""Finds an episode by its id or its run number."""

from difflib import get_close_matches

from episoded.schemas.errors import InputError
from episoded.store.database import Connection, Pool
from episoded.store.events import storable

_BY_ID_OR_RUN = """
select episode_id from episoded.episodes where episode_id = $1 or run_id = $1
order by episode_id = $1 desc, started_at desc limit 6
"""
_RECENT = "select episode_id, run_id from episoded.episodes order by started_at desc limit 2000"
_MAX_QUOTED_LENGTH = 120


def shortened(name: str) -> str:
    """Cuts a name to a length that can be quoted in an error."""
    return name if len(name) <= _MAX_QUOTED_LENGTH else f"{name[:_MAX_QUOTED_LENGTH]}…"


async def find_episode(db: Connection | Pool, name: str) -> str:
    """Returns the episode's id. If there is none, the error suggests near matches."""
    name = storable(name)
    found: list[str] = [row["episode_id"] for row in await db.fetch(_BY_ID_OR_RUN, name)]
    if found[:1] == [name] or len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"run {name} is in several episodes; name one of {', '.join(found)}")
    name = shortened(name)
    recent = await db.fetch(_RECENT)
    known = [text for row in recent for text in (row["episode_id"], row["run_id"]) if text]
    near = [text for text in known if name in text][:3] or get_close_matches(name, known)
    advice = f"did you mean {', '.join(near)}?" if near else "`episoded episodes` lists them"
    raise InputError(f'no episode or run "{name}"; {advice}')
