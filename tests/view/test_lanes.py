"""What the lane view draws, and what a click on it opens."""

import re
from datetime import timedelta

from playwright.sync_api import expect

from episoded.daemon.demo.audited_run import START
from tests.support.story import at
from tests.view.crowds import CAMPAIGN
from tests.view.support import AUDITED, MIXED, B, D, G

DIM = re.compile(r"\bdim\b")


def test_the_runner_and_agents_come_first_then_workers_by_task_in_groups_that_fold(screen, site):
    screen.page.set_viewport_size({"width": 1440, "height": 1100})  # only rows that fit are drawn
    screen.open(f"{site}/episodes/{AUDITED}")
    names = screen.names()
    assert [name.split("-")[0] for name in names[:5]] == [
        *("Agents", "daq_simulator", "data", "processing", "Task 38001 · E1_BNL")
    ]
    assert names[20] == "Task 38002 · E1_JLAB"
    assert len(screen.hits("tile", phase="queued")) == len(screen.hits("tile", phase="running")) == 30
    screen.button("Task 38001").click()
    assert screen.names() == names[:5] + names[20:]


def test_a_minute_of_messages_is_readable_beside_a_quarter_hour_of_jobs(screen, site):
    screen.open(f"{site}/episodes/{AUDITED}")
    assert len(screen.hits("mark", type="stf_gen")) == 15
    assert min(hit["at"][2] - hit["at"][0] for hit in screen.hits("tile", phase="running")) > 30
    screen.button("Stretch").click()
    assert len(screen.hits("mark", type="stf_gen")) < 15
    screen.button("Messages").click()
    start, end = screen.window()
    assert 47_000 < end - start < 60_000


def test_a_campaign_opens_folded_and_a_fault_unfolds_its_groups(screen, site):
    screen.open(f"{site}/episodes/{CAMPAIGN}")
    assert screen.names()[2:] == ["Task 1000 · 3 sites", "Task 1001 · 3 sites"]
    assert len(screen.hits("flag", kind="failed")) == 3
    expect(screen.page.locator(".status")).to_contain_text("600 lanes summed")
    screen.press("n")
    screen.shows_card("Job", "failed", "SITE_")
    expect(screen.page.locator(".row.selected")).to_be_in_viewport()
    assert screen.page.locator(".row").count() < 80


def test_a_connector_is_solid_if_recorded_and_dashed_if_inferred(screen, site):
    screen.open(f"{site}/episodes/{MIXED}")
    assert screen.ink_along(min(screen.hits("connector"), key=lambda hit: hit["x"])) == 1
    screen.open(f"{site}/episodes/{D}")
    assert (
        0.3 < screen.ink_along(max(screen.hits("connector", type="stf_gen"), key=lambda hit: hit["x"])) < 0.9
    )


def test_each_kind_of_fault_has_its_own_shape_and_one_key_visits_them_in_turn(screen, site):
    screen.open(f"{site}/episodes/{MIXED}")
    flags = sorted(screen.hits("flag"), key=lambda hit: hit["x"])
    assert [flag["kind"] for flag in flags] == ["failed", "unexpected", "unconsumed", "lost"]
    outlines = screen.read(
        "[...document.querySelectorAll('.legend li')].filter((li) => /^(un[ce]|failed|agent)/.test(li.textContent))"
        ".map((li) => li.firstChild.getContext('2d').getImageData(0, 0, 20, 18).data"
        ".filter((_, i) => i % 4 === 3).map((alpha) => alpha > 127).join(''))"
    )
    assert len(set(outlines)) == 4
    for card in (
        ("Message", "burnt"),
        ("Message", "unexpected"),
        ("Message", "unconsumed"),
        ("Agent", "SIGKILL"),
    ):
        screen.press("n")
        screen.shows_card(*card)
    screen.press("Shift+N")
    expect(screen.button("Next fault")).to_contain_text("3 of 4")


def test_recording_d_shows_seven_messages_that_nobody_consumed_and_who_missed_them(screen, site):
    screen.open(f"{site}/episodes/{D}")
    assert sorted(hit["type"] for hit in screen.hits("flag", kind="unconsumed")) == (
        4 * ["stf_gen"] + 3 * ["stf_ready"]
    )
    assert len(screen.hits("miss")) == 7


def test_a_click_on_anything_opens_its_card_with_the_raw_json_folded(screen, site):
    screen.open(f"{site}/episodes/{AUDITED}")
    screen.click(screen.hits("mark", type="stf_gen")[2])
    screen.shows_card("Message", "swf.102827.000003.stf", "consumed", "sequence")
    expect(screen.card.locator("pre")).to_be_hidden()
    screen.card.get_by_text("Raw JSON").click()
    expect(screen.card.locator("pre")).to_contain_text('"sequence": 3')
    screen.button("processing-agent").click()
    screen.shows_card("Agent", "synthetic-host", "Submitted task 38001")
    screen.click(screen.hits("task")[1])
    screen.shows_card("Task", "E1_JLAB", "done")
    screen.click(screen.hits("tile", lane="job-7000102", phase="running")[0])
    screen.shows_card("Job", "7000102", "finished")
    screen.card.get_by_role("button", name="swf.102827.000003.stf").click()
    screen.shows_card("File", "job-7000002", "job-7000102")
    expect(screen.page.locator(".row.selected .name")).to_have_text(["job-7000002", "job-7000102"])
    screen.press("Escape")
    expect(screen.card).to_be_hidden()


def test_a_capture_gap_is_shaded_and_explained(screen, site):
    screen.open(f"{site}/episodes/{MIXED}")
    [gap] = screen.hits("gap")
    pixel = "plot.canvas.getContext('2d').getImageData({}, 400, 1, 1).data[0]"
    assert screen.read(pixel.format(gap["at"][0] + 9)) < screen.read(pixel.format(gap["at"][0] - 9))
    screen.click(gap)
    screen.shows_card("Capture gap", "kafka", "away")


def test_a_file_highlights_its_samples_and_slices_and_no_others(screen, site):
    screen.open(f"{site}/episodes/{B}")
    screen.press("/")
    screen.page.keyboard.type("000003.stf")
    expect(screen.page.locator(".finder li")).to_have_count(1)
    screen.button("swf.100017.000003.stf").click()
    screen.shows_card("File", "Path: tf (7)", "Path: slice (74)")
    lit = screen.read("[...plot.view.highlight.marks].map((mark) => mark.type).sort()")
    assert lit == 74 * ["slice"] + ["stf_gen", "stf_ready"] + 7 * ["tf_file_registered"]


def test_a_finding_links_to_its_evidence(screen, site):
    screen.open(f"{site}/episodes/{D}")
    screen.page.locator("section:has(h3:text('Findings')) button").filter(has_text="by fastmon").first.click()
    expect(screen.card).to_contain_text("Suggested fix")
    screen.card.get_by_role("button", name=re.compile(r"^[\d:.]+ stf_ready")).first.click()
    screen.shows_card("Message", "unconsumed")


def test_a_crowded_picture_says_that_it_is_aggregated_and_a_bar_zooms_in(screen, site):
    asked = []
    screen.page.on("request", lambda request: asked.append(request.url))
    screen.open(f"{site}/episodes/{G}")
    expect(screen.page.locator(".status")).to_contain_text(
        re.compile(r"merged into bars; \d+ of 600 connectors")
    )
    bars = screen.hits("bar")
    assert sum(bar["count"] for bar in bars) + len(screen.hits("mark")) == 2707
    screen.click(bars[10])
    assert len(screen.hits("mark", lane=bars[10]["lane"])) >= bars[10]["count"]
    assert not [url for url in asked if "api/messages" in url]


def test_the_cut_tells_what_each_lane_was_doing_and_no_lane_moves(screen, site):
    screen.open(f"{site}/episodes/{AUDITED}")
    places = screen.places()
    screen.cut_at(START + timedelta(seconds=500))
    expect(screen.row("job-7000000")).to_contain_text("queued for 2 min")
    expect(screen.row("daq_simulator")).to_contain_text("sent end_run 7 min")
    screen.cut_at(START + timedelta(seconds=783))
    expect(screen.row("job-7000000")).to_have_class(DIM)
    expect(screen.row("job-7000014")).to_contain_text("running for")
    expect(screen.row("job-7000014")).not_to_have_class(DIM)
    expect(screen.row("Task 38001")).to_contain_text("0 queued, 12 running, 3 ended")
    assert screen.places() == places
    screen.open(f"{site}/episodes/{MIXED}").cut_at(at(6))
    expect(screen.row("cook-agent")).to_contain_text("handling order")
