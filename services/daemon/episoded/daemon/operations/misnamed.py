"""Names in a profile that do not fit the traffic, or each other. A slip there gives silence, or false alerts."""

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from episoded.episodes.decoding.fields import FieldReader
from episoded.schemas.profile import ANY, Expectation, Profile
from episoded.store.database import Pool

LATEST = 10_000
_SEEN = f"""
select msg_type, sender, destination, (select min(declared_kind) from agent_sessions where agent = sender)
from (select msg_type, sender, destination from messages order by position desc limit {LATEST}) latest
where msg_type is not null group by msg_type, sender, destination
"""


class Seen(NamedTuple):
    msg_type: str
    sender: str | None = None
    destination: str | None = None
    declared_kind: str | None = None


async def load_seen(pool: Pool) -> list[Seen]:
    return [Seen(*row) for row in await pool.fetch(_SEEN)]


def unseen_types(profile: Profile, seen: Collection[Seen]) -> list[str]:
    """Of those that expectations name. That alone is no fault: a type may be rare, or of another workflow."""
    named = {name for entry in profile.expect for name in (entry.message, *_follow_up_types(entry))}
    return sorted(named - {each.msg_type for each in seen} - {ANY}) if seen else []


def find_slips(profile: Profile, seen: Collection[Seen]) -> list[str]:
    reader = FieldReader(profile)
    return list(dict.fromkeys([*_mistyped_types(profile, seen), *_misnamed_consumers(reader, seen)]))


def _mistyped_types(profile: Profile, seen: Collection[Seen]) -> Iterator[str]:
    unseen, types = unseen_types(profile, seen), {each.msg_type for each in seen}
    known = profile.message_types()
    for entry in profile.expect:
        # The right name may stand elsewhere in the profile, but then it differs by very little.
        for key, names, effect in (
            ("message", [entry.message], "nothing is checked"),
            ("followed_by", _follow_up_types(entry), f"no answer to {entry.message} counts"),
        ):
            for name in filter(unseen.__contains__, names):
                if near := _nearest(name, types - known) or _nearest(name, types, 0.9):
                    yield f'expect.{key} "{name}" is in no recent message, so {effect}; did you mean "{near}"?'


def _misnamed_consumers(reader: FieldReader, seen: Collection[Seen]) -> Iterator[str]:
    profile = reader.profile
    kinds = {_kind(reader, each) for each in seen} | set(map(reader.kind, profile.senders.values()))
    allowed = {name for entry in profile.expect for name in (entry.consumer, *entry.may_act)}
    for entry in profile.expect:
        if entry.consumer == ANY:
            continue
        if strangers := _answering_in_vain(reader, entry, seen):
            yield (
                f'the follow-up of {entry.message} is sent by "{strangers[0]}", and not by its consumer '
                f'"{entry.consumer}", so it does not count; make `consumer` agree with [senders] or [agents]'
            )
        elif entry.consumer not in kinds and (
            near := _nearest(entry.consumer, filter(None, kinds - allowed))
        ):
            yield f'expect.consumer "{entry.consumer}" is no known sender; did you mean "{near}"?'


def _answering_in_vain(reader: FieldReader, entry: Expectation, seen: Collection[Seen]) -> list[str]:
    """The kinds that send its follow-up, if none of them is the consumer of an expectation with that follow-up."""
    types = _follow_up_types(entry)
    sent = [each for each in seen if each.msg_type in types and not reader.copy_at(each.destination)]
    kinds = {_kind(reader, each) for each in sent or map(Seen, types)}
    alike = {other.consumer for other in reader.profile.expect if types & _follow_up_types(other)}
    return [] if kinds & {None, *alike} else sorted(filter(None, kinds))


def _kind(reader: FieldReader, seen: Seen) -> str | None:
    sender = seen.sender or reader.usual_sender(seen.msg_type, seen.destination)
    return seen.declared_kind or (sender and reader.kind(sender))


def _follow_up_types(entry: Expectation) -> set[str]:
    return set(entry.followed_by.types) - {ANY} if entry.followed_by else set()


def _nearest(name: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    by_lower_case = {each.lower(): each for each in sorted(known)}
    return next(map(by_lower_case.get, get_close_matches(name.lower(), by_lower_case, 1, cutoff)), None)
