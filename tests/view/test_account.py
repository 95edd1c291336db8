"""An episode's page opens with its account, and never reassures without evidence."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.daemon import episoded
from tests.view.support import DOUBTFUL, HOLED, MIXED, WHOLE

NONE = "\N{EN DASH}"


def cells(screen, stage):
    return screen.page.locator(".account tbody tr").filter(has_text=stage).locator("td")


@pytest.mark.parametrize("exported", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_missing_messages_are_counted_and_named_above_the_lanes(screen, site, filled_url, tmp_path, exported):
    address = f"{site}/episodes/{HOLED}"
    if exported:
        episoded("export", HOLED, "--format", "html", "-o", tmp_path / "page.html", url=filled_url)
        address = (tmp_path / "page.html").as_uri()
    page = screen.open(address).page
    account = page.locator(".account")
    expect(page.locator(".title .badge")).to_have_text(["completed", "lossy", "▲ 1 alert"])
    expect(account.locator("summary")).to_have_text("Lost: 7 of 9 stf_gen messages.")
    expect(cells(screen, "stf_gen")).to_have_text(["9", "2", NONE, "7", "0"])
    expect(account.locator("li")).to_contain_text(
        ["numbers 2 to 6. Why: the numbering jumps", "numbers 8, 9."]
    )
    assert account.bounding_box()["y"] < page.locator(".plot").bounding_box()["y"]

    screen.button("1 open alert").click()
    screen.shows_card("Alert", "never seen on the bus", "numbers 2 to 6")


@pytest.mark.parametrize(
    ("episode", "integrity", "words"),
    [
        (WHOLE, "intact", "No faults"),
        (DOUBTFUL, "unverified", "Not verified"),
        pytest.param(HOLED, "lossy", "▲ 1 open alert", marks=pytest.mark.slow),
    ],
)
def test_only_an_intact_episode_has_no_faults(screen, site, episode, integrity, words):
    page = screen.open(f"{site}/episodes/{episode}").page
    expect(page.locator(".toolbar .fault")).to_have_text(words)
    page.goto(f"{site}/?namespace=counted&integrity={integrity}")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody td")).to_contain_text([episode, f"completed {integrity}"])


def test_unknown_verdicts_and_gaps_are_given_with_their_reasons(screen, site):
    notes = screen.open(f"{site}/episodes/{DOUBTFUL}").page.locator(".account li")
    expect(notes).to_contain_text(["Unknown: 1 order → cook. Why: the kafka source", "interrupted for 2 s"])
    notes.last.get_by_role("button").click()
    screen.shows_card("Capture gap", "away")


def test_the_account_fits_a_phone(screen, site):
    screen.page.set_viewport_size({"width": 390, "height": 844})
    screen.open(f"{site}/episodes/{MIXED}")
    expect(cells(screen, "order → cook")).to_have_text([NONE, "4", "2", "2", "0"])
    expect(cells(screen, "order → cook").last).to_be_in_viewport(ratio=1)


def test_the_api_lists_accounts_and_missing_messages(site):
    def rows(view):
        return httpx.get(f"{site}/api/{view}", params={"episode_id": HOLED}, timeout=60).json()

    assert [(row["announced"], row["seen"], row["lost"]) for row in rows("accounts")] == [(9, 2, 7)]
    assert [row["sequence"] for row in rows("missing_messages")] == [2, 3, 4, 5, 6, 8, 9]


def test_show_opens_with_the_account(filled_url):
    holed, doubtful = (episoded("show", name, url=filled_url).stdout for name in (HOLED, DOUBTFUL))
    opening = " ".join(holed.partition("Timeline")[0].split())
    assert "completed lossy" in opening
    assert "stf_gen 9 2 7 0 0 Missing: 5 stf_gen, numbers 2 to 6: the numbering jumps" in opening
    assert "Unknown: 1 order for cook: the kafka source was blind" in doubtful
    assert "Gap: capture from kafka was interrupted for 2.0 s" in doubtful


def test_a_check_lists_its_doubts_and_keeps_them_out_of_json(filled_url):
    def check(*options):
        return episoded("alerts", "--check", *options, url=filled_url, check=False)

    table, listed = check("--namespace", "counted"), check("--namespace", "counted", "--format", "json")
    doubts = listed.stderr.splitlines()
    assert [line.partition(":")[0] for line in doubts] == ["Unverified", "Unknown", "Gap"]
    assert table.stdout.splitlines()[-3:] == doubts
    assert (
        listed.stdout
        == episoded("alerts", "--namespace", "counted", "--format", "json", url=filled_url).stdout
    )
    assert (table.returncode, listed.returncode) == (1, 1)
