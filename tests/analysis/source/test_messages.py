import pytest

from episoded.analysis.source import read_project
from tests.support.source_projects import edited, report_on, rules_of, write_project

BASE = """
import json, stomp

class Agent:
    def __init__(self, inbox):
        self.inbox = inbox
        self.conn = stomp.Connection()

    def run(self):
        self.conn.subscribe(destination=self.inbox, id=1)

    def decode(self, frame):
        data = json.loads(frame.body)
        return data, data.get("msg_type")

    def emit(self, to, body):
        body["sender"] = "me"
        self.conn.send(body=json.dumps(body), destination=to)
"""
SHOP = """
import subprocess, time
from lib.base import Agent

ORDERS = "/queue/orders"

class Till(Agent):
    def __init__(self):
        super().__init__("/queue/receipts")

    def sell(self, trace):
        order = {"msg_type": "order", "trace_id": trace}
        order["total_item_count"] = 2
        self.emit(ORDERS, order)

    def on_message(self, frame):
        data, kind = self.decode(frame)
        if kind == "packed":
            print(data["sender"])

class Packer(Agent):
    def __init__(self):
        super().__init__(inbox=ORDERS)

    def on_message(self, frame):
        data, kind = self.decode(frame)
        if kind == "order":
            self.pack(data)

    def pack(self, order):
        count = order.get("total_item_count", 0)
        self.emit("/queue/receipts", {"msg_type": "packed", "trace_id": order["trace_id"], "n": count})

def main():
    subprocess.Popen(["packer"])
    Till().sell("t")
"""
DISPATCH = '        if kind == "order":\n            self.pack(data)'
WRONG_INBOX = ("inbox=ORDERS", 'inbox="/queue/packing"')


def shop(root, text=SHOP, **files):
    return write_project(root, {"src/lib/__init__.py": "", "src/lib/base.py": BASE, "shop.py": text, **files})


def test_a_healthy_exchange_is_clean(tmp_path):
    assert rules_of(report_on(shop(tmp_path))) == []


@pytest.mark.parametrize(
    "dispatch",
    [
        DISPATCH,
        '        if kind not in ("order",):\n            return\n        self.pack(data)',
        '        match data["msg_type"]:\n            case "order":\n                self.pack(data)',
        '        {"order": self.pack}[kind](data)',
    ],
)
def test_the_model_names_the_sender_and_the_handler_of_a_type(tmp_path, dispatch):
    project = read_project([shop(tmp_path, edited(SHOP, DISPATCH, dispatch))])
    (send,) = project.senders_of("order", "/queue/orders")
    (handler,) = project.handlers_of("order", "/queue/orders")
    assert (send.location.file, send.location.line, send.location.function) == ("shop.py", 14, "Till.sell")
    assert set(send.payload.fields) == {"msg_type", "trace_id", "total_item_count", "sender"}
    assert (handler.location.function, handler.destinations) == ("Packer.pack", ("/queue/orders",))
    assert project.handlers_of("order", "/queue/receipts") == []


@pytest.mark.parametrize(
    ("old", "new", "rules"),
    [
        (*WRONG_INBOX, ["destination-without-listener", "destination-without-sender"]),
        ('get("total_item_count"', 'get("total_count"', ["payload-key-never-sent"]),
        ('order.get("total_item_count", 0)', 'order["weight"]', ["payload-key-never-sent"]),
        ('"trace_id": order["trace_id"], ', "", ["correlation-id-lost"]),
        ("    Till()", "    time.sleep(2)\n    Till()", ["sleep-as-synchronisation"]),
    ],
)
def test_a_broken_exchange_is_found(tmp_path, old, new, rules):
    report = report_on(shop(tmp_path, edited(SHOP, old, new)))
    assert rules_of(report) == rules
    assert "low" not in {finding.severity for finding in report.analysis.findings}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("inbox=ORDERS", 'inbox=f"/queue/{time.time()}"'),
        ('order["total_item_count"] = 2', "order.update(trace.extras)"),
        ('get("total_item_count", 0)', 'get("total_count") or order.get("total_item_count")'),
        ('"trace_id": order["trace_id"], ', '"meta": {"trace_id": 1}, '),
        ("    Till()", "    while not ready():\n        time.sleep(2)\n    Till()"),
        ('subprocess.Popen(["packer"])', "time.sleep(2)"),
    ],
)
def test_rules_stay_silent_where_the_code_may_be_right(tmp_path, old, new):
    assert rules_of(report_on(shop(tmp_path, edited(SHOP, old, new)))) == []


def test_a_misaddressed_send_is_the_cause_of_the_idle_listener(tmp_path):
    cause, effect = report_on(shop(tmp_path, edited(SHOP, *WRONG_INBOX))).analysis.findings[::-1]
    assert (cause.title, effect.title) == ("Nothing reads /queue/orders", "Nothing sends to /queue/packing")
    assert effect.cascades_from == cause.id


def test_a_computed_destination_is_listed_as_not_evaluated(tmp_path):
    text = edited(edited(SHOP, *WRONG_INBOX), "self.emit(ORDERS", "self.emit(trace.route()")
    report = report_on(shop(tmp_path, text))
    assert rules_of(report) == []
    assert [(entry.rule, entry.reason) for entry in report.details.rules_not_evaluated] == [
        ("destination-without-listener", "the send at shop.py:14 has a computed destination"),
        (
            "destination-without-sender",
            "/queue/packing may be the computed destination of the send at shop.py:14",
        ),
    ]


def test_destinations_declared_external_are_left_alone(tmp_path):
    manifest = {"pyproject.toml": '[tool.episoded.analysis]\nexternal = ["/queue/*"]'}
    assert rules_of(report_on(shop(tmp_path, edited(SHOP, *WRONG_INBOX), **manifest))) == []


def test_kafka_style_calls_and_decorated_subscribers_are_seen(tmp_path):
    text = """
    @broker.subscriber("orders")
    async def take(order):
        print(order["sku"])

    async def sell(producer, socket):
        socket.send(b"x", 0)
        socket.send("HELLO", {"version": 1})
        await producer.send_and_wait("orders", value={"id": 1})
    """
    project = read_project([write_project(tmp_path, {"app.py": text})])
    assert [send.destination for send in project.sends] == ["orders"]
    assert [handler.function.name for handler in project.handlers_for(project.sends[0])] == ["take"]
    assert rules_of(report_on(tmp_path)) == ["payload-key-never-sent"]


def test_an_entry_reaches_handlers_over_the_bus(tmp_path):
    project = read_project([shop(tmp_path)], entry="shop:main")
    assert "Packer.pack" in {function.name for function in project.scope}


QUIET_BUS = """
import library

def take(message):
    print(message)

def main(conn, transport, consumer, settings):
    conn.subscribe("other", take)
    conn.send("other", {{}})
    conn.send("jobs.new", {{}})
    {listening}
"""


def unread(root, listening, **files):
    report = report_on(write_project(root, {"app.py": QUIET_BUS.format(listening=listening), **files}))
    return [f.severity for f in report.analysis.findings if f.title == "Nothing reads jobs.new"]


@pytest.mark.parametrize(
    ("listening", "severities"),
    [
        ('library.wrap_subscribe(transport, "jobs.new", take)', []),
        ('library.wrap_subscribe(transport, "jobs.old", take)', ["medium"]),
        ('transport.subscribe_broadcast("jobs.new", take)', []),
        ('transport.unsubscribe("jobs.new")', ["medium"]),
        ("consumer.subscribe(pattern=settings.pattern)", []),
        (r'consumer.subscribe(pattern=r"^jobs\..+")', []),
        (r'consumer.subscribe(pattern=r"^mail\..+")', ["medium"]),
        ('library.listen("jobs.new", take)', ["low"]),
    ],
)
def test_a_subscription_counts_however_the_library_spells_it(tmp_path, listening, severities):
    assert unread(tmp_path, listening) == severities


def test_a_destination_on_which_many_senders_agree_is_taken_to_be_read_elsewhere(tmp_path):
    sender = 'def go(conn):\n    conn.send("jobs.new", {})'
    assert unread(tmp_path, "pass", **{"one.py": sender, "two.py": sender}) == ["low"]


@pytest.mark.parametrize(
    ("listening", "severities"),
    [
        ('conn.subscribe("", take)', []),
        ('name = ""\n    if settings:\n        name = "mail"\n    conn.subscribe(name, take)', ["medium"]),
    ],
)
def test_an_empty_name_is_not_a_destination(tmp_path, listening, severities):
    assert unread(tmp_path, listening) == severities


def test_a_send_with_an_empty_routing_key_is_not_unread(tmp_path):
    fan_out = (
        'conn.subscribe("jobs.new", take)\n    conn.basic_publish(exchange="all", routing_key="", body="")'
    )
    assert rules_of(report_on(write_project(tmp_path, {"app.py": QUIET_BUS.format(listening=fan_out)}))) == []
