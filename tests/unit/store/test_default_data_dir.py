from pathlib import Path

from episoded.store.embedded.launcher import default_data_dir


def test_the_default_folder_follows_the_xdg_convention(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", "/elsewhere")
    assert default_data_dir() == Path("/elsewhere/episoded")
    monkeypatch.setenv("XDG_DATA_HOME", "relative")
    assert default_data_dir().is_relative_to(tmp_path)
