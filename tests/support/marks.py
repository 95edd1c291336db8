"""Keeps the default run short. `make chaos` runs the rest."""

import pytest


def first(count, values):
    """For `parametrize`: all the values but the first few are marked slow."""
    return [
        pytest.param(value, marks=() if number < count else pytest.mark.slow)
        for number, value in enumerate(values)
    ]
