import itertools
import json
from collections import Counter, defaultdict

import httpx
from playwright.sync_api import expect

from episoded.view.exports.html import html_export
from episoded.view.exports.perfetto import perfetto_export
from tests.support.daemon import episoded
from tests.view.support import AUDITED, HOSTILE, MARKUP, MIXED, G, read_store


def test_the_html_file_replays_with_cards_and_asks_for_nothing(screen, filled_url, tmp_path):
    episoded("export", G, "--format", "html", "-o", tmp_path / "g.html", url=filled_url)
    address, asked = (tmp_path / "g.html").as_uri(), []
    screen.page.on("request", lambda request: asked.append(request.url))
    screen.open(address)
    assert sum(bar["count"] for bar in screen.hits("bar")) + len(screen.hits("mark")) == 2707
    screen.page.get_by_role("button", name="end_run").click()
    screen.card.get_by_role("button", name="end_run").click()
    screen.shows_card("Message", "total_stf_files")
    screen.press("/")
    screen.button("swf.100019.000001.stf").click()
    screen.shows_card("File", "Path: tf (7)")
    screen.press(*7 * "]", " ")
    expect(screen.row("daq_simulator")).to_contain_text("sent end_run")
    assert [url for url in asked if not url.startswith("blob:")] == [address]


def test_markup_stays_text_in_the_html_file(screen, filled_url, tmp_path):
    (tmp_path / "odd.html").write_bytes(read_store(filled_url, html_export, HOSTILE))
    screen.open((tmp_path / "odd.html").as_uri()).press("ArrowDown", ".")
    expect(screen.card.locator("h2")).to_have_text(MARKUP)
    assert screen.page.locator("img, #injected").count() == 0


def trace(exported):
    events = json.loads(exported)["traceEvents"]
    by_phase = defaultdict(list)
    for event in events:
        by_phase[event["ph"]].append(event)
    threads = defaultdict(list)
    for one in by_phase["X"]:
        threads[one["tid"]].append((one["ts"], one["ts"] + one["dur"]))
    # Perfetto drops slices of one thread that overlap without nesting.
    assert all(a[1] <= b[0] for spans in threads.values() for a, b in itertools.pairwise(sorted(spans)))
    return by_phase


def test_a_trace_has_a_flow_from_each_message_to_each_consumption_of_it(filled_url, site):
    events = trace(episoded("export", MIXED, "--format", "perfetto", url=filled_url).stdout)
    slice_at = {(one["tid"], one["ts"]): one for one in events["X"]}
    starts = {flow["id"]: slice_at[flow["tid"], flow["ts"]] for flow in events["s"]}
    pairs = [(starts[flow["id"]], slice_at[flow["tid"], flow["ts"]]) for flow in events["f"]]
    assert all(sent["name"] == "order" and sent["ts"] < taken["ts"] for sent, taken in pairs)
    consumptions = httpx.get(f"{site}/api/consumptions", params={"episode_id": MIXED}).json()
    assert Counter((sent["args"]["position"], taken["name"]) for sent, taken in pairs) == Counter(
        (row["position"], f"{row['outcome']} order") for row in consumptions
    )
    assert {one["name"] for one in events["X"] if one["cat"] in ("fault", "gap")} == {
        *("failed: order (cook)", "unexpected: order (waiter)", "unconsumed: order (cook)", "capture gap")
    }


def test_a_trace_has_a_thread_for_each_job(filled_url):
    events = trace(read_store(filled_url, perfetto_export, AUDITED))
    assert sum(one["args"].get("name", "").startswith("job-") for one in events["M"]) == 30
    names = Counter(one["name"] for one in events["X"])
    assert (names["stf_gen"], names["queued"], names["running"]) == (15, 30, 30)
