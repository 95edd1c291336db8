from datetime import timedelta

from episoded.view.mcp.answers import MAX_BYTES, MAX_ROWS, MAX_TEXT, bounded, size_of


def test_a_small_answer_is_whole():
    assert bounded({"rows": [{"wait": timedelta(seconds=2)}]}) == {"rows": [{"wait": 2.0}], "truncated": []}


def test_the_longest_lists_are_cut_and_named():
    answer = bounded({"few": [1, 2], "many": list(range(1000)), "heavy": [{"text": "é" * 9999}] * 100})
    assert (answer["few"], len(answer["many"]), answer["truncated"]) == ([1, 2], MAX_ROWS, ["heavy", "many"])
    assert answer["heavy"][0]["text"] == "é" * MAX_TEXT + "…"
    assert MAX_BYTES / 2 < size_of(answer) < MAX_BYTES + 100
