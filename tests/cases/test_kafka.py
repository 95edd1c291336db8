"""The shapes in which Kafka systems come. Each kind has its plain case first, and then variations."""

import tomllib

import pytest

from episoded.schemas.profile import Profile
from tests.cases.traffic import Case, expect, on, report, shop, takes, typed

B_IS_LOST = ["B placed unconsumed"]
STEPS = [(0, "placed", "A"), (1, "billed", "A"), (2, "placed", "B")]
LANES = "select participant_id from participants where episode_id = 'A' order by lane"
REDELIVERY = "[redelivery]\nretries = ['*.retry']\ndead_letters = ['*.dlq']\nerror = '$header.error'\n"
KINDS = "[agents]\nkinds = ['^([a-z]+)-']\n"

SELECTORS = {
    "the topic is the type": Case(
        shop(msg_type="'$destination'"),
        [on(s, name, order=order, n=s) for s, name, order in STEPS],
        "A B",
        B_IS_LOST,
        {
            LANES: ["billing"],
            "select lane from messages order by sent_at": ["to placed", "billing", "to placed"],
        },
    ),
    "part of the topic is the type, and the bodies are equal": Case(
        shop(
            expect(),
            "[senders]\n'*.placed.*' = 'shop'\nbilled = 'billing'",
            msg_type=r"{ field = '$destination', pattern = '^prod\.(\w+)\.v\d$' }",
        ),
        [on(s, f"prod.{name}.v{s}", order=order) for s, name, order in STEPS],
        "A B",
        B_IS_LOST,
        {LANES: ["shop", "billing"]},
    ),
    "the topic and a status are the type": Case(
        shop(
            expect("order.NEW", reply="['payment.OK', 'payment.REFUSED']"),
            msg_type="{ join = ['$destination', 'status'] }",
            episodes="",
        ),
        [
            *(on(0, "order", order=n, status="NEW") for n in (1, 2, 3)),
            on(1, "payment", order="1", status="OK"),
            on(1, "payment", order=2, status="REFUSED"),
            on(1, "payment", order=3, status="WAITING"),
        ],
        "1 2 3",
        ["3 order.NEW unconsumed"],
    ),
    "a header is the type": Case(
        shop(msg_type="'$header.event_type'"),
        [on(s, "shop", headers={"event_type": name}, order=order, n=s) for s, name, order in STEPS],
        "A B",
        B_IS_LOST,
    ),
    "a class name in a header is the type, and the bodies are equal": Case(
        shop(msg_type=r"{ field = '$header.__TypeId__', pattern = '(\w+)$' }"),
        [on(s, "shop", headers={"__TypeId__": f"com.shop.{name}"}, order=order) for s, name, order in STEPS],
        "A B",
        B_IS_LOST,
    ),
    "the key is the order": Case(
        shop(expect(match="{ '$key' = '$key' }"), execution_id="'$key'"),
        [on(s, name, key=order, type=name, n=s) for s, name, order in STEPS],
        "A B",
        B_IS_LOST,
    ),
    "the key is a binary number, and every order has the same bodies": Case(
        shop(expect(match="{ '$key' = '$key' }"), execution_id="'$key'"),
        [on(s, name, key=ord(order).to_bytes(8), type=name) for s, name, order in STEPS],
        "65 66",
        ["66 placed unconsumed"],
    ),
    "the reply has in its key what the message has in its body": Case(
        shop(expect(match="{ '$key.id' = 'order' }"), execution_id="['order', '$key.id']"),
        [typed(0, "placed", "A"), on(1, "billed", key='{"id": "A"}', type="billed"), typed(2, "placed", "B")],
        "A B",
        B_IS_LOST,
    ),
    "a header ties messages together": Case(
        shop(expect(match=None), execution_id="'$header.correlation_id'"),
        [on(s, name, headers={"correlation_id": order}, type=name, n=s) for s, name, order in STEPS],
        "A B",
        B_IS_LOST,
    ),
    "a trace ties messages together, and the lost one is first": Case(
        shop(expect(match=None), execution_id=r"{ field = '$header.traceparent', pattern = '^00-(\w+)-' }"),
        [
            on(s, name, headers={"traceparent": f"00-{trace}-{s}-01"}, type=name)
            for s, name, trace in [(0, "placed", "B"), (1, "placed", "A"), (2, "billed", "A")]
        ],
        "A B",
        B_IS_LOST,
    ),
    "a count reads headers": Case(
        shop(
            "[[count]]\nmessage = 'part'\nsequence = '$header.number'",
            "total = { message = 'billed', field = '$header.parts' }",
        ),
        [
            typed(0, "placed", "A"),
            *(typed(n, "part", "A", headers={"number": str(n)}) for n in (1, 3)),
            typed(5, "billed", "A", headers={"parts": "4"}),
        ],
        "A",
        also={"select sequence from missing_messages order by 1": [2, 4]},
    ),
    "a message joins by a payment's id": Case(
        shop(
            expect("pay", reply="'paid'"),
            msg_type="'$destination'",
            episodes="links = ['payment', 'parcel']",
        ),
        [
            *(on(0, "pay", order=n) for n in (1, 2)),
            on(1, "paid", order=1, payment=2),
            on(2, "assign", parcel=1),
            on(3, "refund", payment=2),
            on(4, "paid", order=2, payment=1),
        ],
        "1 2",
        also={
            "select episode_id from messages where destination in ('assign', 'refund') order by sent_at": [
                None,
                "1",
            ]
        },
    ),
    "a reply names only the request's id": Case(
        shop(
            expect(match="{ '$header.in_reply_to' = '$header.id' }"),
            episodes="links = [['$header.id', '$header.in_reply_to']]",
        ),
        [
            typed(0, "placed", "A", headers={"id": "r1"}),
            typed(0, "placed", "B", headers={"id": "r2"}),
            on(1, "replies", headers={"in_reply_to": "r1"}, type="billed"),
        ],
        "A B",
        B_IS_LOST,
    ),
}

REPLIES = {
    "nobody signs": Case(shop(), [typed(0, "placed", "A"), typed(1, "billed", "A")], "A"),
    "the wrong agent signs the reply": Case(
        shop(),
        [typed(0, "placed", "B"), typed(1, "billed", "B", sender="shop")],
        "B",
        B_IS_LOST,
    ),
    "either of two replies": Case(
        shop(expect(reply="['billed', 'declined']")),
        [
            *(typed(0, "placed", order, sender="shop") for order in "ABC"),
            typed(1, "billed", "A", sender="billing"),
            typed(3, "declined", "C", sender="billing"),
        ],
        "A B C",
        B_IS_LOST,
    ),
    "any reply, but not the message sent again": Case(
        shop(expect(reply="'*'")),
        [typed(0, "placed", "A"), typed(1, "held", "A"), typed(2, "placed", "B"), typed(3, "placed", "B")],
        "A B",
        B_IS_LOST * 2,
    ),
    "an earlier reply does not serve": Case(
        shop(expect("ask", "worker", "'answer'")),
        [
            *(typed(s, "ask", "A", sender="planner", turn=s) for s in (1, 200)),
            typed(2, "answer", "A", sender="worker"),
            typed(260, "billed", "A"),
        ],
        "A",
        ["A ask unconsumed"],
        {
            "select payload ->> 'turn' from verdicts join messages using (position) where alert_id is not null": [
                "200"
            ]
        },
    ),
    "an earlier reply does not serve in a quick conversation": Case(
        shop(expect("ask", "worker", "'answer'")),
        [typed(0, "ask", "A", turn=1), typed(0.1, "answer", "A"), typed(0.2, "ask", "A", turn=2)],
        "A",
        ["A ask unconsumed"],
    ),
    "a reply is captured just before its message": Case(
        shop(episodes=""), [typed(1, "placed", "A"), typed(0.8, "billed", "A")], "A"
    ),
    "one reply for two": Case(
        shop(expect("charge", reply="'charged'", each=True)),
        [typed(1, "charge", "A", part=1), typed(2, "charged", "A", part=1), typed(3, "charge", "A", part=2)],
        "A",
        ["A charge unconsumed"],
    ),
    "two equal replies for three that were all open": Case(
        shop(expect("charge", reply="'charged'", each=True)),
        [*(typed(n, "charge", "A", part=n) for n in (1, 2, 3)), *(typed(s, "charged", "A") for s in (4, 5))],
        "A",
        ["A charge unconsumed"],
        {
            "select payload ->> 'part' from verdicts join messages using (position) where alert_id is not null": [
                "3"
            ]
        },
    ),
    "the consumer neither answers nor records": Case(
        shop(expect(consumer="mailer", reply=None)), [typed(0, "placed", "A")], "A", ["A placed unknown"]
    ),
    "the reply cannot be read": Case(
        shop(),
        [typed(0, "placed", "A"), typed(1, "billed", "A") | {"body": '{"type": "billed", "order": "A'}],
        "A",
        ["A placed unknown"],
    ),
}

ATTEMPTS = {
    "the start is sent twice": Case(
        shop(), [typed(0, "placed", "A"), typed(0.2, "placed", "A"), typed(1, "billed", "A")], "A"
    ),
    "the start is sent again after its reply, and the reply too": Case(
        shop(expect(each=True)),
        [typed(s, name, "A") for s, name in [(0, "placed"), (1, "billed"), (2, "billed"), (30, "placed")]],
        "A",
    ),
    "a retry succeeds, and another is dead-lettered": Case(
        shop(REDELIVERY, expect()),
        [
            *(typed(s, "placed", order) for s, order in [(0, "A"), (20, "B")]),
            *(typed(s, "placed", order, "placed.retry") for s, order in [(2, "A"), (22, "B")]),
            typed(4, "billed", "A"),
            typed(24, "placed", "B", "placed.dlq", headers={"error": "card service timed out"}),
        ],
        "A B",
        ["B placed failed"],
        {"select count(*) from verdicts where reason like '%card service timed out%'": [1]},
    ),
    "retry topics as Spring names them, where the topic is the type and the key the order": Case(
        shop(
            "[redelivery]\nretries = ['*-retry-*']\ndead_letters = ['*-dlt']",
            "error = '$header.kafka_exception-message'",
            expect(match="{ '$key' = '$key' }"),
            msg_type="'$destination'",
            execution_id="'$key'",
        ),
        [
            *(
                on(s, topic, key, total=5)
                for key in "ABC"
                for s, topic in [(0, "placed"), (8, "placed-retry-0")]
            ),
            on(16, "placed-retry-1", "A", total=5),
            on(17, "billed", "A", total=5),
            on(9, "placed-dlt", "C", {"kafka_exception-message": "no stock"}, total=5),
        ],
        "A B C",
        [*B_IS_LOST, "C placed failed"],
        {"select episode_id from verdicts where reason like '%no stock%'": ["C"]},
    ),
    "copies count their attempts in the body, and share one dead-letter topic": Case(
        shop("[redelivery]\nretries = ['retry']\ndead_letters = ['dead']\nerror = 'why'", expect()),
        [
            typed(0, "placed", "B"),
            typed(2, "placed", "B", "retry", attempt=1),
            typed(4, "placed", "B", "dead", attempt=2, why="no stock"),
        ],
        "B",
        ["B placed failed"],
    ),
}

REGISTRY_PREFIX = b"\0\0\0\0\x09"
OWN_TYPES = {
    "a schema's id comes before the JSON": Case(
        shop(expect(consumer="*")),
        [typed(s, name, order, prefix=REGISTRY_PREFIX) for s, name, order in STEPS],
        "A B",
        B_IS_LOST,
    ),
    "a schema's id looks like JSON": Case(
        shop(),
        [typed(s, name, order, prefix=b'\0\0\0{"') for s, name, order in STEPS],
        "A B",
        B_IS_LOST,
    ),
    **{
        f"the system has its own {name}": Case(
            shop(expect(name, "worker", "'done'"), msg_type="'msg_type'", episodes=f"starts = ['{name}']"),
            [
                on(0, "agents", msg_type=name, order="A", sender="planner", **fields),
                on(1, "agents", msg_type="done", order="A", sender="worker"),
                on(2, "agents", msg_type=name, order="B", sender="planner", **fields),
            ],
            "A B",
            [f"B {name} unconsumed"],
            {"select count(*) from rejects": [0]},
        )
        for name, fields in [
            ("task_submitted", {"goal": "summarise"}),
            ("agent_started", {"timestamp": "2026-03-02T12:00:00Z"}),
        ]
    },
}


def replicas(crashed_says=()):
    """Two replicas record their work. One raises an error, and the other is killed inside a handler."""
    fine, sink, raises, crash = (
        typed(s, "placed", name) for s, name in enumerate(["A", "B", "C", "D"], start=1)
    )
    return [
        *(report(0, "agent_started", f"billing-{n}", heartbeat_seconds=3, pid=n) for n in (1, 2)),
        *(report(s, "agent_heartbeat", "billing-2") for s in range(3, 50, 3)),
        report(3, "agent_heartbeat", "billing-1"),
        *(fine, takes(1.1, fine, "billing-1"), typed(1.2, "billed", "A")),
        *(sink, takes(2.1, sink, "billing-2", "received", finished_at="2026-03-02T12:00:02.2Z")),
        *(raises, takes(3.1, raises, "billing-2", "failed", error="ValueError: bad card")),
        *(crash, takes(4.1, crash, "billing-1", "received"), *crashed_says),
    ]


OUTAGES = {
    "a replica is killed inside its handler": Case(
        shop(KINDS, expect(reply=None)), replicas(), "A B C D", ["C placed failed", "D placed failed"]
    ),
    "a replica's launcher reports that it was killed": Case(
        shop(KINDS, expect(reply=None)),
        replicas([report(4.3, "agent_exited", "billing-1", signal="SIGKILL")]),
        "A B C D",
        ["C placed failed", "D placed failed"],
    ),
    "one outage over twenty orders": Case(
        shop(),
        [typed(n / 50, "placed", f"o{n:02}", sender="shop") for n in range(20)],
        " ".join(f"o{n:02}" for n in range(20)),
        [f"o{n:02} placed unconsumed" for n in range(20)],
        {"select episode_count from incidents": [20]},
    ),
}
CASES = SELECTORS | REPLIES | ATTEMPTS | OWN_TYPES | OUTAGES


@pytest.mark.parametrize("name", CASES)
async def test_an_import_gives_the_right_episodes_and_verdicts(story, name):
    case = CASES[name]
    await story.import_(case.recording(), profile=Profile.model_validate(tomllib.loads(case.profile)))
    assert await story.column("select episode_id from episodes order by 1") == case.episodes.split()
    assert await story.column(
        "select concat_ws(' ', episode_id, msg_type, verdict) from verdicts where verdict <> 'consumed' order by 1"
    ) == list(case.verdicts)
    assert {query: await story.column(query) for query in case.also or ()} == (case.also or {})
