"""`find`: tries the strictest reading of the text first, and looser ones only while nothing is found."""

from typing import Any, NamedTuple

from episoded.schemas.errors import InputError
from episoded.store.database import Connection
from episoded.store.events import storable
from episoded.view.find.candidates import KINDS, Candidate, by_id, by_words, prefer_indexes
from episoded.view.find.details import describe
from episoded.view.find.outcomes import Found
from episoded.view.find.words import words_in
from episoded.view.lookup import near_names

DEFAULT_ROWS, MAX_ROWS = 20, 200
MAX_LENGTH, MAX_WORDS = 500, 40
_MOST_TERMS_TO_SCOPE = 4
_LABELS = {*KINDS, "run", "order", "id"}
"""Words by which people say what they look for, as in "run 7"."""


class Answer(NamedTuple):
    rows: list[Found]
    more: bool
    """Whether more match than are listed."""
    near: list[str]
    """If nothing was found: names that are spelt much the same."""

    def as_dict(self) -> dict[str, Any]:
        return self._asdict() | {"rows": [row._asdict() for row in self.rows]}


async def find(db: Connection, text: str, limit: int = DEFAULT_ROWS) -> Answer:
    """Needs a transaction of its own, in which all queries see the same data."""
    if len(text) > MAX_LENGTH or len(words_in(text)) > MAX_WORDS:
        raise InputError(
            f"the text to find is too long; give at most {MAX_LENGTH} characters and {MAX_WORDS} words"
        )
    text = storable(text).strip()
    if not text:
        raise InputError("give the text to find: a name or an id, or some words of one")
    await prefer_indexes(db)
    found = await _candidates(db, text, limit + 1)
    if not found:
        return Answer([], False, await near_names(db, text))
    found.sort(key=lambda each: KINDS.index(each.kind))
    # Each of these queries reads the rows of one thing, so one plan serves them all.
    await db.execute("set local plan_cache_mode = force_generic_plan")
    return Answer(await describe(db, found[:limit]), len(found) > limit, [])


async def _candidates(db: Connection, text: str, most: int) -> list[Candidate]:
    if found := await _strictly(db, text, most):
        return found
    terms = [term.strip("\"'`,;()[]") for term in text.split()]
    terms = [term for term in terms if term and term.lower() not in _LABELS] or terms
    bare = " ".join(terms)
    return (
        (await _strictly(db, bare, most) if bare != text else [])
        or await by_words(db, bare, most, loose=True)
        or await _within_an_episode(db, terms, most)
        or await _as_path(db, bare, most)
    )


async def _strictly(db: Connection, text: str, most: int) -> list[Candidate]:
    """What has the text as its whole name hides what only has its words."""
    found = await by_id(db, text, most) + await by_words(db, text, most)
    return [each for each in found if each.exact] or found


async def _within_an_episode(db: Connection, terms: list[str], most: int) -> list[Candidate]:
    """One term names an episode or a run, and the others something in it."""
    if not 1 < len(terms) <= _MOST_TERMS_TO_SCOPE:
        return []
    for term in terms:
        named = await by_words(db, term, most, files=False)
        if episodes := [each.name for each in named if each.kind == "episode" and each.exact]:
            rest = " ".join(other for other in terms if other != term)
            if found := await by_words(db, rest, most, loose=True, episodes=episodes):
                return found
    return []


async def _as_path(db: Connection, text: str, most: int) -> list[Candidate]:
    """A path or URL copied from a log line, where messages give only the file's name."""
    folder, _, name = text.rpartition("/")
    return [each for each in await by_words(db, name, most) if each.exact] if folder else []
