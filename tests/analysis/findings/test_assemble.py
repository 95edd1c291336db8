import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from episoded.analysis.findings import CannotEvaluateError, Draft, RuleBook, analysis_json, kebab_case
from episoded.schemas.findings import Category, FixSize, Severity
from tests.support.findings import NOW, assert_valid, match, report_of


def by_title(report):
    return {finding.title: finding for finding in report.analysis.findings}


def test_the_worked_examples_score_13_8_and_5():
    report = report_of(
        match("c", "medium", caused_by=("a",)), match("b", "high", caused_by=("a",)), match("a", "critical")
    )
    assert [(f.title, f.priority_score) for f in report.analysis.findings] == [("a", 13), ("b", 8), ("c", 5)]
    assert report.analysis.cascade_graph == {"1": [2, 3], "2": [], "3": []}


def test_descendants_count_through_a_chain_and_break_a_tie():
    report = report_of(
        match("alone", "low", "small"),
        match("root", "low", "large"),
        match("middle", "low", "large", caused_by=("root",)),
        match("leaf", "low", "medium", caused_by=("middle",)),
    )
    scores = [(finding.title, finding.priority_score) for finding in report.analysis.findings]
    assert scores == [("root", 2), ("alone", 2), ("middle", 1), ("leaf", 1)]


@pytest.mark.parametrize("cause", [{"about": ("y",)}, {"at": NOW + timedelta(seconds=1)}])
def test_a_cause_shares_an_entity_and_comes_first(cause):
    report = report_of(match("cause", **cause), match("effect", caused_by=("cause",), at=NOW))
    assert by_title(report)["effect"].cascades_from is None


def test_a_second_cause_is_named_in_the_description():
    found = by_title(report_of(match("a"), match("b"), match("effect", caused_by=("b", "a"))))
    assert found["effect"].cascades_from == found["b"].id
    assert f"finding {found['a'].id} (a)" in found["effect"].description


def test_only_a_root_with_effects_takes_the_severity_of_a_root():
    cause = match("cause", "high", as_root=Severity.CRITICAL)
    assert by_title(report_of(cause))["cause"].severity == "high"
    assert by_title(report_of(cause, match("effect", caused_by=("cause",))))["cause"].severity == "critical"


names = st.sampled_from("abcd")
matches = st.lists(
    st.tuples(names, st.sampled_from(list(Severity)), st.sets(names), st.text(max_size=8)), max_size=10
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(matches)
def test_any_drafts_in_any_order_give_one_valid_analysis(rows):
    found = [
        match(rule, severity, caused_by=tuple("abcd"), about=about, title=f"{number}{title}")
        for number, (rule, severity, about, title) in enumerate(rows)
    ]
    text = analysis_json(report_of(*found))
    assert_valid(json.loads(text))
    assert text == analysis_json(report_of(*reversed(found)))


def test_a_rule_without_its_facts_is_listed_as_not_evaluated():
    book = RuleBook()
    kind = (Category.SILENT_FAILURE, Severity.LOW, FixSize.SMALL)

    @book.rule("needs-logs", *kind, impact="i", suggested_fix="f")
    def needs_logs(facts):
        yield Draft("half done", "d", ())
        raise CannotEvaluateError("there are no logs")

    @book.rule("echo", *kind, impact="i", suggested_fix="f")
    def echo(facts):
        yield Draft(facts, "d", ())

    evaluation = RuleBook(book).evaluate("hello")
    assert [found.draft.title for found in evaluation.matches] == ["hello"]
    assert [(e.rule, e.reason) for e in evaluation.not_evaluated] == [("needs-logs", "there are no logs")]
    with pytest.raises(ValueError, match="two rules"):
        RuleBook(book, book)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("data_taking", "data-taking"), ("../My Café", "my-cafe"), ("runAll", "run-all"), ("///", "workflow")],
)
def test_workflow_names_become_kebab_case(name, expected):
    assert kebab_case(name) == expected
