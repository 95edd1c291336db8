import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_every_test_that_the_guarantees_name_exists():
    named = re.findall(r"`(\S+\.py)::(\w+)`", (TESTS.parent / "docs/guarantees.md").read_text())
    assert named
    assert [name for file, name in named if f"def {name}(" not in (TESTS / file).read_text()] == []
