"""Reading incidents and acting on them over HTTP."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import pytest
from pydantic import ValidationError

from episoded.consumption.resend.publishers.publisher import Refused
from episoded.daemon.http.actions import action_routes
from episoded.daemon.http.server import make_app
from episoded.daemon.operations.resend import Resender
from episoded.daemon.settings import Settings
from episoded.daemon.wiring import Store
from episoded.view.routes import View
from tests.support.orders import PROFILE, order, step
from tests.support.story import at, message, receipt, record, watermark

READER, WRITER = {"Authorization": "Bearer read"}, {"X-Episoded-Write-Token": "write"}
CASES = [
    ({}, {}, "open", 200),
    ({}, {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}, "open", 200),
    ({}, {"Origin": "http://localhost:3000"}, "open", 403),
    ({}, {"Origin": "null"}, "open", 403),
    ({}, {"Sec-Fetch-Site": "cross-site"}, "open", 403),
    ({}, {"Content-Type": "text/plain"}, "open", 422),
    ({}, {"X-Forwarded-For": "192.0.2.1"}, "off", 403),
    ({"public_url": "https://example.org/flight"}, {}, "off", 403),
    ({"token": "read"}, READER, "off", 403),
    ({"host": "0.0.0.0", "token": "read"}, READER | {"X-Episoded-Write-Token": "read"}, "off", 403),
    ({"host": "0.0.0.0", "token": "read", "write_token": "write"}, READER, "token", 403),
    ({"host": "0.0.0.0", "token": "read", "write_token": "write"}, READER | WRITER, "token", 200),
    ({"write_token": "write"}, WRITER | {"Origin": "https://example.org"}, "token", 403),
]


@asynccontextmanager
async def client_of(story, url, brokers=None, **settings):
    """It calls the application directly, with no socket."""
    store, stop = Store(Settings(**settings), url, story.pool, story.projector, None), asyncio.Event()
    view = View(url, stop)
    app = make_app(store, dict, [view.router, action_routes(store, Resender(store, brokers))])
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://localhost/api"
    ) as client:
        yield client
    stop.set()
    await view.run()


@pytest.fixture
async def incident(story):
    await story.begin(PROFILE)
    await story.tell(*order(0, "o1", 1), *order(1, "o2", 1), watermark(20))
    (incident_id,) = await story.column("select incident_id from incidents")
    return incident_id


async def test_who_may_write(story, database_url, incident):
    for number, (settings, headers, writes, status) in enumerate(CASES):
        async with client_of(story, database_url, **settings) as client:
            said = (await client.get("/actions", headers=headers)).json()["writes"]
            done = await client.post(
                "/actions/ack", json={"target": incident, "by": str(number)}, headers=headers
            )
        is_stored = await story.column("select acknowledged_by from incidents") == [str(number)]
        assert (said, done.status_code, is_stored) == (writes, status, status == 200), (settings, headers)
    with pytest.raises(ValidationError, match="every reader could write"):
        Settings(token="same", write_token="same")


async def test_an_incident_is_read_muted_and_unmuted(story, database_url, incident):
    async with client_of(story, database_url) as client:
        assert (await client.get("/incidents?state=resolved")).json() == []
        (listed,) = (await client.get("/incidents?state=open")).json()
        whole = (await client.get(f"/incidents/{incident}")).json()
        assert [alert["episode_id"] for alert in whole.pop("alerts")] == ["o1", "o2"]
        assert whole.pop("resends") == []
        assert whole == listed

        for length, muted in (("2h", True), (0, False)):
            assert (await client.post("/actions/mute", json={"target": incident, "for": length})).is_success
            assert await story.column("select muted from alerts") == [muted] * 2
        slip = await client.post("/actions/mute", json={"target": incident, "for": "soon"})
        assert (slip.status_code, "write a duration" in slip.text) == (422, True)

        near = incident.replace("inc-", "inc-z")
        for unknown in (
            await client.get(f"/incidents/{near}"),
            await client.post("/actions/ack", json={"target": near}),
        ):
            assert (unknown.status_code, f"did you mean {incident}" in unknown.text) == (404, True)


class Broker:
    """Takes messages, and answers those that are named in `answers` with that error."""

    def __init__(self, **answers):
        self.taken, self.last, self.answers = [], None, answers

    @asynccontextmanager
    async def __call__(self):
        yield self.publish

    async def publish(self, message):
        name = json.loads(message.body)["order"]
        if name in self.answers:
            raise self.answers.pop(name)
        self.taken.append(name)
        self.last = message


def episodes(answer):
    lists = {
        name: rows
        for name, rows in answer.items()
        if name in ("messages", "skipped", "sent", "unknown", "not_sent")
    }
    return {name: " ".join(row["episode_id"] for row in rows) for name, rows in lists.items() if rows}


async def test_a_resend_sends_just_its_plan_and_says_what_did_not_go(story, database_url, incident):
    broker, asked = (
        Broker(o4=Refused("no room"), o5=TimeoutError()),
        {"target": incident, "by": "ann", "note": "fixed"},
    )
    await story.tell(*(step(20 + n, f"o{n}", "placed") for n in (3, 4, 5)), watermark(40))

    async def post(confirm=False):
        return await client.post("/actions/resend", json=asked | {"confirm": confirm})

    async with client_of(story, database_url, {"kafka": broker}) as client:
        assert (await client.get("/actions")).json()["resend"] is False
        assert (await post((await post()).json()["plan_id"])).status_code == 403

    async with client_of(
        story, database_url, {"kafka": broker}, resend={"enabled": True, "rate": 1000}
    ) as client:
        plan = (await post()).json()
        assert (episodes(plan), broker.taken) == ({"messages": "o1 o2 o3 o4 o5"}, [])
        await story.tell(
            step(41, "o2", "billed"), step(41, "o2", "shipped"), step(41, "o6", "placed"), watermark(55)
        )
        result = (await post(plan["plan_id"])).json()
        assert episodes(result) == {"sent": "o1 o3", "skipped": "o2", "not_sent": "o4 o5"}
        assert "no room" in result["error"]
        assert (await post(plan["plan_id"])).status_code == 409

        plan = (await post()).json()
        assert episodes(plan) == {"messages": "o4 o5 o6", "skipped": "o1 o2 o3"}
        assert episodes((await post(plan["plan_id"])).json()) == {
            "sent": "o4",
            "unknown": "o5",
            "not_sent": "o6",
        }
        plan = (await post()).json()
        assert "could be a second copy" in plan["messages"][0]["note"]
        assert "could arrive twice" in plan["warnings"][0]
    assert broker.taken == ["o1", "o3", "o4"]
    await story.projector.rebuild()
    assert await story.rows(
        "select episode_id, outcome, resent_by, reason from resends order by resent_at"
    ) == [
        (name, outcome, "ann", "fixed")
        for name, outcome in (
            ("o1", "sent"),
            ("o3", "sent"),
            ("o4", "refused"),
            ("o4", "sent"),
            ("o5", "unknown"),
        )
    ]


async def test_a_message_of_a_work_queue_is_resent_from_the_record_that_encloses_it(story, database_url):
    await story.begin(PROFILE)
    body, queue = '{ "type":"placed", "order":"o1", "for":"Zoë" }', {"destination": "/queue/billing"}
    await story.tell(record(0, "message_sent", "shop", body=body, **queue), watermark(20))
    brokers = {"kafka": Broker(), "stomp": Broker()}
    async with client_of(story, database_url, brokers, resend={"enabled": True}) as client:
        plan = (await client.post("/actions/resend", json={"target": "o1"})).json()
        assert "without their headers" in plan["warnings"][0]
        assert "may still hold the originals" in plan["warnings"][1]
        await client.post("/actions/resend", json={"target": "o1", "confirm": plan["plan_id"]})
    assert brokers["stomp"].last[:3] == ("/queue/billing", body.encode(), [])


async def test_the_plan_tells_listeners_that_ignore_a_type_from_those_that_act(story, database_url):
    agents = {kind: f"{kind}-agent-me-1" for kind in ("data", "fastmon", "processing", "stf_processing")}
    run = {"execution_id": "stf_datataking-me-1"}
    lost = message(1, "stf_gen", filename="a", sequence=1, **run)
    await story.begin()
    await story.tell(
        *(record(-1, "agent_started", name, subscriptions=["/topic/main"]) for name in agents.values()),
        message(0, "run_imminent", **run),
        lost,
        receipt(2, lost, agents["processing"]),
        receipt(2, lost, agents["stf_processing"], "received", finished_at=at(2).isoformat()),
        watermark(32),
    )
    async with client_of(story, database_url, resend={"destinations": ["/topic/main"]}) as client:
        plan = (await client.post("/actions/resend", json={"target": run["execution_id"]})).json()
    assert {each["kind"]: each["ignores"] for each in plan["listeners"]} == {
        "fastmon": "by the profile, it does not act on stf_gen",
        "processing": None,
        "stf_processing": "it has received stf_gen before, with no sign of acting",
    }
