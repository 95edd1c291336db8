"""Which episode an execution id, a run or a task means."""

import itertools

from episoded.episodes.decoding.panda_rows import LinkMethod, TaskLink
from episoded.episodes.external.linking import episode_of_task
from episoded.episodes.lifecycle.ranges import (
    EpisodeRanges,
    Mention,
    MentionKind,
    execution_ranges,
    run_ranges,
)
from tests.support.story import at

DAY = 86400


def mention(seconds, execution, kind=MentionKind.START, run="7", namespace="alpha"):
    return Mention(execution, namespace, run, kind, int(seconds), at(seconds))


def ranges_of(*mentions):
    executions = execution_ranges(mentions)
    runs = run_ranges(mentions, {each.run_id for each in mentions}, EpisodeRanges(executions))
    return EpisodeRanges([*executions, *runs])


def test_an_execution_that_starts_again_is_a_new_episode_from_then_on():
    ranges = ranges_of(mention(0, "a"), mention(900, "a"))
    assert [ranges.episode_of("a", None, None, at(t)) for t in (-5, 899, 900)] == ["a", "a", "a~2"]


def test_traffic_long_before_the_first_known_start_is_an_earlier_use_of_the_id():
    assert (
        ranges_of(mention(0, "a", MentionKind.FIRST), mention(600, "a")).episode_of("a", "", "", at(600))
        == "a"
    )
    assert (
        ranges_of(mention(0, "a", MentionKind.FIRST), mention(601, "a")).episode_of("a", "", "", at(601))
        == "a~2"
    )


def test_the_monitors_row_and_the_start_message_after_it_are_one_start():
    assert (
        ranges_of(mention(0, "a", MentionKind.MONITOR), mention(3, "a")).episode_of("a", "", "", at(9)) == "a"
    )


def test_a_run_belongs_to_the_episode_that_named_it_last():
    ranges = ranges_of(mention(0, "a"), mention(900, "b"))
    assert [ranges.episode_of(None, "alpha", "7", at(t)) for t in (-3601, -3600, 899, 900)] == [
        None,
        "a",
        "a",
        "b",
    ]


def test_a_run_that_two_namespaces_use_at_once_needs_its_namespace():
    ranges = ranges_of(mention(0, "a"), mention(5, "b", namespace="beta"))
    assert [ranges.episode_of(None, space, "7", at(9)) for space in ("alpha", "beta", None)] == [
        "a",
        "b",
        None,
    ]
    days_apart = ranges_of(mention(0, "a"), mention(2 * DAY, "b", namespace="beta"))
    assert days_apart.episode_of(None, None, "7", at(2 * DAY)) == "b"


def test_one_executions_id_with_anothers_run_takes_no_run_away():
    ranges = ranges_of(mention(0, "a"), mention(1, "b", run="8"), mention(5, "b", MentionKind.FIRST))
    assert ranges.episode_of(None, "alpha", "7", at(9)) == "a"


def test_the_order_of_mentions_does_not_matter():
    mentions = [mention(0, "a"), mention(5, "b", namespace="beta"), mention(900, "a"), mention(950, "c")]
    results = {
        tuple(ranges_of(*order).episode_of(None, "alpha", "7", at(t)) for t in (1, 901, 951))
        for order in itertools.permutations(mentions)
    }
    assert results == {("a", "a~2", "c")}


def test_a_task_follows_its_most_reliable_link_that_leads_to_an_episode():
    ranges = ranges_of(mention(0, "a"), mention(5, "b", namespace="beta"))
    by_name = TaskLink("1", LinkMethod.RUN_IN_NAME, "", "", "7", at(9), 0)
    submitted = TaskLink("1", LinkMethod.SUBMITTED, "", "alpha", "7", at(20), 0)
    assert episode_of_task("1", [by_name], ranges).episode_id == "b"
    assert episode_of_task("1", [by_name, submitted], ranges).episode_id == "a"
    assert episode_of_task("1", [by_name, submitted._replace(run_id="9")], ranges).episode_id == "b"
    assert episode_of_task("1", [by_name._replace(run_id="9")], ranges).episode_id is None
