"""A draft as a commented profile."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from episoded.analysis.learning import words
from episoded.analysis.learning.draft import Draft
from episoded.analysis.learning.fields.redelivery import usual_patterns
from episoded.analysis.learning.reading import CLOUD_TYPE
from episoded.analysis.learning.rules.consumers import Expectation
from episoded.analysis.learning.rules.counts import Count
from episoded.analysis.learning.rules.flow import Flow
from episoded.analysis.learning.rules.follow_ups import FollowUp
from episoded.analysis.learning.support import Support, allowance
from episoded.analysis.learning.toml_text import assignments, comment, commented_out, duration
from episoded.analysis.learning.traffic import Selected
from episoded.schemas.profile import ANY, Fields

_LONGEST_NAME = 200
_MOST_LISTED = 12


def write_profile(draft: Draft) -> str:
    sections: list[Iterable[str]] = [
        _heading(draft),
        _fields(draft),
        *_times(draft),
        _agents(draft),
        _episodes(draft),
        _redelivery(draft),
        *(_expectation(each, draft.flow) for each in draft.expectations),
        *map(_count, draft.counts),
    ]
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections))) + "\n"


def _heading(draft: Draft) -> Iterator[str]:
    flow = draft.flow
    yield from comment(
        f"Drafted by `episoded learn` from {len(flow.at):,} messages in {len(flow.episodes):,} episodes. It describes "
        "what was seen, which may not be all that is allowed. Doubtful entries are commented out."
    )
    for sentence in draft.lacks():
        yield from comment(sentence)


def _fields(draft: Draft) -> Iterator[str]:
    flow, senders = draft.flow, draft.senders
    yield "[fields]"
    types = Counter(filter(None, flow.types))
    yield from comment(f"Types: {_listed(f'{name} ({count:,})' for name, count in types.most_common())}.")
    places = list(draft.typing.places)
    if Selected(CLOUD_TYPE) in places:
        yield from comment(
            "With no selector, the type of a CloudEvent counts, or that of an Avro or Protobuf body."
        )
        places = places[: places.index(Selected(CLOUD_TYPE))]
    yield from assignments({"msg_type": _one_or_all(places)})
    written = {"msg_type"}
    if flow.keys:
        keyed = sum(len(key.of_row) - len(key.linked) for key in flow.keys)
        yield from comment(f"In {keyed:,} of {types.total():,} messages.")
        yield from assignments(
            {"execution_id": _one_or_all([each.place for key in flow.keys for each in key.columns])}
        )
        written.add("execution_id")
    if senders.column:
        yield from comment(f"In {len(senders.column):,} of {len(flow.at):,} messages.")
        yield from assignments({"sender": senders.column.place})
        written.add("sender")
    if draft.message_id:
        yield from comment("Differs from one message to the next.")
        yield from assignments({"message_id": draft.message_id.place})
        written.add("message_id")
    for name in ("execution_id", "sender", "message_id"):
        if name not in written and flow.traffic.column(getattr(Fields(), name)[0]):
            yield from comment("The field of this name does not behave as one, so it is not read.")
            yield from assignments({name: []})


def _times(draft: Draft) -> Iterator[list[str]]:
    for stamp in draft.stamps:
        text = f"In {len(stamp.column):,} messages."
        if stamp.zone != "UTC":
            text += (
                " The traffic shows only an offset from UTC. Name the real zone, which knows of summer time."
            )
        zone = None if stamp.zone == "UTC" else stamp.zone
        yield [*comment(text), "[[times]]", *assignments({"field": stamp.column.place, "zone": zone})]


def _agents(draft: Draft) -> Iterator[str]:
    if draft.senders.pattern:
        yield "[agents]"
        yield from comment(f"Gives these kinds: {_listed(sorted(set(draft.senders.kinds.values())))}.")
        yield from assignments({"kinds": [draft.senders.pattern]})


def _episodes(draft: Draft) -> Iterator[str]:
    flow, life = draft.flow, draft.lifecycle
    if not flow.keys:
        return
    yield "[episodes]"
    if links := {column: count for key in flow.keys for column, count in key.links.items()}:
        yield from comment(
            f"Messages that name no episode, and join one through these: {sum(links.values()):,}."
        )
        yield from assignments({"links": [column.place for column in links]})
    if life.starts:
        text = f"First in {_share(life.start_support)} episodes."
        yield from _entry(text, life.start_support, assignments({"starts": life.starts}), life.starts)
    if life.ends:
        ends = {name: "terminated" if words.is_unhappy(name) else "completed" for name in life.ends}
        text = f'At the end of {_share(life.end_support)} episodes. Write "failed" for one that should alert.'
        lines = assignments({"ends": ends, "drain": duration(life.drain)})
        yield from _entry(text, life.end_support, lines, life.ends)
    yield from comment(f"The longest usual silence within an episode was {_seconds(life.longest_silence)}.")
    yield from assignments({"stale_after": duration(life.stale_after)})


def _redelivery(draft: Draft) -> Iterator[str]:
    found, traffic = draft.redelivery, draft.flow.traffic
    if not any(traffic.destinations):
        return
    yield "[redelivery]"
    for key, is_dead_letter in (("retries", False), ("dead_letters", True)):
        if own := [each for each in found.destinations if each.is_dead_letter == is_dead_letter]:
            support = Support(sum(each.copies for each in own), sum(each.messages for each in own))
            patterns = [each.pattern for each in own]
            text = f"{_share(support)} messages there repeat an earlier body."
            yield from _entry(text, support, assignments({key: patterns}), patterns)
        else:
            yield from comment("None was seen, so these are only the usual names. Put yours in their place.")
            yield from assignments({key: usual_patterns(traffic, is_dead_letter)})
    yield from assignments({"error": found.error.place if found.error else None})


def _expectation(found: Expectation, flow: Flow) -> Iterator[str]:
    rule, witness = found.follow_up, found.witness
    sentences = []
    if rule:
        sentences.append(f"{_share(rule.support)} {rule.message} were followed by {' or '.join(rule.types)}")
        sentences[-1] += _timing(rule.waits)
    if witness:
        verb = "committed" if witness.is_group else "recorded a receipt for"
        sentences.append(f"{witness.name} {verb} {_share(witness.support)} {found.message}")
        sentences[-1] += "." if rule else _timing(witness.waits)
    waits = rule.waits if rule else witness.waits if witness else []
    destinations = {flow.traffic.destinations[row] for row in flow.rows_of.get(found.message, ())}
    values = {
        "message": found.message,
        "destination": witness.destination if witness and not rule and len(destinations) > 1 else None,
        "consumer": found.consumer or ANY,
        "group": witness.name if witness and witness.is_group else None,
        "within": duration(allowance(waits) if rule else allowance(waits, 30)),
        "required": True,
        # The traffic shows who answers, but not who else may listen.
        "may_act": [ANY] if found.consumer else None,
        "followed_by": rule and _followed_by(rule, flow),
    }
    names = [
        found.message,
        *(rule.types if rule else ()),
        *filter(None, [found.consumer, witness and witness.name]),
    ]
    return _entry(" ".join(sentences), found.support, ["[[expect]]", *assignments(values)], names)


def _followed_by(rule: FollowUp, flow: Flow) -> dict[str, object]:
    pair = (
        (rule.shared.follow_up.place, rule.shared.original.place) if rule.shared else _shared_key(rule, flow)
    )
    match = None
    if pair:
        is_plain = pair[0].pattern == pair[1].pattern
        match = {pair[0].path: pair[1]} if is_plain else [{"follow_up": pair[0], "original": pair[1]}]
    return {"message": _one_or_all(rule.types), "match": match, "each": rule.each or None}


def _shared_key(rule: FollowUp, flow: Flow) -> tuple[Selected, Selected] | None:
    """Where the follow-up and the original name their episode. With none, being in one episode is enough."""
    sides = [[row for name in names for row in flow.rows_of[name]] for names in (rule.types, [rule.message])]
    for key in flow.keys:
        places: list[Selected | None] = []
        for rows in sides:
            holding = (each for each in key.columns if not set(each.rows).isdisjoint(rows))
            column = next(holding, None)
            is_usable = column is not None and column.can_match and set(column.rows).issuperset(rows)
            places.append(column.place if column and is_usable else None)
        if places[0] and places[1]:
            return places[0], places[1]
        for link in key.links:
            if link.can_match and set(link.rows).issuperset(sides[0] + sides[1]):
                return link.place, link.place
    return None


def _count(count: Count) -> Iterator[str]:
    total = count.total
    sentences = [f"{_share(count.support)} numbers of {count.message} were seen."] if count.sequence else []
    if total:
        sentences.append(f"The total of {count.message} was right in {_share(total.support)} episodes.")
    values = {
        "message": count.message,
        "sequence": count.sequence and count.sequence.place,
        "total": total and {"message": total.message, "field": total.column.place},
        "within": duration(count.within),
    }
    names = [count.message, *([total.message] if total else [])]
    return _entry(" ".join(sentences), count.support, ["[[count]]", *assignments(values)], names)


def _entry(text: str, support: Support, lines: list[str], names: Sequence[str]) -> Iterator[str]:
    if any(name == ANY or len(name) > _LONGEST_NAME for name in names):
        support = support.doubted(
            f'a profile cannot name "{ANY}", or anything longer than {_LONGEST_NAME} characters'
        )
    yield from comment(text + (f" Doubtful: {support.doubt}." if support.doubt else ""))
    yield from commented_out(lines) if support.doubt else lines


def _one_or_all(values: Sequence[object]) -> object:
    return values[0] if len(values) == 1 else list(values)


def _share(support: Support) -> str:
    return f"{support.held:,} of {support.cases:,}"


def _timing(waits: list[float]) -> str:
    return f", usually in {_seconds(median(waits))} and at most in {_seconds(max(waits))}." if waits else "."


def _seconds(seconds: float) -> str:
    return f"{max(seconds, 0):.2g} s" if seconds < 10 else f"{seconds:,.0f} s"


def _listed(items: Iterable[str]) -> str:
    found = list(items)
    more = f" and {len(found) - _MOST_LISTED} more" if len(found) > _MOST_LISTED else ""
    return ", ".join(found[:_MOST_LISTED]) + more
