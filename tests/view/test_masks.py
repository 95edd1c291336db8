"""Masked values are in nothing that the pages or an assistant can ask for."""

import json

import httpx
from mcp import Client

from episoded.store.embedded.reader import reader_url
from episoded.view.api.lists import LISTINGS
from episoded.view.api.timeline import Part
from episoded.view.mcp.user_sql import run_query
from tests.episodes.test_masks import MASKED, recording
from tests.view.test_mcp import ask, refusal

_ORIGINALS = "select encode(body, 'escape') from episoded_log.events"


async def test_no_route_or_tool_gives_a_masked_value(story, database_url, serve):
    await story.import_(recording(), profile=MASKED)
    [episode] = await story.column("select episode_id from episodes")
    incidents = await story.column("select incident_id from incidents")
    names = [episode, "mailer", *incidents, *await story.column("select message_id from messages")]
    address = serve(database_url, "--role", "view").address
    routes = [
        *(listing.view for listing in LISTINGS),
        *("status", "workflows", "flows", "now/running", "now/agents", "now/traffic", "choices/episodes"),
        *(f"{route}?episode={episode}" for route in ("flows", "compare", *(f"timeline/{p}" for p in Part))),
        f"compare?episode={episode}&other={episode}",
        *(f"incidents/{name}" for name in incidents),
        *(f"find?q={name}" for name in (*names, "secre", "secretorde")),
    ]
    with httpx.Client(base_url=f"{address}/api/", timeout=60) as api:
        answers = {route: api.get(route).raise_for_status().text for route in routes}
        for name in incidents:
            answers[name] = api.post("actions/resend", json={"target": name}).raise_for_status().text
        assert api.get("find", params={"q": "SECRETorder"}).json()["rows"] == []
    async with Client(f"{address}/mcp") as client:
        for tool, arguments in {
            "find": {"text": episode},
            "episode": {"episode": episode},
            "compare": {"episode": episode},
            "incidents": {},
            "agents": {},
            "flows": {},
        }.items():
            answers[f"tool {tool}"] = json.dumps(await ask(client, tool, **arguments))
        assert "episoded grant" in await refusal(client, "sql", query=_ORIGINALS)
    reader = await reader_url(story.pool, database_url)
    answers["tool sql"] = json.dumps(await run_query(reader, "select payload from messages", 50))

    assert [route for route, answer in answers.items() if "secret" in answer.lower()] == []
    assert all("masked_" in answers[route] for route in (f"find?q={episode}", "tool episode", "tool sql"))
