"""Which values a mask covers, and what stands in for them."""

import json
import re

import pytest

from episoded.episodes.masking.masker import Masker
from episoded.schemas.errors import InputError
from episoded.schemas.masks import Mask
from episoded.schemas.profile import load_profile


def masked(value, fields=(), patterns=()):
    """With # for each token."""
    masker, found = Masker(Mask(fields=fields, patterns=patterns), b"key"), {}
    masker.find(value, "", found)
    shown = masker.value(value, "", found)
    assert masker.value(shown, "", {}) == shown
    return json.loads(re.sub("masked_[a-p]{16}", "#", json.dumps(shown)))


@pytest.mark.parametrize(
    ("field", "value", "shown"),
    [
        ("card", {"card": 1, "cards": 2, "a": {"Card": True}}, {"card": "#", "cards": 2, "a": {"Card": "#"}}),
        ("items.card", {"items": [{"card": "x"}], "card": "y"}, {"items": [{"card": "#"}], "card": "y"}),
        ("a.b", {"a.b": 1, "b": 2}, {"a.b": "#", "b": 2}),
        ("*_token", {"api_token": "x", "token": "y"}, {"api_token": "#", "token": "y"}),
        ("$body.$id", {"$id": "x"}, {"$id": "#"}),
        ("who", {"who": {"name": ["x"], "a@b.c": 1, "age": None}}, {"who": {"name": ["#"], "#": "#", "age": None}}),
        ("card", {"inner": '{"card": 7, "n": 1}'}, {"inner": '{"card":"#","n":1}'}),
        ("name", {"name": "Zoë Ann de Vries", "note": "to Zoë Ann de Vries!"}, {"name": "#", "note": "to #!"}),
        ("card", {"card": "41111111", "copy": 41111111}, {"card": "#", "copy": "#"}),
        ("pin", {"pin": 2026, "at": "2026-03-02"}, {"pin": "#", "at": "2026-03-02"}),
        ("pin", ["/a?pin=12&n=1", "got {'pin': 'a b'}"], ["/a?pin=#&n=1", "got {'pin': '#'}"]),
    ],
)  # fmt: skip
def test_a_field_is_masked_wherever_it_is(field, value, shown):
    assert masked(value, [field]) == shown


def test_a_pattern_masks_text_and_numbers():
    value = {"note": "card 4111111111111111 refused", "n": 4111111111111111, "order": 7}
    assert masked(value, patterns=[r"\d{16}"]) == {"note": "card # refused", "n": "#", "order": 7}


def test_text_on_which_a_pattern_is_too_slow_is_masked_whole():
    assert masked({"note": "a" * 100 + "!"}, patterns=["(a|aa)+$"]) == {"note": "#"}


def test_equal_values_have_equal_tokens_within_one_store():
    one, other = (Masker(Mask(), key) for key in (b"one", b"other"))
    assert one.token(7) == one.token("7") != one.token(8)
    assert one.token(7) != other.token(7)


@pytest.mark.parametrize(
    ("written", "error"),
    [
        ("mask.fields = ['a', '$headers.x']", 'mask.fields[1]: "$headers.x" is no selector'),
        ("mask.fields = ['$destination']", "mask.fields[0]: a destination cannot be masked"),
        ("mask.fields = ['items[0].card']", "mask.fields[0]: write keys joined by dots"),
        ("mask.patterns = ['(']", "mask.patterns[0]: not a regular expression"),
        ("mask.fields = 'sender'", '"sender" cannot be masked while `fields.sender` reads it'),
    ],
)
def test_a_wrong_mask_names_its_key(tmp_path, written, error):
    (tmp_path / "p.toml").write_text(written)
    with pytest.raises(InputError) as raised:
        load_profile(str(tmp_path / "p.toml"))
    assert error in str(raised.value)
