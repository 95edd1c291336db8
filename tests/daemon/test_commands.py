"""The commands, as users run them."""

import csv
import io
import json
import re
import tomllib

import pytest

from episoded.daemon.settings import load_settings
from tests.support.daemon import episoded
from tests.support.database import create_database, drop_database
from tests.support.recordings import frames, recording

HOSTILE = {
    "msg_type": "=cmd()",
    "sender": "\x1b[2J[bold]<b>",
    "execution_id": "x-1",
    "timestamp": "2026-01-01T00:00:00Z",
}


@pytest.fixture(scope="module")
def url(server_url, tmp_path_factory):
    """Begins with no schema, so the first command migrates."""
    url = create_database(server_url)
    hostile = tmp_path_factory.mktemp("files") / "hostile.jsonl"
    hostile.write_text(json.dumps(HOSTILE) + '\n{"cut": ')
    done = episoded("import", recording("d"), hostile, url=url)
    assert "line 2 of hostile.jsonl is cut off" in done.stderr
    assert "92 new, in 2 episodes; 1 unreadable" in done.stderr
    yield url
    drop_database(server_url, url)


def test_episodes_are_listed_as_one_json_array(url):
    listed = json.loads(episoded("episodes", "--format", "json", "--namespace", "alpha", url=url).stdout)
    assert [(row["run_id"], row["message_count"], row["open_alerts"]) for row in listed] == [
        ("100018", 90, 2)
    ]


def test_users_text_stays_text_in_tables_and_csv(url):
    query = "select msg_type, sender, -1 as number from messages where episode_id = 'x-1'"
    assert r"=cmd()    \x1b[2J[bold]<b>      -1" in episoded("sql", query, url=url).stdout
    table = list(csv.reader(io.StringIO(episoded("sql", query, "--format", "csv", url=url).stdout)))
    assert table[1] == ["'=cmd()", HOSTILE["sender"], "-1"]


def test_json_is_strict_and_keeps_every_column(url):
    query = (
        "select 'NaN'::float8 a, 1.50 a, '2 min'::interval b, '\\xff'::bytea as c, '{\"k\": [1]}'::jsonb as d"
    )
    printed = episoded("sql", query, "--format", "json", url=url).stdout
    assert json.loads(printed) == [{"a": None, "a_2": 1.5, "b": 120, "c": "\\xff", "d": {"k": [1]}}]


def test_with_no_query_psql_opens_on_the_views(url):
    assert re.search(r"\b91\b", episoded("sql", url=url, input="select count(*) from messages").stdout)


def test_an_export_by_run_number_holds_the_frames_as_recorded(url):
    lines = episoded("export", "100018", "--format", "recording", url=url).stdout.splitlines()
    exported = [json.loads(line) for line in lines]
    assert [(f["body"], f["headers"]) for f in exported] == [(f["body"], f["headers"]) for f in frames("d")]


def test_a_rebuild_by_another_profile_judges_history_again(database_url, tmp_path):
    (tmp_path / "none.toml").write_text("")
    episoded("import", "-", url=database_url, input="\n".join(map(json.dumps, frames("d"))))
    episoded("rebuild", "--profile", tmp_path / "none.toml", url=database_url)
    assert episoded("sql", "select * from alerts", "--format", "json", url=database_url).stdout == "[]\n"


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["import", "absent.jsonl"], {}, "absent.jsonl: No such file"),
        (["import", recording("d").parents[3] / "LICENSE"], {}, "holds no JSON objects"),
        (["import", recording("d").parents[3] / "examples/orders.jsonl"], {}, "nothing with a msg_type"),
        (["sql", "delete from episoded_state.messages"], {}, "read-only"),
        (["sql", "select 1; commit; select 2"], {}, "multiple commands"),
        (["sql", "select nothing from episodes"], {}, 'column "nothing" does not exist'),
        (["export", "100019", "--format", "recording"], {}, "did you mean 100018"),
        (["episodes", "--format", "xml"], {}, "xml"),
        (["episodes"], {"EPISODED_PORT": "many"}, "port: Input should be a valid integer"),
        (["episodes", "--config", "absent.toml"], {}, "cannot read absent.toml"),
        (["episodes"], {"EPISODED_DATABASE_URL": "postgresql://me:hush@127.0.0.1:1/x"}, "127.0.0.1:1"),
        (
            ["episodes"],
            {"EPISODED_DATABASE_URL": "postgresql://127.0.0.1:1/x?password=a@hush"},
            "cannot connect",
        ),
        (["serve", "--host", "0.0.0.0"], {}, "set EPISODED_TOKEN"),
        (["serve"], {"EPISODED_PROFILE": "absent"}, 'no profile "absent"'),
    ],
)
def test_a_mistake_gets_one_line_that_names_its_cause(url, arguments, variables, cause):
    done = episoded(*arguments, url=url, env=variables, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert cause in done.stderr
    assert "hush" not in done.stderr


def test_init_writes_settings_that_load_and_keeps_an_existing_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("EPISODED_CONFIG", raising=False)
    defaults = load_settings()
    episoded("init")
    assert load_settings() == defaults
    uncommented = tomllib.loads(re.sub("(?m)^# ", "", (tmp_path / "episoded.toml").read_text()))
    assert uncommented.keys() == type(defaults).model_fields.keys()
    assert "exists" in episoded("init", check=False).stderr
