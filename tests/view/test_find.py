"""`find`, over the recordings and the made-up stories."""

import json

import httpx
import pytest

from episoded.store.database import open_pool
from episoded.view.api.connections import snapshot
from episoded.view.find.search import find
from episoded.view.find.words import words_in
from tests.support.daemon import episoded
from tests.support.story import message, record, rows, watermark
from tests.view.support import AUDITED, HOSTILE, MARKUP, MIXED, B, D, G


@pytest.fixture(scope="module")
def api(site):
    with httpx.Client(base_url=f"{site}/api/", timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def found(api):
    return lambda text, **more: api.get("find", params={"q": text, **more}).raise_for_status().json()["rows"]


def names(rows):
    return [(row["kind"], row["name"], row["episode_id"]) for row in rows]


def test_a_lost_file_is_called_lost_with_its_alert_and_reason(api, found):
    verdict = api.get(
        "verdicts", params={"episode_id": D, "consumer": "data", "verdict": "unconsumed"}
    ).json()[0]
    [lost] = api.get("messages", params={"position": verdict["position"]}).json()
    for text, kind in [
        (lost["filename"], "file"),
        (lost["message_id"], "message"),
        (lost["message_id"][:8], "message"),
    ]:
        [row] = found(text)
        assert (row["kind"], row["episode_id"], row["state"]) == (kind, D, "lost")
        assert (row["alert_id"], row["position"]) == (verdict["alert_id"], verdict["position"])
        assert "stf_gen unconsumed by data" in row["outcome"]
        assert verdict["reason"] in row["outcome"]
    [alert] = found(verdict["alert_id"][:6].upper())
    assert (alert["name"], alert["state"]) == (verdict["alert_id"], "open")
    summary, in_incident = alert["outcome"].split("; ")
    assert summary == "4 stf_gen unconsumed by data"
    incident_id = in_incident.removeprefix("in incident ")
    for text in (incident_id, f"incident {incident_id[:9]}"):
        [incident] = found(text)
        assert (*names([incident]), incident["state"]) == (("incident", incident_id, D), "open")
        assert summary in incident["outcome"]


@pytest.mark.parametrize("episode", [B, D, G, AUDITED])
def test_a_file_has_the_stage_that_the_view_files_gives_it(api, found, episode):
    files = api.get("files", params={"episode_id": episode, "limit": 1000}).json()
    for file in {(each["kind"], each["stage"]): each for each in files}.values():
        [row] = found(file["filename"])
        assert row["outcome"].split("; ")[0] == f"reached the stage {file['stage']}"


@pytest.mark.parametrize(
    "text",
    [
        "swf.100019.000123.stf",
        " SWF.100019.000123.STF\n",
        "000123 100019",
        "123 100019",
        "file 'swf.100019.000123.stf',",
        "stf 000123 10001",
        f"000123 {G}",
        "/data/buffer/swf.100019.000123.stf",
    ],
)
def test_a_file_is_found_by_its_words_in_any_order(found, text):
    assert names(found(text))[0] == ("file", "swf.100019.000123.stf", G)


@pytest.mark.parametrize("text", [D, "100018", "run 100018", "0009 operator", "alpha 0009", "datatak 0009"])
def test_an_episode_is_found_by_its_id_its_run_or_its_words(found, text):
    [row] = found(text)
    assert (row["kind"], row["episode_id"], row["state"]) == ("episode", D, "lossy")
    assert "3 stf_ready unconsumed by fastmon" in row["outcome"]


def test_an_agent_a_task_and_a_job_are_found(api, found):
    [gone] = [row for row in found("agent waiter") if row["episode_id"] == MIXED]
    assert (gone["name"], gone["state"], "SIGKILL" in gone["outcome"]) == ("waiter-agent-1", "gone", True)
    assert names(found("fastmon 100019")) == [("agent", "fastmon-agent-operator-35", G)]
    job = api.get("jobs", params={"episode_id": AUDITED}).json()[0]
    assert ("job", job["job_id"], AUDITED) in names(found(job["job_id"]))
    assert ("task", job["task_id"], AUDITED) in names(found(job["task_id"]))


def test_a_common_word_gives_a_bounded_answer_that_says_so(api):
    answer = api.get("find", params={"q": "swf", "limit": 3}).json()
    assert (len(answer["rows"]), answer["more"]) == (3, True)


def test_an_unknown_name_suggests_near_ones(api):
    alert = api.get("alerts").json()[0]
    alert_id, incident_id = alert["alert_id"], alert["incident_id"]
    for text, meant in {
        "stf_datataking-operatr-0009": D,
        "swf.100019.000123.sft": "swf.100019.000123.stf",
        "waitor-agent-1": "waiter-agent-1",
        f"z{alert_id}": alert_id,
        f"{incident_id}z": incident_id,
    }.items():
        answer = api.get("find", params={"q": text}).json()
        assert (answer["rows"], answer["near"][0]) == ([], meant)


def test_any_text_is_only_text(api, found):
    assert names(found(HOSTILE)) == [("episode", HOSTILE, HOSTILE)]
    assert {row["kind"] for row in found(MARKUP)} == {"episode", "agent"}
    for text in (
        "%",
        "_",
        "'",
        "\\",
        "x' | 'swf",
        "!swf",
        "swf & (",
        ":*",
        "\0",
        "é" * 500,
        "\U0010ffff" * 500,
    ):
        assert found(text) == [], text
    for text, cause in (("", "give the text"), (" ", "give the text"), ("x" * 501, "too long")):
        refused = api.get("find", params={"q": text})
        assert (refused.status_code, cause in refused.json()["detail"]) == (422, True)


def test_the_command_prints_rows_or_a_suggestion(filled_url):
    [row] = json.loads(episoded("find", "0009", "operator", "--format", "json", url=filled_url).stdout)
    assert row["episode_id"] == D
    done = episoded("find", D.replace("operator", "operatr"), url=filled_url)
    assert (done.stdout, f"did you mean {D}" in done.stderr) == ("", True)


async def test_python_and_the_database_divide_a_name_into_the_same_words(filled_url):
    async with open_pool(filled_url) as pool:
        for name in (MARKUP, "A.b_C-d/e:f@g~2#h=i,j  k", "ÄÖü.İ.ß", "it's\\a\tb", "---"):
            assert await pool.fetchval("select tsvector_to_array(words_of($1))", name) == sorted(
                words_in(name)
            )


async def test_the_views_use_the_word_indexes(filled_url):
    """They do only while a view's expression is the same as its index's."""
    async with open_pool(filled_url) as pool, snapshot(pool) as db:
        await db.execute("set local enable_seqscan = off; set local enable_indexscan = off")
        plans = [
            line
            for view in ("names", "file_mentions")
            for (line,) in await db.fetch(f"explain select * from episoded.{view} where words @@ 'x & y'")
        ]
    for index in ("episodes_by_words", "messages_by_file_words", "file_rows_by_words"):
        assert any(index in line for line in plans), index


async def test_a_name_may_be_in_several_episodes_or_in_none(story):
    await story.begin()
    await story.tell(
        record(0, "agent_started", "idle-agent-1", namespace="beta"),
        message(1, "stf_gen", filename="same.dat"),
        message(2, "stf_ready", "data-agent-1", filename="same.dat"),
        message(3, "stf_gen", filename="stray.dat", execution_id=None, run_id=None),
        message(4, "stf_gen", filename="same.dat", execution_id="flow-me-2", run_id="8"),
        message(5, "hello", "data-agent-1", execution_id="flow-me-2", run_id="8"),
        watermark(6),
    )
    assert await rows(story.pool, "select count(*) from episodes") == [(2,)]

    async def states(text):
        async with snapshot(story.pool) as db:
            return [(row.episode_id, row.state) for row in (await find(db, text)).rows]

    assert [episode for episode, _ in await states("same.dat")] == ["flow-me-2", "flow-me-1"]
    assert [episode for episode, _ in await states("stray.dat")] == [None]
    assert [episode for episode, _ in await states("same.dat 7")] == ["flow-me-1"]
    assert await states("idle-agent-1") == [(None, "up")]
