import json

import httpx
import pytest

from episoded.view.api.connections import snapshot
from episoded.view.compare.comparison import compare
from tests.support.daemon import episoded
from tests.support.story import message, profile_with, watermark
from tests.view.support import AUDITED, HOLED, MIXED, B, D, G


@pytest.fixture(scope="module")
def api(site):
    with httpx.Client(base_url=f"{site}/api/", timeout=60) as client:
        yield client


def edges(api, *columns, **params):
    flows = api.get("flows", params=params).raise_for_status().json()
    return {(row["sender"], row["msg_type"], row["consumer"]): tuple(map(row.get, columns)) for row in flows}


def test_flows_count_each_kind_of_consumer_and_each_kind_of_loss(api):
    assert edges(api, "messages", "lost", "median_wait", episode=MIXED) == {
        ("daq_simulator", "order", "cook"): (4, 2, 2.0),
        ("daq_simulator", "order", "waiter"): (1, 0, 3.0),
        ("daq_simulator", "end_run", None): (1, 0, None),
    }
    holed = edges(api, "messages", "lost", "missing", "last_lossy_episode_id", episode=HOLED)
    assert holed["runner", "stf_gen", None] == (2, 7, 7, HOLED)


def test_the_route_gives_the_rows_of_the_view_whose_losses_are_those_of_the_accounts(api, filled_url):
    query = "select *, (select sum(lost) from accounts) as all_lost from flows"
    in_view = json.loads(episoded("sql", query, "--format", "json", url=filled_url).stdout)
    assert sum(row["lost"] for row in in_view) == {row.pop("all_lost") for row in in_view}.pop() > 0
    served = {tuple(row.values())[:4]: row for row in api.get("flows").json()}
    assert len(served) == len(in_view)
    for row in in_view:
        same = served[tuple(row.values())[:4]]
        assert {name: same[name] for name in row} == pytest.approx(row, abs=1e-5)
        assert not same["partial"]


def test_the_route_reads_only_the_latest_messages_and_says_so(api):
    flows = edges(api, "messages", "partial", episode=G, messages=100).values()
    assert (sum(count for count, _ in flows), {partial for _, partial in flows}) == (100, {True})
    stage = ("daq_simulator", "stf_gen", "data")
    assert edges(api, "messages", "partial", workflow="stf_datataking", variant="")[stage][1] is False
    assert edges(api, "messages", "partial", workflow="stf_datataking", messages=2707)[stage] == (300, True)


def test_fast_processing_is_a_variant_and_keeps_its_workflow(api):
    episodes = {row["episode_id"]: (row["workflow"], row["variant"]) for row in api.get("episodes").json()}
    assert (episodes[B], episodes[G]) == (("stf_datataking", "fast_processing"), ("stf_datataking", None))
    sliced = ("fast_processing", "slice", None)
    assert edges(api, "messages", variant="fast_processing")[sliced] == (746,)
    assert sliced not in edges(api, variant="")
    assert {"workflow": "stf_datataking", "variant": "fast_processing", "episodes": 1} in api.get(
        "workflows"
    ).json()


def test_an_episode_is_compared_with_intact_ones_of_its_own_variant(api):
    answer = api.get("compare", params={"episode": "100018"}).json()
    assert [each["episode_id"] for each in answer["against"]] == [G]
    differing = {
        (row["item"], row["measure"]): (row["value"], row["other"])
        for row in answer["rows"]
        if row["differs"]
    }
    assert differing["stf_gen → data", "lost"] == (4, 0)
    assert differing["fastmon", "took part"] == (2, 1)
    alone = api.get("compare", params={"episode": B}).json()
    assert (alone["against"], "no other intact episode of fast_processing" in alone["summary"]) == ([], True)
    itself = api.get("compare", params={"episode": AUDITED, "other": AUDITED}).json()["rows"]
    assert {row["section"] for row in itself} >= {"episode", "stages", "agents", "parameters"}
    assert not any(row["differs"] for row in itself)


@pytest.mark.parametrize(
    "path", ["compare?episode={}", f"compare?episode={G}&other={{}}", "flows?episode={}"]
)
def test_an_unknown_episode_suggests_near_ones(api, path):
    response = api.get(path.format(D.replace("operator", "operatr")))
    assert (response.status_code, f"did you mean {D}" in response.json()["detail"]) == (404, True)


def test_the_command_marks_what_differs(filled_url):
    lines = [" ".join(line.split()) for line in episoded("compare", D, B, url=filled_url).stdout.splitlines()]
    assert "stf_ready → fastmon lost 3 0 differs" in lines
    assert "data took part 1 1" in lines


async def test_the_baseline_is_the_last_ten_intact_episodes(story):
    await story.begin(
        profile_with(
            '[[expect]]\nmessage = "ask"\nconsumer = "b"\nrequired = true\nfollowed_by = { message = "end_run" }'
        )
    )
    events = []
    for number in range(13):
        address = {"execution_id": f"flow-{number}", "run_id": str(number)}
        events.append(message(number * 20, "ask", **address))
        if number != 11:
            events.append(message(number * 20 + (9 if number == 12 else 1), "end_run", "b-agent", **address))
    await story.tell(*events, watermark(1000))
    async with snapshot(story.pool) as db:
        comparison = await compare(db, "flow-12")
    assert [each["episode_id"] for each in comparison.against] == [f"flow-{n}" for n in range(10, 0, -1)]
    assert [(row.measure, row.value, row.other) for row in comparison.rows if row.differs] == [
        ("duration", 9, 1),
        ("median", 9, 1),
        ("p99", 9, 1),
    ]
