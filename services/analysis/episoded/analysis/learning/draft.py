"""The order of the steps, and what the traffic lacks for them."""

from collections.abc import Iterator
from dataclasses import dataclass

from episoded.analysis.learning.fields.episodes import choose
from episoded.analysis.learning.fields.keys import KeyFinder
from episoded.analysis.learning.fields.redelivery import Redelivery, find_redelivery
from episoded.analysis.learning.fields.senders import Senders, find_senders
from episoded.analysis.learning.fields.stamps import Stamp, find_message_id, find_stamps
from episoded.analysis.learning.fields.types import Typing, type_candidates
from episoded.analysis.learning.reading import MOST_MESSAGES
from episoded.analysis.learning.rules.consumers import Expectation, expectations, find_consumers
from episoded.analysis.learning.rules.counts import Count, find_counts
from episoded.analysis.learning.rules.flow import Flow
from episoded.analysis.learning.rules.follow_ups import find_follow_ups
from episoded.analysis.learning.rules.lifecycle import Lifecycle, find_lifecycle
from episoded.analysis.learning.rules.matching import Matcher
from episoded.analysis.learning.support import FEWEST_CASES
from episoded.analysis.learning.traffic import Column, Traffic
from episoded.schemas.errors import InputError


@dataclass
class Draft:
    flow: Flow
    typing: Typing
    senders: Senders
    message_id: Column | None
    stamps: list[Stamp]
    redelivery: Redelivery
    lifecycle: Lifecycle
    expectations: list[Expectation]
    counts: list[Count]

    @property
    def rules(self) -> int:
        return len(self.expectations) + len(self.counts)

    @property
    def sure_rules(self) -> int:
        supports = [*(each.support for each in self.expectations), *(each.support for each in self.counts)]
        return sum(not each.doubt for each in supports)

    def lacks(self) -> Iterator[str]:
        """Sentences on what more traffic, or other traffic, would add."""
        flow, traffic = self.flow, self.flow.traffic
        if traffic.is_cut_short:
            yield f"Only {MOST_MESSAGES:,} messages were read; that is the limit."
        if traffic.unreadable:
            yield f"{traffic.unreadable:,} could not be read; for the first, {traffic.first_unreadable}."
        if len(set(flow.types) - {""}) < 2:
            yield "All messages are of one type, so none answers another. Record the topics of the answers too."
        elif not flow.keys:
            yield "No episodes were found: no field, key or header has one value in messages of different types."
        elif len(flow.episodes) < FEWEST_CASES:
            yield (
                f"There are too few episodes: {len(flow.episodes)}. A rule takes {FEWEST_CASES} cases, "
                "and a rare answer is known only once it has been seen. Record more traffic."
            )
        if flow.keys and (loose := sorted(set(flow.types) - flow.rows_of.keys() - {""})):
            yield f"These types share no value with any episode: {', '.join(loose[:10])}."
        if not self.sure_rules:
            yield "No rule has enough support, so this profile checks nothing yet."


def draft_profile(traffic: Traffic) -> Draft:
    """Raises InputError where not even the type can be told."""
    if not traffic:
        why = f" ({traffic.unreadable:,} could not be read: {traffic.first_unreadable})" * bool(
            traffic.unreadable
        )
        raise InputError(
            f"there are no messages to learn from{why}; name a recording, or run `episoded serve` first"
        )
    redelivery = find_redelivery(traffic)
    typings = type_candidates(traffic, redelivery.rows)
    if not typings:
        raise InputError(
            f"too little to learn from: in {len(traffic):,} messages, no topic, header or field has a few values "
            "that recur, as a type does; record more traffic, with its topics and headers"
        )
    finder = KeyFinder(traffic)
    typing, keys = choose(traffic, typings, finder, redelivery.rows)
    key_columns = [column for key in keys for column in (*key.columns, *key.links)]
    senders = find_senders(traffic, typing, (column.place for column in key_columns))
    flow = Flow(traffic, typing.types, keys, senders.of_row, redelivery.dead)
    follow_ups = find_follow_ups(flow, Matcher(flow, finder))
    message_id = find_message_id(traffic, len(traffic) - len(redelivery.rows))
    return Draft(
        flow,
        typing,
        senders,
        None if message_id in key_columns else message_id,
        find_stamps(traffic),
        redelivery,
        find_lifecycle(flow, follow_ups),
        expectations(flow, follow_ups, find_consumers(flow, senders.kinds)),
        list(find_counts(flow, follow_ups)),
    )
