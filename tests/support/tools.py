import os

import pytest


def missing(reason):
    """Skips for want of an outside program. CI must have them all."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)
