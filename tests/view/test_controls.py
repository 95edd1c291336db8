"""Navigation: the lists, the keys, the mouse and the address."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.view.support import AUDITED, HOSTILE, MARKUP, B, D, G


def length(window):
    return window[1] - window[0]


def test_the_list_is_searched_and_filtered_and_shows_alert_badges(screen, site):
    page = screen.page
    page.goto(f"{site}/episodes")
    page.locator("main").get_by_role("searchbox").fill("operator")
    expect(page.locator("td a")).to_have_text([G, D, B])
    page.get_by_label("Alerts or none").select_option("true")
    expect(page).to_have_url(re.compile("alerting=true"))
    page.reload()
    expect(page.locator("td a")).to_have_text([D])
    expect(page.locator("tbody")).to_contain_text("2 alerts")
    page.get_by_label("Any status").select_option("failed")
    expect(page.get_by_text("Nothing matches")).to_be_visible()


def test_an_alert_leads_to_its_messages(screen, site):
    screen.page.goto(f"{site}/alerts")
    screen.page.get_by_role("link", name="4 stf_gen unconsumed by data").click()
    screen.loaded().shows_card("Alert", "episoded ack")
    screen.wait("plot.view.highlight?.marks.size === 4")


def test_perfettos_keys_zoom_and_pan_and_the_arrows_step(screen, site):
    whole = screen.open(f"{site}/episodes/{D}").window()
    screen.press(*6 * "w")
    near = screen.window()
    assert length(near) < length(whole) / 4
    screen.press("ArrowRight")
    assert screen.window()[0] == pytest.approx(near[1], abs=1)
    screen.press("ArrowLeft", "d")
    assert screen.window()[0] == pytest.approx(near[0] + length(near) / 10, abs=1)
    screen.press("a", *7 * "s")
    assert screen.window() == whole
    screen.press("ArrowDown", ".", ".", ".", "f")
    screen.shows_card("Message", "000001.stf")
    assert length(screen.window()) < 1000
    screen.press("?")
    expect(screen.page.get_by_role("dialog")).to_contain_text("Step between executions")
    screen.press("Escape", "Shift+ArrowRight")
    expect(screen.page.locator("h1")).to_have_text(G)


def test_the_mouse_zooms_about_its_point_drags_and_chooses_on_the_overview(screen, site):
    whole = screen.open(f"{site}/episodes/{D}").window()
    mouse, [mark] = screen.page.mouse, screen.hits("mark", type="start_run")
    mouse.move(mark["x"], mark["y"])
    expect(screen.page.locator(".tooltip")).to_contain_text("start_run at 09:44:")
    mouse.wheel(0, -300)
    screen.wait("plot.view.chosenWindow")
    assert length(screen.window()) < length(whole) / 2
    assert screen.hits("mark", type="start_run")[0]["x"] == pytest.approx(mark["x"], abs=2)
    mouse.down()
    mouse.move(mark["x"] - 100, mark["y"], steps=2)
    mouse.up()
    assert screen.hits("mark", type="start_run")[0]["x"] == pytest.approx(mark["x"] - 100, abs=3)
    strip = screen.page.locator(".overview")
    width = strip.bounding_box()["width"]
    strip.drag_to(
        strip, source_position={"x": width * 0.7, "y": 9}, target_position={"x": width * 0.9, "y": 9}
    )
    assert length(screen.window()) == pytest.approx(length(whole) / 5, rel=0.02)


def test_a_replay_pauses_where_it_is_and_stops_at_the_end(screen, site):
    places = screen.open(f"{site}/episodes/{AUDITED}").places()
    screen.button("Play").click()
    screen.wait("plot.view.cut > plot.view.model.extent[0] + 50")
    screen.press(" ")
    assert screen.read("plot.view.cut") == screen.read("plot.view.cut")
    expect(screen.row("Task 38002")).to_contain_text("0 ended")
    screen.page.get_by_label("Speed").select_option("1000")
    screen.button("Play").click()
    expect(screen.row("Task 38002")).to_contain_text("15 ended")
    expect(screen.button("Play")).to_be_visible()
    assert screen.places() == places


def test_the_address_brings_back_the_window_cut_selection_folds_zone_and_theme(screen, site):
    page = screen.open(f"{site}/episodes/{AUDITED}").page
    screen.press("ArrowDown", ".", "c", "w", "]")
    screen.button("Task 38001").click()
    page.get_by_label("Time zone").select_option("America/New_York")
    screen.button("Light or dark").click()
    expect(page).to_have_url(re.compile("theme=dark"))
    window, names = screen.window(), screen.names()
    page.evaluate("() => localStorage.clear()")
    screen.open(page.url).shows_card("Message", "run_imminent", "2026-08-02 16:00:18.000")
    assert (screen.window(), screen.names()) == (pytest.approx(window, abs=1), names)
    expect(screen.row("daq_simulator")).to_contain_text("sent run_imminent")
    expect(page.get_by_label("Speed")).to_have_value("2")
    assert screen.read("plot.canvas.getContext('2d').getImageData(5, 500, 1, 1).data[0]") < 60


def test_invalid_values_in_the_address_are_ignored(screen, site):
    screen.open(f"{site}/episodes/{D}?from=x&to=&cut=9&zone=Mars&speed=-1&select=constructor:1&fold=none")
    screen.shows_card("Not found")
    assert len(screen.hits("flag")) == 7


def test_markup_stays_text_and_nothing_is_loaded_from_elsewhere(screen, site):
    page, asked = screen.page, []
    page.on("request", lambda request: asked.append(request.url))
    policy = page.goto(f"{site}/episodes").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    page.get_by_role("link", name=HOSTILE).click()
    expect(page).to_have_url(re.compile(re.escape(quote("a/b?c#d", safe=""))))
    assert screen.loaded().names() == ["Agents", MARKUP]
    screen.press("ArrowDown", ".")
    expect(screen.card.locator("h2")).to_have_text(MARKUP)
    expect(screen.card.locator("dt").filter(has_text=MARKUP)).to_have_count(1)
    assert page.locator("img, #injected").count() == 0
    screen.press(".")
    screen.shows_card("Message", "12345678901234567891")
    assert all(url.startswith(site) for url in asked)


def test_an_unknown_episode_gets_a_plain_message(screen, site):
    screen.page.goto(f"{site}/episodes/stf_datataking-operator-0099")
    expect(screen.page.locator(".notice")).to_contain_text("No such episode")
    expect(screen.page.locator(".notice")).to_contain_text("did you mean")


def test_a_narrow_window_needs_no_sideways_scrolling_and_shows_a_card_at_once(screen, site):
    screen.page.set_viewport_size({"width": 380, "height": 740})
    overflow = "[document.body, document.querySelector('main')].some((one) => one.scrollWidth > 380)"
    screen.page.goto(f"{site}/episodes")
    expect(screen.page.get_by_role("link", name=D)).to_be_visible()
    assert not screen.read(overflow)
    screen.open(f"{site}/episodes/{D}").press("n")
    expect(screen.card.locator("h2")).to_be_in_viewport()
    assert not screen.read(overflow)


def test_the_search_box_of_every_page_leads_to_the_find_page(screen, site):
    screen.open(f"{site}/episodes/{D}?theme=dark")
    screen.page.get_by_role("search").get_by_role("searchbox").press_sequentially("a&b n\n")
    screen.page.wait_for_url(f"{site}/find?q=a%26b+n&theme=dark")
