import pytest

from episoded.capture.live.steady_clock import SteadyClock, is_a_correction

DAY = 86400


@pytest.mark.parametrize("step", [DAY, -DAY, 3])
def test_the_clock_keeps_its_own_time_through_a_step_until_told_to_follow(step):
    system, elapsed = [1e9], [5.0]
    clock = SteadyClock(lambda: system[0], lambda: elapsed[0])
    system[0], elapsed[0] = 1e9 + 11, 15
    assert (clock.now().timestamp(), clock.step()) == (1e9 + 11, 0)
    system[0] += step
    assert (clock.now().timestamp(), clock.step()) == (1e9 + 11, step)
    clock.follow_system()
    assert (clock.now().timestamp(), clock.step()) == (system[0], 0)


@pytest.mark.parametrize(
    ("lasted", "database_ahead", "was_ahead", "follows"),
    [
        pytest.param(DAY, 0, 0, False, id="the database says that we are right"),
        pytest.param(1, DAY, DAY, True, id="the database says that we were wrong"),
        pytest.param(60, DAY, 0, False, id="the database stepped too"),
        pytest.param(600, DAY, 0, True, id="and it lasts"),
        pytest.param(60, 500, 500, False, id="the database agrees with neither"),
    ],
)
def test_a_step_is_followed_if_the_database_confirms_it_or_it_lasts(
    lasted, database_ahead, was_ahead, follows
):
    assert is_a_correction(DAY, lasted, database_ahead, was_ahead) == follows
