"""Text comes back as it was written, in each encoding that users save it in."""

import random

import pytest

from episoded.schemas.errors import InputError
from episoded.schemas.text import decode_text, read_toml

WINDOWS_1252 = bytes(range(128, 256)).decode("cp1252", errors="ignore")
ANY_SCRIPT = "é€日本Ж럭😀\u200b\ufffd\x1b+~"


def texts(characters):
    """Seeded texts, short and long, with one or many of these characters."""
    choose = random.Random(1)
    for _ in range(200):
        words = choose.choices(["run", "=", "{", "file"], k=choose.choice([0, 1, 5, 60]))
        words += choose.choices(characters, k=choose.choice([1, 2, 12]))
        choose.shuffle(words)
        yield " ".join(words)


def test_utf8_is_read_as_utf8_however_short_or_odd():
    for text in [*texts(ANY_SCRIPT), "", "\0", "a\0", "\0\0\0a", "a\0\0\0", "\0\0\0\0", "+AGE-", "Ã©"]:
        assert decode_text(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_names_the_encoding_and_is_dropped(encoding):
    for text in ["", *texts(ANY_SCRIPT)]:
        assert decode_text(f"\ufeff{text}".encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_mark_if_it_begins_with_ascii(encoding):
    for text in texts(ANY_SCRIPT):
        assert decode_text(f"# {text}".encode(encoding)) == f"# {text}"


def test_windows_1252_is_read_with_one_accent_or_many():
    for text in texts(WINDOWS_1252):
        assert decode_text(text.encode("cp1252")) == text


def test_a_byte_that_windows_1252_lacks_spoils_only_itself():
    assert decode_text(b"\x80 \x81 caf\xe9") == "€ \ufffd café"


def test_encoded_surrogates_are_utf8_only_on_request():
    assert decode_text(b"\xed\xa0\xbb") == "í\xa0»"
    assert decode_text(b"\xed\xa0\xbb", surrogates=True) == "\ud83b"


def test_an_empty_file_logs_no_warning(caplog):
    assert decode_text(b"") == ""
    assert caplog.records == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_toml_is_read_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes('site = "Genève"\r\nport = 1\r\x1a'.encode(encoding))
    assert read_toml(tmp_path / "a.toml") == {"site": "Genève", "port": 1}


def test_a_binary_file_is_refused_as_toml(tmp_path):
    (tmp_path / "a.toml").write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match="not valid TOML"):
        read_toml(tmp_path / "a.toml")
