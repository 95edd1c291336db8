"""How a page of the log is cut into batches."""

from episoded.store.events import Event, Kind
from episoded.store.projector.batches import Batch, cut_into_batches

KINDS = {
    "m": Kind.MESSAGE,
    "W": Kind.WATERMARK,
    "a": Kind.ACK,
    "g": Kind.GAP,
    "P": Kind.PROFILE,
    "i": Kind.MESSAGE,
}


def page(letters):
    """Positions count from 1. `i` is an imported message."""
    return [
        Event(
            "import" if letter == "i" else "kafka",
            KINDS[letter],
            letter.encode(),
            None,
            None,
            position=position,
        )
        for position, letter in enumerate(letters, start=1)
    ]


def spelt(batches):
    return " ".join("".join(event.key.decode() for event in batch) for batch in batches)


def test_segments_of_ordinary_live_traffic_are_merged_up_to_the_last_watermark():
    assert spelt(cut_into_batches(page("mWmWWmWmm"))) == "mWmWWmW mm"


def test_a_segment_with_any_other_event_is_a_batch_of_its_own():
    assert spelt(cut_into_batches(page("mWmWmaWmWmWgWiWmPmW"))) == "mWmW maW mWmW gW iW mP mW"


def test_a_batch_is_merged_only_if_it_passes_over_a_watermark():
    assert [Batch(page(letters)).is_merged for letters in ("mm", "mW", "WW", "mWmW")] == [
        False,
        False,
        True,
        True,
    ]


def test_a_split_leaves_the_revising_segment_by_itself():
    assert spelt(Batch(page("mWmWmmmWmWmWmWmWmW"), revisions={6}).split()) == "mWmW mmmW mW mWmWmWmW"


def test_a_revision_that_was_not_located_halves_the_batch():
    assert spelt(Batch(page("mWmWmWmW"), revisions={None}).split()) == "mWmW mWmW"
