import pytest

from episoded.view.compare.differences import Key, Unit, compare_figures, parameter_figures

COUNT, WAIT = Key("stages", "a", "lost", Unit.COUNT), Key("waits", "a", "median", Unit.SECONDS)


@pytest.mark.parametrize(
    ("key", "own", "others", "differs", "usual"),
    [
        (COUNT, 5, [4, 6, 9], False, 6),
        (COUNT, 3, [4, 6], True, 5),
        (COUNT, 1, [None], True, 0),
        (COUNT, None, [1, 2], True, 1.5),
        (COUNT, 1, [], False, None),
        (WAIT, 2.9, [1.0, 2.0], False, 1.5),
        (WAIT, 3.1, [1.0, 2.0], True, 1.5),
        (WAIT, 0.6, [1.0, None], True, 1.0),
        (WAIT, 0.05, [0.001], False, 0.001),
        (WAIT, None, [1.0], False, 1.0),
    ],
)
def test_a_count_differs_outside_the_range_and_a_time_only_well_outside(key, own, others, differs, usual):
    own, *others = [{} if value is None else {key: value} for value in (own, *others)]
    [row] = compare_figures(own, others)
    assert (row.differs, row.other) == (differs, usual)


def differing(own, *others):
    rows = compare_figures(parameter_figures(own), [parameter_figures(each) for each in others])
    return {row.item: (row.value, row.other) for row in rows if row.differs}


def test_parameters_are_compared_by_path():
    own = {"a": {"rate": 2.0, "on": True, "new": [1]}, "b": "x"}
    other = {"a": {"rate": 2, "on": False}, "b": "x", "gone": None}
    assert differing(own, other) == {
        "a.on": ("true", "false"),
        "a.new": ("[1]", None),
        "gone": (None, "null"),
    }
    assert differing(own, other, other, own) == {}


def test_parameters_that_were_never_read_are_no_difference():
    assert differing({"a": 1}, None) == differing(None, {"a": 1}) == {}
    assert differing({"a": 1}, None, None, {"a": 2}) == {"a": ("1", "2")}
