from episoded.store.projector.pace import FROZEN_SECONDS, Pace


def test_the_size_falls_after_a_slow_batch_and_returns_after_quick_ones():
    pace = Pace(5000)
    pace.succeeded(5000, 15)
    assert pace.size == 500
    for _ in range(4):
        pace.succeeded(pace.size, 0.1)
    assert pace.size == 5000


def test_a_process_that_was_taken_for_frozen_gives_the_other_more_time_than_it_had():
    pace = Pace(5000)
    pace.lost_session(1, 0.1)
    assert (pace.size, pace.patience_seconds) == (5000, FROZEN_SECONDS)
    pace.lost_session(1, 12)
    assert (pace.size, pace.patience_seconds) == (1, 24)
