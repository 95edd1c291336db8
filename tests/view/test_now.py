"""The Now page, the banner, and acting in the browser."""

import re
from datetime import UTC, datetime

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.daemon import Daemon
from tests.support.database import create_database, drop_database, run
from tests.support.outage import PROFILE as BILLING_ONLY
from tests.support.waiting import until
from tests.view.support import MARKUP, D

WRITE_TOKEN = "may write"
# Packing never runs out of time, so that there is a backlog.
PROFILE = f"""{BILLING_ONLY}
[[expect]]
message = "placed"
consumer = "packing"
within = "1h"
required = true
"""


@pytest.fixture(scope="module")
def shop(server_url, template, tmp_path_factory):
    """A daemon at which two of three orders were not billed."""
    url, profile = create_database(server_url, template), tmp_path_factory.mktemp("shop") / "shop.toml"
    profile.write_text(PROFILE.replace('"3s"', '"1s"'))
    daemon = Daemon(url, env={"EPISODED_PROFILE": str(profile), "EPISODED_WRITE_TOKEN": WRITE_TOKEN})
    try:
        now = datetime.now(UTC).isoformat()
        daemon.start().post(
            [
                {"msg_type": "agent_started", "sender": "packing-agent-1", "timestamp": now},
                *({"type": "placed", "order": order, "sender": "shop"} for order in ("o1", "o2", MARKUP)),
                {"type": "billed", "order": "o1", "sender": "billing"},
            ]
        ).raise_for_status()
        run(until(lambda: len(httpx.get(f"{daemon.address}/api/alerts", timeout=30).json()) == 2))
        yield daemon.address
    finally:
        daemon.stop()
        drop_database(server_url, url)


def test_the_front_page_shows_health_incidents_accounts_backlogs_and_the_day(screen, shop):
    page = screen.page
    page.goto(shop)

    def part(name):
        return page.get_by_role("region", name=name)

    expect(page.get_by_label("Capture")).to_contain_text("Capture is healthy")
    expect(page.locator("#health")).to_be_hidden()
    expect(part("Open incidents").locator("tbody tr")).to_contain_text(["2 placed unconsumed by billing"])
    expect(page).to_have_title("▲ 1 · Now · episoded")
    account = part("Running episodes").locator("article").filter(has_text=MARKUP)
    expect(account.locator("tr").filter(has_text="billing").locator("[data-count=lost]")).to_have_text("1")
    expect(part("Agents").locator("tr").filter(has_text="packing-agent-1").locator("b")).to_have_text("3")
    expect(part("The last 24 hours").locator("figcaption b")).to_have_text(
        ["4 messages", "2 known to be lost"]
    )
    assert page.locator("img, #injected").count() == 0
    page.set_viewport_size({"width": 380, "height": 740})
    assert screen.read("document.querySelector('main').scrollWidth") == 380
    page.get_by_role("link", name="All agents").click()
    expect(page.locator("h1")).to_have_text("Agents")
    expect(page.locator("tbody")).to_contain_text("packing-agent-1")


def test_an_incident_is_acknowledged_and_muted_only_with_the_write_token(screen, shop):
    page, dialog = screen.page, screen.dialog
    page.goto(shop)
    page.get_by_role("link", name="2 placed unconsumed by billing").click()
    state = page.locator("h1 + p")
    screen.button("Acknowledge").click()
    dialog.get_by_label("Your name").fill("ann")
    dialog.get_by_label("Note").fill(MARKUP)
    dialog.get_by_label("Write token").fill("a guess")
    screen.confirm("Acknowledge")
    expect(dialog.get_by_role("alert")).to_have_text("That is not the write token.")
    expect(state).to_contain_text("new")
    dialog.get_by_label("Write token").fill(WRITE_TOKEN)
    screen.confirm("Acknowledge")
    expect(state).to_contain_text(f"by ann: {MARKUP}")
    for words, muted in (("Mute", 3), ("Unmute", 0)):
        screen.button(words).click()
        screen.confirm(words)
        expect(page.locator(".badge:text-is('muted')")).to_have_count(muted)
    assert WRITE_TOKEN not in screen.read("JSON.stringify([localStorage, sessionStorage, location.href])")


def test_an_alerts_card_shows_the_plan_but_cannot_confirm_it_while_resend_is_off(screen, shop):
    screen.open(f"{shop}/episodes/o2").button("Details").click()
    screen.card.get_by_role("button", name="Resend…").click()
    screen.dialog.get_by_label("Write token").fill(WRITE_TOKEN)
    screen.confirm("Show the plan")
    expect(screen.dialog).to_contain_text("cannot be carried out: resend is off; set enabled = true")
    expect(screen.dialog.get_by_role("button")).to_have_text(["Close"])
    screen.press("Escape")
    expect(screen.dialog).to_have_count(0)
    screen.shows_card("Alert")


def test_behind_a_proxy_with_no_write_token_a_button_gives_the_command_instead(screen, site):
    screen.page.set_extra_http_headers({"X-Forwarded-For": "127.0.0.1"})
    screen.page.goto(f"{site}/alerts?q=4 stf_gen unconsumed by data")
    screen.button("Acknowledge").click()
    expect(screen.dialog).to_contain_text(re.compile(r"write_token.*episoded ack \w+"))
    expect(screen.dialog.get_by_role("button")).to_have_text(["Close"])


def test_every_page_warns_while_capture_is_blind(screen, site):
    page = screen.page
    for address in (
        "",
        "agents",
        "episodes",
        f"episodes/{D}",
        "incidents",
        "incidents/inc-0",
        "alerts?q=none",
    ):
        page.goto(f"{site}/{address}")
        expect(page.locator("#health")).to_contain_text(
            re.compile("Capture is blind.*These pages are behind")
        )
    expect(page.locator(".notice")).to_contain_text("That does not show that all is well")


def test_traffic_that_the_profile_does_not_check_is_a_warning_that_names_learn(screen, serve, database_url):
    daemon, page = serve(database_url), screen.page
    page.goto(daemon.address)
    expect(page.get_by_role("region", name="Open incidents")).to_contain_text("No open incidents.")
    expect(page.locator("#health")).to_be_hidden()
    daemon.post({"kind": "unheard of", "number": number} for number in range(30))
    expect(page.locator("#health")).to_contain_text("Messages are not being checked.")
    expect(page.locator("#health code")).to_have_text("episoded learn")
    expect(page.get_by_role("region", name="Open incidents")).to_contain_text(
        "does not show that all is well"
    )


def test_a_released_address_of_the_list_still_shows_the_list(screen, site):
    screen.page.goto(f"{site}/?q=operator&alerting=true&theme=dark")
    expect(screen.page.locator("td a")).to_have_text([D])
    expect(screen.page).to_have_url(f"{site}/episodes?q=operator&alerting=true&theme=dark")
