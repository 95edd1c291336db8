import pytest

from episoded.store.events import decode_value, encode_value


@pytest.mark.parametrize("raw", [None, b"", "é".encode(), b"a\0b", b"\xff"])
def test_a_header_value_comes_back_from_the_log_as_it_was(raw):
    assert decode_value(encode_value(raw)) == raw


@pytest.mark.parametrize("value", [7, {"base64": 7}, {"base64": "not base64"}, {"base64": "AA==", "more": 1}])
def test_another_value_from_a_recording_is_not_taken_for_bytes(value):
    assert decode_value(value) is None
