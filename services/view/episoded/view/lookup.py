"""Finds an episode by its id or its run number, and suggests near names for an id that is unknown."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from heapq import nlargest
from itertools import takewhile

from episoded.schemas.errors import InputError
from episoded.store.database import Connection, Pool
from episoded.store.events import storable
from episoded.view.find.words import all_of, words_in

_BY_ID = "select episode_id from episoded.episodes where episode_id = $1"
# A run's number is among an episode's indexed words.
_BY_RUN = """
select episode_id from episoded.names where kind = 'episode' and run_id = $1 and words @@ $2::text::tsquery
order by at desc limit 6
"""
_MAX_QUOTED_LENGTH = 120
_MOST_COMPARED = 40
_MOST_WORDS_LEFT_OUT = 8


def _beside(view: str, column: str, before: str = "<", after: str = ">") -> str:
    """The ids that sort next to the text, and those that are among its slips."""
    ids = f"select {column} from episoded.{view} where {column}"
    return f"""
    ({ids} {before} $1 order by 1 using {after} limit 10)
    union all ({ids} {after} $1 order by 1 using {before} limit 10)
    union all ({ids} = any($2) limit 10)"""


# Names that may be near, from indexes alone. The parameters are the text and its slips.
_NEARBY = {
    "episode": _beside("episodes", "episode_id")
    + """ union all select unnest(array[episode_id, run_id]) from (
        select episode_id, run_id from episoded.episodes order by started_at desc limit 2000) recent""",
    "alert": _beside("alerts", "alert_id"),
    "incident": _beside("incidents", "incident_id"),
    "message": _beside("messages", "message_id", "~<~", "~>~"),
}
_AGENTS = "select distinct name from episoded.names where kind = 'agent'"
_FILES = "select filename from episoded.file_mentions where words @@ $1::text::tsquery limit 100"
_ALL_KINDS = (*_NEARBY, "agent", "file")


def shortened(name: str) -> str:
    """Cuts a name to a length that can be quoted in an error."""
    return name if len(name) <= _MAX_QUOTED_LENGTH else f"{name[:_MAX_QUOTED_LENGTH]}…"


async def find_episode(db: Connection | Pool, name: str) -> str:
    """Returns the episode's id. If there is none, the error suggests near matches."""
    name = storable(name)
    if await db.fetchval(_BY_ID, name):
        return name
    found: list[str] = [
        row["episode_id"] for row in await db.fetch(_BY_RUN, name, all_of(words_in(name[:255])) or None)
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"run {name} is in several episodes; name one of {', '.join(found)}")
    near = await near_names(db, name, ["episode"])
    advice = f"did you mean {', '.join(near)}?" if near else "`episoded episodes` lists them"
    raise InputError(f'no episode or run "{shortened(name)}"; {advice}')


async def near_names(db: Connection | Pool, name: str, kinds: Collection[str] = _ALL_KINDS) -> list[str]:
    name = shortened(storable(name))
    rows = []
    for kind in filter(kinds.__contains__, _NEARBY):
        rows += await db.fetch(_NEARBY[kind], name, slips(name))
    if "agent" in kinds:
        rows += await db.fetch(_AGENTS)
    words = words_in(name)
    if "file" in kinds and 1 < len(words) <= _MOST_WORDS_LEFT_OUT:
        for wrong in words:
            rows += await db.fetch(_FILES, all_of(word for word in words if word != wrong))
    return nearest(name, (known for (known,) in rows if known))


def slips(name: str) -> list[str]:
    """What the name would be without one of its characters, or with two neighbours swapped."""
    cuts = [(name[:index], name[index:]) for index in range(len(name))]
    return [head + slip for head, tail in cuts for slip in (tail[1:], tail[1:2] + tail[0] + tail[2:])]


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """Up to three: names that hold this one, or else those that are spelt most like it."""
    names = list(dict.fromkeys(known))

    def shared_ends(other: str) -> tuple[int, int]:
        shared = _shared_start(name, other) + _shared_start(name[::-1], other[::-1])
        return shared, -abs(len(other) - len(name))

    # difflib takes too long over thousands of names.
    likely = nlargest(_MOST_COMPARED, names, key=shared_ends)
    return [each for each in names if name in each][:3] or get_close_matches(name, likely)


def _shared_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))
