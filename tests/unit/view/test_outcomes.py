import pytest

from episoded.view.find.outcomes import Found, Mention, Verdict, file_outcome

FILE = Found("file", "a", "e", "", "", None)
OWN = Mention("a", "made", 0, None, None, None, None, 1, None)
CHILD = Mention("a.1", "cut", 2, "a", "sampled", 1, None, 2, None)


def verdict(position, name):
    return Verdict(position, "note", "*", name, "why", "alert" if name in ("failed", "unconsumed") else None)


@pytest.mark.parametrize(
    ("own", "of_child", "state", "position"),
    [
        ("consumed", "consumed", "consumed", 1),
        ("late", "consumed", "late", 1),
        ("consumed", "pending", "pending", 2),
        ("pending", "unknown", "unknown", 2),
        ("unknown", "unconsumed", "lost", 2),
        ("failed", "consumed", "lost", 1),
    ],
)
def test_a_file_is_in_the_worst_state_of_its_own_messages_and_its_children(own, of_child, state, position):
    found = file_outcome(FILE, [OWN, CHILD], [verdict(1, own), verdict(2, of_child)])
    assert (found.state, found.position, bool(found.alert_id)) == (state, position, state == "lost")
    assert found.outcome.startswith("reached the stage sampled; note ")


def test_a_file_of_which_nothing_was_checked_is_only_seen():
    assert file_outcome(FILE, [OWN], [])[3:5] == ("seen", "reached the stage made")


def test_a_file_whose_processing_failed_is_not_called_consumed():
    failed = OWN._replace(stage="failed", stage_rank=5)
    assert file_outcome(FILE, [OWN, failed], [verdict(1, "consumed")]).state == "failed"
