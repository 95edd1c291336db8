"""The pages Find, Flows and Compare."""

import re
from itertools import combinations
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.view.support import HOSTILE, MARKUP, B, D

_BOXES = "(boxes) => boxes.map((box) => box.getBoundingClientRect().toJSON())"


def overlap(a, b):
    return (
        a["left"] < b["right"]
        and b["left"] < a["right"]
        and a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
    )


def test_a_misspelt_name_leads_to_the_lost_file_and_its_message(screen, site):
    page = screen.page
    page.goto(f"{site}/find")
    page.get_by_role("search").get_by_role("searchbox").fill("swf.100018.000016.sft")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="swf.100018.000016.stf").click()
    expect(page.locator("tbody tr")).to_contain_text("stf_gen unconsumed by data")
    page.get_by_role("link", name="swf.100018.000016.stf").click()
    expect(screen.card).to_contain_text("swf.100018.000016.stf")


def test_the_flow_map_has_losses_on_its_edges_and_a_menu_of_variants(screen, site):
    page = screen.page
    page.set_viewport_size({"width": 380, "height": 1200})
    page.goto(f"{site}/flows?episode={D}")
    expect(page.locator(".flow-label .flow-loss").first).to_be_in_viewport(ratio=1)
    expect(page.locator(".flow-label .flow-loss")).to_have_text(["▲ 4 lost", "▲ 3 lost"])
    expect(page.locator(".flow-picture path.lossy")).to_have_count(2)
    page.goto(f"{site}/flows")
    page.get_by_label("Workflow").select_option(label="stf_datataking: fast_processing (1 episode)")
    expect(page.locator(".flow-picture")).to_contain_text("slice × 746")  # noqa: RUF001


def test_a_map_with_cycles_and_shortcuts_has_no_box_on_another(screen, site):
    hops = ["a b", "b c", "c a", "a c", "b b", "c d", "d b", "e d", "a d"]
    flows = [
        {"sender": hop[0], "msg_type": hop, "consumer": hop[2], "messages": 5, "lost": 0, "median_wait": 1,
         "p99_wait": 2, "first_at": "2026-01-01T00:00Z", "last_at": "2026-01-01T00:00Z"}
        for hop in hops
    ]  # fmt: skip
    screen.page.route("**/api/flows*", lambda route: route.fulfill(json=flows))
    screen.page.goto(f"{site}/flows")
    expect(screen.page.locator(".flow-label")).to_have_count(len(hops))
    boxes = screen.page.locator(".flow-picture > div").evaluate_all(_BOXES)
    assert (len(boxes), [pair for pair in combinations(boxes, 2) if overlap(*pair)]) == (
        5 + 2 * len(hops),
        [],
    )


def test_compare_marks_what_differs_and_suggests_near_episodes(screen, site):
    page = screen.page
    page.goto(f"{site}/compare")
    page.get_by_label("Episode", exact=True).fill("100018")
    page.get_by_label("Against").fill(B)
    page.keyboard.press("Enter")
    expect(page.locator(".differs", has_text="stf_gen → data lost")).to_contain_text("4 ↑ higher")
    page.goto(f"{site}/compare?episode={D}x")
    expect(page.locator(".notice")).to_contain_text(f"did you mean {D}")


def test_an_episode_shows_its_variant_and_leads_to_its_comparison_and_its_map(screen, site):
    page = screen.page
    page.goto(f"{site}/episodes?q=fast_processing")
    expect(page.locator("tbody tr")).to_have_text([re.compile(f"{B}.*fast_processing")])
    for link, words in (("Compare with others", "no other intact episode"), ("Flow map", f"Flows of {B}")):
        page.goto(f"{site}/episodes/{B}")
        expect(page.locator(".title")).to_contain_text("fast_processing")
        page.get_by_role("link", name=link).click()
        expect(page.locator("main")).to_contain_text(words)


def test_users_text_stays_text(screen, site):
    for path, query in (
        ("find", {"q": MARKUP}),
        ("flows", {"episode": HOSTILE}),
        ("compare", {"episode": HOSTILE}),
    ):
        screen.page.goto(f"{site}/{path}?{urlencode(query)}")
        expect(screen.page.locator("table", has_text=MARKUP).first).to_be_visible()
        expect(screen.page.locator("#injected")).to_have_count(0)
