import json
from urllib.parse import quote

import httpx
import pytest

from episoded.view.api.lists import LISTINGS
from tests.view.support import AUDITED, HOSTILE, B, D, G, read_store


@pytest.fixture(scope="module")
def api(site):
    with httpx.Client(base_url=f"{site}/api/", timeout=60) as client:
        yield client


def test_every_list_has_the_columns_of_its_view(api, filled_url):
    query = "select table_name, column_name from information_schema.columns where table_schema = 'episoded'"
    columns = read_store(filled_url, lambda db: db.fetch(query))
    for listing in LISTINGS:
        [row] = api.get(listing.view, params={"limit": 1}).json()
        assert set(row) == {one["column_name"] for one in columns if one["table_name"] == listing.view}


@pytest.mark.parametrize(("view", "key", "count"), [("messages", "position", 90), ("files", "filename", 75)])
def test_following_the_link_header_gives_every_row_once(api, view, key, count):
    response = api.get(view, params={"episode_id": D, "limit": 25})
    keys = [row[key] for row in response.json()]
    while "next" in response.links:
        response = api.get(response.url.join(response.links["next"]["url"]))
        assert response.json()
        keys += [row[key] for row in response.json()]
    assert len(keys) == len(set(keys)) == count


def test_episodes_are_searched_and_filtered(api):
    def ids(**params):
        return [row["episode_id"] for row in api.get("episodes", params=params).json()]

    assert ids(q="OPERATOR") == [G, D, B]
    assert ids(q="operator", alerting=True) == [D]
    assert ids(since="2026-08-02", until="2026-08-03") == ids(run_id="102827") == [AUDITED]
    assert ids(q="%") == ids(q="\0") == ids(namespace="' or true --") == []


def test_an_episode_is_found_by_any_id_or_by_its_run(api):
    assert api.get("episodes/100018").json()["episode_id"] == D
    assert api.get(f"episodes/{quote(HOSTILE, safe='')}").json()["message_count"] == 2


@pytest.mark.parametrize(
    "path", ["episodes/nothing", "timeline/head?episode=nothing", "live?episode=nothing"]
)
def test_an_unknown_episode_is_a_404_that_names_it(api, path):
    response = api.get(path)
    assert response.status_code == 404
    assert "nothing" in response.json()["detail"]


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=1001", "offset=-1", f"offset={2**63}", "since=soon", "stauts=failed"]
)
def test_a_bad_parameter_is_refused_by_name(api, query):
    response = api.get(f"episodes?{query}")
    assert response.status_code == 422
    assert query.partition("=")[0] in response.text


@pytest.mark.parametrize(
    ("query", "meant"),
    [
        ("episodes?status=complete", "completed"),
        ("episodes?integrity=ok", "intact"),
        ("alerts?kind=lost", "agent_lost"),
        ("verdicts?verdict=lost", "unconsumed"),
        ("agents?state=down", "gone"),
    ],
)
def test_a_value_that_a_column_never_has_is_refused_with_those_that_it_has(api, query, meant):
    response = api.get(query)
    assert response.status_code == 422
    assert f"'{meant}'" in response.json()["detail"][0]["msg"]


def test_odd_values_come_as_strict_json(api):
    text = api.get("messages", params={"episode_id": HOSTILE, "msg_type": "odd"}).text
    [row] = json.loads(text, parse_constant=pytest.fail)
    assert row["payload"]["nul"] == "a\ufffdb"
    assert row["payload"]["long"] == 12345678901234567891


def test_openapi_describes_every_list_and_its_parameters(site):
    paths = httpx.get(f"{site}/openapi.json").json()["paths"]
    for listing in LISTINGS:
        names = {one["name"] for one in paths[f"/api/{listing.view}"]["get"]["parameters"]}
        assert names == {"limit", "offset", *listing.filters()}


def test_a_part_is_the_same_zipped_or_not_and_holds_no_payload(api):
    plain = api.get("timeline/marks", params={"episode": G}, headers={"Accept-Encoding": "identity"})
    zipped = api.get("timeline/marks", params={"episode": G})
    assert (plain.headers.get("content-encoding"), zipped.headers["content-encoding"]) == (None, "gzip")
    assert plain.json() == zipped.json()
    assert sum(len(group["position"]) for group in plain.json()["groups"]) == 2707
    assert "filename" not in plain.text


def test_only_the_pages_own_files_are_served(site):
    assert httpx.get(f"{site}/static/..%2Fpages.py").status_code == 404
    script = httpx.get(f"{site}/static/main.js")
    assert httpx.get(script.url, headers={"If-None-Match": script.headers["etag"]}).status_code == 304
