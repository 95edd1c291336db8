"""Addresses and Back, clocks that change, narrow windows, and words that could mislead."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.support.story import at
from tests.view.support import AUDITED, CLOCKS_BACK, DAYS, MANY, MIXED, D

NEW_YORK = "America/New_York"
# The axis is a canvas, so its labels are noted as they are drawn.
_AXIS_LABELS = """(() => {
    const [pen, labels] = [plot.axis.getContext("2d"), []];
    pen.fillText = (words) => labels.push(words);
    return new Promise((resolve) => {
        plot.addEventListener("drawn", () => resolve(labels), { once: true });
        plot.redraw();
    });
})()"""


def test_a_chosen_zone_and_theme_follow_every_link_and_reach_a_copied_address(screen, site):
    page = screen.open(f"{site}/episodes/{D}?zone=Asia/Tokyo").page
    page.get_by_label("Time zone").select_option(NEW_YORK)
    screen.button("Light or dark").click()
    page.get_by_role("link", name="Later run").click()
    expect(page.locator("h1")).not_to_have_text(D)
    expect(page.get_by_label("Time zone")).to_have_value(NEW_YORK)
    page.get_by_label("Time zone").select_option("Europe/Zurich")
    page.get_by_role("link", name="Alerts").click()
    expect(page.locator("thead")).to_contain_text("Raised (Europe/Zurich)")
    page.goto(f"{site}/episodes")
    expect(page).to_have_url(f"{site}/episodes?zone=Europe%2FZurich&theme=dark")


def test_an_address_with_a_zoom_scrolls_to_its_lane_and_back_returns_to_each_card(screen, site):
    window = "from=2026-08-02T20:05:00Z&to=2026-08-02T20:15:00Z"
    page = screen.open(f"{site}/episodes/{AUDITED}?{window}&select=lane:job-7000114").page
    expect(page.locator(".row.selected")).to_be_in_viewport()
    scrolled, shown = screen.read("plot.scroller.scrollTop"), screen.window()
    assert scrolled > 0
    screen.card.get_by_role("button", name=".stf").click()
    screen.card.get_by_role("button", name="stf_gen").click()
    screen.shows_card("Message", "stf_gen")
    page.go_back()
    screen.shows_card("File")
    page.go_back()
    screen.shows_card("Job", "7000114")
    assert (screen.read("plot.scroller.scrollTop"), screen.window()) == (scrolled, shown)
    page.go_forward()
    screen.shows_card("File")


def test_a_list_has_a_total_and_whole_menus_and_back_returns_to_its_page_and_place(screen, site):
    page = screen.page
    page.goto(f"{site}/episodes?workflow=many")
    totals, top = page.locator(".totals"), "document.querySelector('main').scrollTop"
    expect(totals).to_have_text(f"1 to 50 of {MANY}")
    # Neither is among the rows that are shown.
    expect(page.get_by_label("Any namespace")).to_contain_text("oldest")
    expect(page.get_by_label("Any workflow")).to_contain_text("stf_datataking")
    screen.button("Older").click()
    expect(totals).to_have_text(f"51 to 100 of {MANY}")
    screen.wait(f"{top} === 0")
    last = page.locator("td a").last
    last.scroll_into_view_if_needed()
    place = screen.read(top)
    assert place > 500
    last.click()
    screen.loaded()
    page.go_back()
    expect(totals).to_have_text(f"51 to 100 of {MANY}")
    screen.wait(f"{top} === {place}")
    page.go_back()
    expect(totals).to_have_text(f"1 to 50 of {MANY}")
    expect(screen.button("Older")).to_be_in_viewport()


def test_the_axis_and_the_cards_allow_for_clocks_that_go_back(screen, site):
    screen.open(f"{site}/episodes/{DAYS}?zone={NEW_YORK}&axis=even")
    labels = screen.read(_AXIS_LABELS)
    assert labels == [f"2026-10-{day}" for day in range(28, 32)] + [f"2026-11-0{day}" for day in range(1, 5)]
    screen.press("ArrowDown", ".", ".")
    screen.shows_card("Message", "2026-11-01 01:25:00.000 EDT")
    screen.press(".")
    screen.shows_card("Message", "2026-11-01 01:25:00.000 EST")
    start, end = ((CLOCKS_BACK + timedelta(hours=hours)).timestamp() * 1000 for hours in (-3.5, 3.5))
    screen.read(f"plot.view.show([{start}, {end}])")
    assert screen.read(_AXIS_LABELS) == [
        *("23:00", "2026-11-01", "01:00 EDT", "01:00 EST", "02:00", "03:00", "04:00")
    ]


@pytest.mark.parametrize("width", [600, pytest.param(380, marks=pytest.mark.slow)])
def test_in_a_narrow_window_a_card_leaves_the_toolbar_in_place_and_its_subject_in_sight(screen, site, width):
    screen.page.set_viewport_size({"width": width, "height": 740})
    screen.open(f"{site}/episodes/{MIXED}")
    button = screen.button("Next fault")
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    for number, kind in enumerate(["failed", "unexpected", "unconsumed", "lost"], 1):
        screen.click({"x": box["x"] + 20, "y": box["y"] + 10})
        expect(button).to_contain_text(f"{number} of 4")
        expect(screen.card.locator("h2")).to_be_in_viewport()
        assert button.bounding_box() == box
        [flag] = screen.hits("flag", kind=kind)
        assert screen.read(f"document.elementFromPoint({flag['x']}, {flag['y']}) === plot.canvas")


def test_a_run_number_stays_on_one_line_in_a_crowded_list(screen, site):
    screen.page.set_viewport_size({"width": 900, "height": 740})
    screen.page.goto(f"{site}/episodes?q=operator")
    assert screen.page.get_by_text("100018").bounding_box()["height"] < 30


def test_on_a_phone_a_row_keeps_what_identifies_it(screen, site):
    screen.page.set_viewport_size({"width": 380, "height": 740})
    for address, words in [("alerts?q=by data", (D, "2026-")), (f"episodes?q={D}", ("100018", "2026-"))]:
        screen.page.goto(f"{site}/{address}")
        for one in words:
            expect(screen.page.locator("td").filter(has_text=one).first).to_be_in_viewport(ratio=1)


def test_the_cut_names_what_an_agent_has_just_done(screen, site):
    screen.open(f"{site}/episodes/{MIXED}")
    for seconds, words in [(2, "no activity seen"), (10, "handled order"), (15, "failed on order")]:
        screen.cut_at(at(seconds))
        expect(screen.row("cook-agent")).to_contain_text(words)


def test_a_stalled_run_does_not_say_no_faults(screen, site):
    page = screen.open(f"{site}/episodes/{DAYS}").page
    expect(page.locator(".title")).to_contain_text("1 alert")
    expect(page.get_by_text("No fault")).to_have_count(0)
    screen.button("1 open alert").click()
    screen.shows_card("Alert", "fell silent")


def test_an_alert_names_its_files_and_only_a_lost_file_says_that_it_was_lost(screen, site):
    screen.open(f"{site}/episodes/{D}").button("4 stf_gen unconsumed by data").click()
    screen.shows_card("Alert", "Files (4)")
    screen.card.get_by_role("button", name=".stf").first.click()
    screen.shows_card("File", "Lost: stf_gen was not consumed by data.")
    screen.read("plot.view.select({ kind: 'file', id: 'swf.100018.000001.stf' })")
    screen.shows_card("File", "000001.stf")
    expect(screen.card).not_to_contain_text("Lost")


def test_acknowledged_alerts_look_different_and_are_counted_and_filtered(screen, site):
    page = screen.page
    page.goto(f"{site}/alerts?q={MIXED}")
    acknowledged = page.locator("tr").filter(has_text="acknowledged by ada: known")
    new = page.locator("tr").filter(has=page.locator(".badge:text-is('new')")).first
    colour = "(badge) => getComputedStyle(badge).color"
    assert len({row.locator(".badge").first.evaluate(colour) for row in (acknowledged, new)}) == 2
    page.get_by_role("link", name="1 acknowledged").click()
    expect(page.get_by_label("Acknowledged or not")).to_have_value("true")
    expect(page.locator("tbody tr")).to_have_text([re.compile("1 order failed in cook")])


def test_a_wrong_filter_in_the_address_is_named(screen, site):
    screen.page.goto(f"{site}/?status=complete")
    expect(screen.page.locator(".notice")).to_contain_text(re.compile("status: .*'completed'"))
    screen.page.get_by_label("Any status").select_option("completed")
    expect(screen.page.get_by_role("link", name=D)).to_be_visible()


def test_a_changed_token_is_not_called_a_lost_connection(browser, serve, filled_url):
    settings = {"EPISODED_TOKEN": "first", "EPISODED_PUBLIC_URL": "https://lab.example/episoded"}
    daemon = serve(filled_url, "--role", "view", env=settings)
    with browser.new_context(http_credentials={"username": "me", "password": "first"}) as context:
        page = context.new_page()
        page.goto(f"{daemon.address}/episodes/{MIXED}")
        expect(page.locator("h1")).to_have_text(MIXED)
        daemon.stop()
        expect(page.get_by_role("alert")).to_contain_text("Lost the connection")
        port = daemon.address.rpartition(":")[2]
        serve(filled_url, "--role", "view", "--port", port, env={"EPISODED_TOKEN": "second"})
        expect(page.get_by_role("alert")).to_contain_text("no longer accepts this page's token")
    # With `public_url` too, the daemon printed its log and no warning of Python's.
    assert len(daemon.logs()) == len(daemon.output().splitlines())
