import json
from contextlib import closing
from pathlib import Path

import pytest

from episoded.analysis.github.issue_map import only_run
from tests.analysis.github.stand_in import TOKEN, StandIn, invalid, secondary_limit

IN_ORDER = ["The worker dies", "Files are lost", "The log misleads"]
MAP = Path("a.issues.json")
OUTAGE = (502, {}, "Bad Gateway")


def titles(github):
    return [issue["title"] for issue in github.issues if "title" in issue]


def test_issues_are_created_in_priority_order_and_then_linked_by_number(run, github):
    for _ in range(10):
        github.add()
    code, out, _ = run("--format", "json")
    assert (code, titles(github)) == (0, IN_ORDER)
    assert [(row["finding"], row["issue"]) for row in json.loads(out)] == [(3, 11), (2, 12), (1, 13)]
    assert github.writes() == ["POST"] * 3 + ["PATCH"] * 2
    cause, effect, _ = github.issues[10:]
    assert "Cascades to #12 " in cause["body"]
    assert "Caused by #11 " in effect["body"]
    assert cause["labels"] == ["silent-failure", "severity:critical"]


def test_a_severity_floor_leaves_findings_for_a_later_run(run, github):
    assert "1 issue." in run("--min-severity", "critical", "--dry-run")[1]
    run("--min-severity", "high")
    assert titles(github) == IN_ORDER[:2]
    run()
    assert titles(github) == IN_ORDER


def test_a_floor_above_every_finding_sends_nothing(run, github, document):
    document |= {"findings": document["findings"][:1], "priority_order": [1], "cascade_graph": {"1": []}}
    code, _, err = run("--min-severity", "high")
    assert (code, github.requests, "no findings of high or above" in err) == (0, [], True)


def test_a_rerun_sends_nothing(run, github):
    run()
    github.requests.clear()
    code, out, _ = run()
    assert (code, out.count("exists"), github.requests) == (0, 3, [])


def test_without_the_map_old_and_closed_issues_are_still_found(run, github):
    run()
    MAP.unlink()
    github.issues[0]["state"] = "closed"
    for _ in range(250):
        github.add()
    github.add(body=github.issues[1]["body"], pull_request={"url": "x"})
    github.requests.clear()
    code, out, _ = run("--format", "json")
    assert (code, github.writes()) == (0, [])
    assert [row["issue"] for row in json.loads(out)] == [1, 2, 3]


def test_a_later_analysis_adds_only_its_new_findings_whatever_their_ids(run, github, document):
    run()
    first = document["findings"][0]
    document["findings"].append(first | {"id": 4})
    first["title"] = "A new fault"
    document["priority_order"].append(4)
    assert run()[0] == 0
    assert titles(github) == [*IN_ORDER, "A new fault"]


def test_two_findings_that_read_alike_get_an_issue_each(run, github, document):
    document["findings"][0]["title"] = "Files are lost"
    run()
    assert titles(github).count("Files are lost") == 2


@pytest.mark.parametrize("failure", ["drop", OUTAGE])
def test_a_request_with_no_answer_creates_its_issue_exactly_once(run, github, failure):
    github.scripted = {"POST": [None, failure], "PATCH": [failure], "GET": [failure]}
    assert (run()[0], titles(github)) == (0, IN_ORDER)
    assert "#2" in github.issues[0]["body"]


def test_a_run_that_an_outage_ends_is_finished_by_the_next_and_keeps_edits(run, github):
    github.scripted = {"POST": [None] + [OUTAGE] * 5}
    code, _, err = run()
    assert (code, titles(github)) == (1, IN_ORDER[:1])
    assert "Run the same command again" in err
    github.issues[0]["body"] = f"Mine.\n{github.issues[0]['body']}Also mine.".replace("\n", "\r\n")
    assert (run()[0], titles(github)) == (0, IN_ORDER)
    body = github.issues[0]["body"]
    assert (body[:5], body[-10:], body.count("Cascades to"), "#2" in body) == ("Mine.", "Also mine.", 1, True)


@pytest.mark.parametrize(
    "limit", [secondary_limit(403, retry_after=90), secondary_limit(429, retry_after=7), secondary_limit(403)]
)
def test_a_secondary_rate_limit_is_waited_out(run, github, limit):
    github.scripted = {"POST": [None, limit, limit]}
    code, _, err = run()
    assert (code, titles(github), err.count("rate limit")) == (0, IN_ORDER, 2)


@pytest.mark.parametrize("remaining", [0, 2])
def test_a_spent_primary_limit_is_waited_out(run, github, remaining):
    github.limit, github.remaining = 3, remaining
    assert (run()[0], titles(github)) == (0, IN_ORDER)


def test_a_wait_past_the_maximum_ends_the_run_at_once(run, github):
    github.remaining, start = 2, github.clock.now()
    code, _, err = run("--max-wait", "60")
    assert (code, titles(github), github.clock.now()) == (1, IN_ORDER[:1], start + 1)
    assert "rate limit lifts in 601 s" in err


def test_a_limit_that_never_lifts_is_given_up_on(run, github):
    github.scripted = {"GET": [secondary_limit(429, retry_after=1)] * 50}
    assert (run()[0], len(github.requests)) == (1, 9)


def test_one_refused_issue_does_not_hold_up_the_rest(run, github):
    github.scripted = {"POST": [invalid("title is spam")]}
    code, _, err = run()
    assert (code, titles(github)) == (1, IN_ORDER[1:])
    assert "Finding 3 has no issue. GitHub answered 422: Validation Failed; title is spam" in err


def test_a_token_that_may_not_label_still_files(run, github):
    github.may_label = False
    assert (run()[0], titles(github)) == (0, IN_ORDER)


def test_labels_that_github_drops_in_silence_are_reported_once(run, github):
    github.drops_labels = True
    code, _, err = run()
    assert (code, titles(github), err.count("GitHub dropped the labels")) == (0, IN_ORDER, 1)


def test_a_deleted_issue_is_not_filed_again(run, github):
    github.deleted = {1}
    assert "#1 was deleted" in run()[2]
    assert (run()[0], titles(github)) == (0, IN_ORDER)


def test_a_renamed_repository_is_followed(run, github):
    assert (run("--repo", "acme/old-name")[0], titles(github)) == (0, IN_ORDER)


def test_the_token_does_not_follow_a_redirect_to_another_server(run, github):
    with closing(StandIn(github.clock)) as other:
        github.scripted = {"GET": [(301, {"location": other.url}, {})]}
        assert (run()[0], other.requests) == (2, [])


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        ((401, {}, {"message": f"Bad credentials {TOKEN}"}), "a valid token"),
        ((403, {}, {"message": "Resource not accessible by personal access token"}), "may write the issues"),
        ((404, {}, {"message": "Not Found"}), "that acme/shop exists"),
        ((410, {}, {"message": "Issues are disabled for this repo"}), "Turn on issues"),
        ((200, {}, "<html>Sign in</html>"), "Check GITHUB_API_URL"),
    ],
)
def test_a_refusal_is_told_in_one_line_and_not_retried(run, github, answer, remedy):
    github.scripted = {"POST": [answer]}
    code, _, err = run()
    assert (code, err.count("\n"), github.writes()) == (2, 1, ["POST"])
    assert remedy in err
    assert TOKEN not in err


def test_an_invalid_analysis_has_every_fault_listed_and_sends_nothing(run, github, document):
    document["findings"][0]["severity"] = "dire"
    document["findings"][1]["cascades_to"] = [9]
    document["priority_order"] = [3, 2]
    code, _, err = run()
    assert (code, github.requests, MAP.exists()) == (2, [], False)
    for fault in ("findings[0].severity", "cascades_to names 9", "leaves out finding 1"):
        assert fault in err


def test_a_dry_run_needs_no_token_and_leaves_no_trace(run, github, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    code, out, _ = run("--dry-run")
    assert (code, sorted(IN_ORDER, key=lambda title: out.index(f": {title}\n"))) == (0, IN_ORDER)
    assert [row["title"] for row in json.loads(run("--dry-run", "--format", "json")[1])] == IN_ORDER
    assert "No GitHub token" in run()[2]
    assert (github.requests, MAP.exists()) == ([], False)


def test_a_damaged_map_stops_the_run_and_is_kept(run, github):
    MAP.write_text("<<<<<<< HEAD")
    code, _, err = run()
    assert (code, github.requests, MAP.read_text()) == (2, [], "<<<<<<< HEAD")
    assert "Delete it" in err


def test_a_second_run_at_the_same_time_is_refused(run, github):
    run("--dry-run")
    with only_run(Path("a.json")):
        assert "Another run" in run()[2]
    assert github.requests == []


@pytest.mark.parametrize("filler", ["x", "`", "@a "])
def test_any_size_of_finding_fits_githubs_limits(run, github, document, filler):
    long = dict.fromkeys(
        ("title", "description", "evidence", "suggested_fix"), filler * (70_000 // len(filler))
    )
    document["findings"][0] |= long | {"affected_files": [f"file{n}.py" for n in range(1500)]}
    assert (run()[0], len(github.issues)) == (0, 3)
    assert "more characters are in the analysis file" in github.issues[2]["body"]


def test_no_secret_reaches_github_the_terminal_or_the_map(run, github, document, monkeypatch):
    monkeypatch.setenv("BROKER_PASSWORD", "synthetic-broker-value")
    leak = f"{TOKEN} synthetic-broker-value password=synthetic"
    document["entry_point"] = leak
    document["findings"][2] |= dict.fromkeys(("title", "description", "evidence", "suggested_fix"), leak)
    document["findings"][2]["affected_files"] = [leak]
    seen = [run("--dry-run"), run(), github.issues, MAP.read_text()]
    assert len(github.issues) == 3
    assert "synthetic" not in str(seen)
