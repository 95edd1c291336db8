"""The SDK's own client against the real program, over both transports."""

import json
import os
import subprocess
import sys

import httpx
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from episoded.schemas.errors import InputError
from episoded.view.mcp import user_sql
from episoded.view.mcp.answers import MAX_BYTES, MAX_TEXT
from tests.support.daemon import PROGRAM
from tests.view.support import HOSTILE, MARKUP, B, D, G

TOKEN = "a-token-for-the-test"


async def ask(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    [text] = result.content
    assert json.loads(text.text) == result.structured_content
    assert len(text.text.encode()) < MAX_BYTES + 100
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def drive_every_tool(client):
    tools = (await client.list_tools()).tools
    assert {tool.name for tool in tools} == {
        "find", "episode", "incidents", "agents", "compare", "flows", "views", "sql"
    }  # fmt: skip
    assert all(tool.annotations.read_only_hint and tool.description for tool in tools)

    assert (await ask(client, "find", text="000123 100019"))["rows"][0]["episode_id"] == G
    episode = await ask(client, "episode", episode=100018)
    assert (episode["episode"]["integrity"], len(episode["alerts"])) == ("lossy", 2)
    assert "did you mean" in await refusal(client, "episode", episode=D + "x")
    assert (await ask(client, "episode", episode=HOSTILE))["episode"]["namespace"] == MARKUP
    incidents = await ask(client, "incidents", state="open")
    assert {alert["incident_id"] for alert in episode["alerts"]} <= {
        row["incident_id"] for row in incidents["rows"]
    }
    assert [row["agent"] for row in (await ask(client, "agents", state="gone"))["rows"]] == ["waiter-agent-1"]
    agents = await ask(client, "agents", limit=1)
    assert (len(agents["rows"]), agents["truncated"]) == (1, ["rows"])
    assert (await ask(client, "compare", episode=D, other=B))["rows"][0]["differs"]
    assert sum(row["lost"] for row in (await ask(client, "flows", workflow="stf_datataking"))["rows"]) >= 7
    views = await ask(client, "views")
    assert ("verdicts" in [view["view"] for view in views["views"]], views["truncated"]) == (True, [])
    assert "unconsumed" in (await ask(client, "views", view="verdicts"))["columns"]["verdict"]
    counted = await ask(
        client, "sql", query=f"select count(*) as n, null from messages where episode_id = '{D}';"
    )
    assert (counted["columns"][0], counted["rows"], counted["truncated"]) == ("n", [[90, None]], [])


async def test_on_standard_input_every_tool_works_and_sql_only_reads_a_bounded_answer(filled_url):
    program = StdioServerParameters(
        command=PROGRAM[0], args=[*PROGRAM[1:], "mcp"], env=os.environ | {"EPISODED_DATABASE_URL": filled_url}
    )
    async with Client(program) as client:
        await drive_every_tool(client)
        for query in (
            "delete from gaps",
            "create table mine ()",
            "select 1; select 2",
            "",
            "select $1",
            "selec",
        ):
            assert "SELECT" in (text := await refusal(client, "sql", query=query)) or "$1" in text, query
        assert "permission denied" in await refusal(client, "sql", query="select pg_read_file('PG_VERSION')")
        many = await ask(client, "sql", query="select * from messages", limit=200)
        assert (0 < len(many["rows"]) < 200, many["truncated"]) == (True, ["rows"])
        [[long, huge]] = (await ask(client, "sql", query="select repeat('x', 1000000), 10::numeric ^ 400"))[
            "rows"
        ]
        assert (len(long) <= MAX_TEXT, long[-2:], huge[:3]) == (True, "x…", "100")


async def test_over_http_every_tool_works_behind_the_token_and_the_origin_check(filled_url, serve):
    daemon = serve(filled_url, "--role", "view", env={"EPISODED_TOKEN": TOKEN})
    address, bearer = f"{daemon.address}/mcp", {"Authorization": f"Bearer {TOKEN}"}
    assert httpx.post(address, json={}).status_code == 401
    assert (
        httpx.post(address, json={}, headers=bearer | {"Origin": "http://other.example"}).status_code == 403
    )
    async with httpx2.AsyncClient(headers=bearer, timeout=120) as http:
        async with Client(streamable_http_client(address, http_client=http)) as client:
            await drive_every_tool(client)
        async with Client(streamable_http_client(address, http_client=http), mode="legacy") as client:
            assert (await ask(client, "find", text=D))["rows"][0]["state"] == "lossy"
    assert daemon.stop() == 0
    assert [line for line in daemon.logs() if line["level"] != "info"] == []


async def test_a_slow_query_is_stopped(filled_url, monkeypatch):
    monkeypatch.setattr(user_sql, "TIME_LIMIT_SECONDS", 0.2)
    with pytest.raises(InputError, match="took over"):
        await user_sql.run_query(filled_url, "select pg_sleep(600)", 1)


def test_neither_the_daemon_nor_the_list_of_commands_loads_the_sdk():
    code = "import sys, episoded.daemon.service, episoded.daemon.commands.mcp; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
