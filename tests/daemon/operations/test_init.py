from episoded.daemon.commands import init


def test_a_replaced_settings_file_becomes_private_and_is_where_loading_looks(tmp_path, monkeypatch):
    file = tmp_path / "old.toml"
    file.touch()
    file.chmod(0o644)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("EPISODED_CONFIG", "~/old.toml")
    init.command(force=True)
    assert "database_url" in file.read_text()
    assert file.stat().st_mode & 0o777 == 0o600
