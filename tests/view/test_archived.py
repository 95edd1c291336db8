"""An archived episode says where its messages are, and shows no empty picture."""

import pytest
from playwright.sync_api import expect

from tests.support.daemon import episoded
from tests.support.recordings import recording


@pytest.mark.slow
def test_the_page_and_the_commands_say_how_to_bring_it_back(screen, database_url, serve, tmp_path):
    episoded("import", recording("d"), url=database_url)
    episoded("archive", "--before", "2100-01-01", "-o", tmp_path / "old <b>", url=database_url)
    (file,) = (tmp_path / "old <b>").iterdir()
    command = f"episoded import '{file}'"
    assert command in episoded("show", "100018", url=database_url).stdout
    assert "archived episodes are left out" in episoded("files", "--stuck", url=database_url).stderr
    for arguments in (
        ["export", "100018", "--format", "parquet", "-o", tmp_path / "parquet"],
        ["analyze", "100018"],
        ["export", "100018", "--format", "recording"],
        ["files", "--episode", "100018"],
    ):
        refused = episoded(*arguments, url=database_url, check=False)
        assert (refused.returncode, command in refused.stderr) == (2, True), refused.stderr

    page, site = screen.page, serve(database_url).address
    page.goto(f"{site}/episodes/100018")
    expect(page.locator(".title .badge")).to_have_text(["completed", "lossy", "archived", "▲ 2 alerts"])
    expect(page.locator(".notice code")).to_have_text(command)
    expect(page.locator(".account summary")).to_contain_text("Lost: 4 of")
    expect(page.get_by_role("button", name="Acknowledge")).to_have_count(2)
    episoded("import", file, url=database_url)
    expect(page.locator(".plot")).to_be_visible()
