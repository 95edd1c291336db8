"""`episoded import` on dumps and on times, through the real command."""

import json

from tests.support.daemon import episoded

PROFILE = """
[fields]
msg_type = "$destination"
execution_id = "$key"
[[times]]
field = "at"
"""


def test_dumps_take_their_topics_and_unreadable_times_are_reported(database_url, tmp_path):
    files = {
        "profile.toml": PROFILE,
        "placed.txt": "CreateTime:1785700800000\tPartition:0\tOffset:4\tNO_HEADERS\tA\t{}\n",
        "billed.csv": 'timestamp,partition,offset,key,value\n2026-08-02 20:00:01,0,9,A,{}\nlater,0,10,A,"{""n"":2}"\n',
        "swapped.jsonl": '{"msg_type": "placed", "at": "02/03/2026 09:00"}',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def run(*arguments):
        variables = {"EPISODED_PROFILE": "profile.toml"}
        return episoded(*arguments, url=database_url, env=variables, cwd=tmp_path, check=False)

    assert "give it with --topic" in run("import", "placed.txt").stderr
    refused = run("import", "swapped.jsonl")
    assert refused.returncode == 2
    assert "line 1 has the time '02/03/2026 09:00'" in refused.stderr
    done = run("import", "--topic", "placed", "--topic", "billed", "placed.txt", "billed.csv")
    assert "line 3 has the time 'later'" in done.stderr
    query = (
        "select episode_id, msg_type, extract(epoch from sent_at)::int as at from messages order by position"
    )
    assert [tuple(row.values()) for row in json.loads(run("sql", "--format", "json", query).stdout)] == [
        ("A", "placed", 1785700800),
        ("A", "billed", 1785700801),
        ("A", "billed", 1785700801),
    ]
