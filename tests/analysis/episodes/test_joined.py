"""An episode with its source, and the two commands."""

import json

import pytest

from episoded.analysis.episodes.report import analyze_episode
from episoded.analysis.episodes.report_data import read_report_data
from episoded.analysis.episodes.rules import RULES
from episoded.analysis.findings import analysis_json
from episoded.analysis.source import read_project
from episoded.store.database import open_pool
from tests.support.daemon import episoded
from tests.support.database import create_database, drop_database, run
from tests.support.findings import NOW, assert_valid
from tests.support.scenes import Scene, play
from tests.support.source_projects import write_project
from tests.support.story import Story

AGENT = """\
import json, logging
log = logging.getLogger(__name__)
class Agent:
    def start(self):
        self.conn.subscribe(destination="{listens}", id=1)
    def on_message(self, frame):
        message = json.loads(frame.body)
        if message["msg_type"] == "stf_gen":
            self.take(message)
        elif message["msg_type"] == "end_run":
            print(message["{total}"])
    def take(self, message):
        self.announce({{"msg_type": "stf_ready", "run_id": message["run_id"], {fields}}})
        log.info("Successfully announced the file")
    def announce(self, reply):
        try:
            self.conn.send(destination="/topic/epictopic", body=json.dumps(reply))
        except Exception as error:
            log.error(f"Could not reach the broker: {{error}}")
"""
RUNNER = """\
import json, subprocess, time
def main(conn):
    subprocess.Popen(["agents"])
    time.sleep(2)
    ids = {"execution_id": "x", "run_id": "1"}; totals = {"total_stf_files": 1, "total_stf_size": 1}
    conn.send(destination="/topic/epictopic", body=json.dumps({"msg_type": "stf_gen", "filename": "f", **ids}))
    conn.send(destination="/topic/epictopic", body=json.dumps({"msg_type": "end_run", **totals, **ids}))
    conn.send(destination="/queue/audit", body=json.dumps({"msg_type": "note", **ids}))
"""
FILES = {
    "runner/main.py": RUNNER,
    "agents/one.py": AGENT.format(listens="/topic/epictopic", total="total_files", fields='"filename": "f"'),
    "agents/other.py": AGENT.format(listens="/topic/epictopic", total="total_size", fields='"dataset": "d"'),
    "agents/sorter.py": AGENT.format(listens="/queue/sorting", total="run_id", fields='"sorted": 1'),
}


def faulty():
    s = Scene()
    s.registered("daq_simulator", listens=["/queue/workflow_control"])
    s.registered("data", born=15)
    s.registered("sorter", listens=["/queue/sorting"])
    s.file(10, None)
    s.file(20, None)
    s.send(21, "stf_ready", "data", filename=s.filename(20), execution_id=None)
    s.send(30, "note")
    s.events[-1] = s.events[-1]._replace(destination="/queue/audit")
    s.log(40, "ERROR", "Could not reach the broker: refused")
    return s.end()


@pytest.fixture(scope="module")
def stored(server_url, template):
    """A database with a faulty episode, and one in which nothing happened."""

    async def fill():
        async with open_pool(url) as pool:
            await play(Story(pool), *scenes)

    url, scenes = create_database(server_url, template), (faulty(), Scene())
    run(fill())
    yield url, *scenes
    drop_database(server_url, url)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("project"), FILES)


async def joined(url, scene, root):
    async with open_pool(url) as pool:
        report = analyze_episode(await read_report_data(pool, scene.id), NOW, read_project([root]))
    return list(zip(report.analysis.findings, report.details.findings, strict=True))


async def test_a_lost_message_names_its_sender_and_the_handler_of_the_agent_that_ran(stored, root):
    found = await joined(*stored[:2], root)
    ((lost, detail),) = [pair for pair in found if pair[1].rule == "sent-before-consumer"]
    assert [(at.file, at.line) for at in detail.locations] == [("runner/main.py", 6), ("agents/one.py", 12)]
    assert lost.affected_functions == ["main", "Agent.take"]
    assert "data's handler of stf_gen is at agents/one.py:12" in lost.evidence


async def test_a_failed_handler_is_the_first_location_of_its_finding(story, root):
    s = Scene()
    s.file(10)
    s.receipt(21, s.file(20, None), "failed", error="disk full")
    await play(story, s.end())
    report = analyze_episode(await read_report_data(story.pool, s.id), NOW, read_project([root]))
    (detail,) = [one for one in report.details.findings if one.rule == "handler-failed"]
    assert [(at.file, at.line) for at in detail.locations] == [("agents/one.py", 12), ("runner/main.py", 6)]


async def test_findings_from_code_are_confirmed_by_the_episode_that_shows_them(stored, root):
    url, shown, quiet = stored
    found = await joined(url, shown, root)
    confirmed = {(detail.rule, detail.locations[0].file) for _, detail in found if detail.confirmed}
    assert {pair for pair in confirmed if pair[0] != "swallowed-then-success"} == {
        ("destination-without-sender", "agents/sorter.py"),
        ("destination-without-listener", "runner/main.py"),
        ("sleep-as-synchronisation", "runner/main.py"),
        ("correlation-id-lost", "agents/one.py"),
        ("payload-key-never-sent", "agents/one.py"),
    }
    assert ("swallowed-then-success", "agents/one.py") in confirmed
    rules = {finding.id: detail.rule for finding, detail in found}
    assert {rules[f.id]: rules[f.cascades_from] for f, _ in found if f.cascades_from} == {
        "listens-where-nothing-is-sent": "destination-without-sender",
        "sent-before-consumer": "sleep-as-synchronisation",
        "completed-with-losses": "sent-before-consumer",
        "no-execution-id": "correlation-id-lost",
    }
    unconfirmed = await joined(url, quiet, root)
    assert {rule for rule, _ in confirmed} < {detail.rule for _, detail in unconfirmed}
    assert not any(detail.confirmed for _, detail in unconfirmed)


async def test_what_the_episode_shows_is_ranked_before_what_is_only_in_the_source(stored, root):
    async with open_pool(stored[0]) as pool:
        report = analyze_episode(await read_report_data(pool, stored[1].id), NOW, read_project([root]))
    assert_valid(json.loads(analysis_json(report)))
    on_episodes = {rule.id for rule in RULES.rules}
    shown = [bool(one.confirmed) or one.rule in on_episodes for one in report.details.findings]
    assert shown == sorted(shown, reverse=True)
    assert any(one.lowered_from for one in report.details.findings[sum(shown) :])


async def test_a_sender_in_the_source_clears_a_listener(stored, tmp_path):
    fed = FILES | {"runner/main.py": RUNNER.replace("/queue/audit", "/queue/sorting")}
    found = await joined(*stored[:2], write_project(tmp_path, fed))
    assert not {"listens-where-nothing-is-sent", "destination-without-sender"} & {d.rule for _, d in found}


def test_analyze_writes_a_valid_report_with_the_steps_of_the_episode(stored, tmp_path):
    url, scene, _ = stored
    done = episoded("analyze", scene.run, "--output", tmp_path, "--format", "json", url=url)
    assert json.loads(done.stdout)[0]["rule"] == "sent-before-consumer"
    assert_valid(json.loads((tmp_path / "stf-datataking-analysis.json").read_text()))
    report = "".join((tmp_path / f"stf-datataking-{part}.md").read_text() for part in ("analysis", "method"))
    for part in (
        "F1 --> F2",
        "| stf_gen to data | confirmed | confirmed | refuted |",
        "no task of it was read",
    ):
        assert part in report


def test_an_unknown_episode_gets_near_matches_and_nothing_is_written(stored, tmp_path):
    url, scene, _ = stored
    done = episoded(
        "audit", scene.id.replace("taking", "takng"), "-o", tmp_path / "out", url=url, check=False
    )
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert f"did you mean {scene.id}" in done.stderr


def test_an_audit_fills_one_folder_hides_secrets_and_can_be_repeated(stored, tmp_path):
    url, scene, _ = stored
    secret = "Could not reach the broker"
    write_project(tmp_path, FILES)
    words = ["audit", scene.id, "--source", ".", "--profile", "swf", "--now", "2026-04-07T12:00:00Z"]

    def audit():
        episoded(*words, url=url, cwd=tmp_path, env={"BROKER_PASSWORD": secret})
        made = (path for path in tmp_path.rglob("*") if path.is_file())
        return {
            name: path.read_text() for path in made if (name := str(path.relative_to(tmp_path))) not in FILES
        }

    written = audit()
    assert {name.removeprefix("reports/audit/") for name in written} == {
        *(f"stf-datataking-{part}" for part in ("analysis.json", "analysis.md", "details.json", "issues.md")),
        "stf-datataking-method.md",
        *(f"duplication/{part}" for part in ("detections.jsonl", "report.md", "findings.json")),
    }
    scan = json.loads(written["reports/audit/duplication/findings.json"])
    assert {finding["value"] for finding in scan["findings"]} == {"stf_gen", "end_run"}
    drafts = written["reports/audit/stf-datataking-issues.md"]
    assert "sent before data had started" in drafts
    assert secret not in drafts
    assert audit() == written
