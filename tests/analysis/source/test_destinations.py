"""Destinations and message types that do not meet, and those that are not known."""

import pytest

from episoded.analysis.source import read_project
from tests.support.source_projects import edited, report_on, rules_of, write_project

PRINTING = """
import json

def order(conn):
    conn.send(destination="/queue/prints", body=json.dumps({"msg_type": "photo_cropped", "file": "a", "size": 2}))

class Printer:
    def __init__(self, conn):
        conn.subscribe(destination="/queue/prints", id=1)

    def on_message(self, frame):
        message = json.loads(frame.body)
        if message["msg_type"] == "photo_cropped":
            print(message.get("file"), message.get("size"))
"""
SENT, AWAITED = '"msg_type": "photo_cropped"', '== "photo_cropped"'
TYPO = edited(PRINTING, 'send(destination="/queue/prints"', 'send(destination="/queue/print"')
BOTH_ENDS = ["destination-without-listener", "destination-without-sender"]
IMPORTS = "import argparse, json, os, click, typer\nfrom django.conf import settings\n"
ARCHIVE = """
class Archive:
    def __init__(self, conn):
        conn.subscribe(destination="/queue/archive", id=2)
        conn.send(destination="/queue/archive", body=json.dumps({"msg_type": "kept"}))

    def on_message(self, frame):
        if json.loads(frame.body)["msg_type"] == "kept":
            print("kept")
"""


def report_of(tmp_path, text, other=""):
    return report_on(write_project(tmp_path, {"app.py": text, "other.py": IMPORTS + other}))


def test_a_matching_pair_is_clean_and_fully_evaluated(tmp_path):
    report = report_of(tmp_path, PRINTING)
    assert (rules_of(report), report.details.rules_not_evaluated) == ([], [])


@pytest.mark.parametrize(
    ("setup", "name"),
    [
        ("def f(conn):", 'os.getenv("Q", default="/queue/x")'),
        ("def f(conn):", 'os.environ.get("Q") or "/queue/x"'),
        ("def f(conn):", 'getattr(settings, "Q", "/queue/x")'),
        ("def f(conn, config):", 'config.get("queue", "/queue/x")'),
        ('def f(conn, to="/queue/x"):', "to"),
        ('@click.option("--to", default="/queue/x")\ndef f(conn, to):', "to"),
        ('def f(conn, to: str = typer.Option("/queue/x")):', "to"),
        (
            'P = argparse.ArgumentParser()\nP.add_argument("-o", "--out-queue", default="/queue/x")\ndef f(conn):',
            "P.parse_args().out_queue",
        ),
        (
            'P = argparse.ArgumentParser()\nP.add_argument("-o", dest="q", default="/queue/x")\n'
            "A, _ = P.parse_known_args()\ndef f(conn):",
            "A.q",
        ),
    ],
)
def test_a_literal_default_is_the_destination(tmp_path, setup, name):
    text = f'{IMPORTS}{setup}\n    conn.send(destination={name}, body="")'
    assert [send.destination for send in read_project([write_project(tmp_path, {"a.py": text})]).sends] == [
        "/queue/x"
    ]


def test_a_django_setting_comes_before_the_default(tmp_path):
    text = IMPORTS + 'def f(conn):\n    conn.send(destination=getattr(settings, "Q", "/queue/x"), body="")'
    project = read_project([write_project(tmp_path, {"a.py": text, "site/settings.py": 'Q = "/queue/y"'})])
    assert [send.destination for send in project.sends] == ["/queue/y"]


@pytest.mark.parametrize(
    "computed",
    [
        "conn.send(destination=job.route(), body=job.body)",
        'conn.send(destination=f"/queue/{job.name}", body=json.dumps({"msg_type": "other"}))',
        "conn.subscribe(destination=job.route(), id=2)",
    ],
)
def test_an_unrelated_computed_destination_hides_nothing_and_is_listed(tmp_path, computed):
    report = report_of(tmp_path, TYPO, f"def f(conn, job):\n    {computed}")
    assert rules_of(report) == BOTH_ENDS
    (entry,) = report.details.rules_not_evaluated
    assert entry.reason.endswith("at other.py:4 has a computed destination")


def test_a_computed_send_of_the_handled_type_leaves_that_listener_in_doubt(tmp_path):
    report = report_of(
        tmp_path, TYPO, f"def f(conn, job):\n    conn.send(destination=job.to, body={{{SENT}}})"
    )
    assert rules_of(report) == ["destination-without-listener"]
    assert "/queue/prints may be the computed" in report.details.rules_not_evaluated[-1].reason


@pytest.mark.parametrize("where", ['headers={"reply-to": inbox}', "properties=dict(reply_to=inbox)"])
def test_a_queue_that_is_named_for_replies_has_a_sender(tmp_path, where):
    asker = f'def ask(conn):\n    inbox = "/queue/mine"\n    conn.subscribe(destination=inbox)\n    conn.ask({where})'
    assert rules_of(report_of(tmp_path, PRINTING, asker)) == []
    assert rules_of(report_of(tmp_path, PRINTING, edited(asker, where, ""))) == ["destination-without-sender"]


@pytest.mark.parametrize("side", ["send", "subscribe"])
def test_a_name_with_and_without_its_prefix_is_found(tmp_path, side):
    text = edited(PRINTING, f'{side}(destination="/queue/prints"', f'{side}(destination="prints"')
    assert rules_of(report_of(tmp_path, text)) == ["destination-prefix-mismatch"]
    assert rules_of(report_of(tmp_path, text.replace("/queue/", ""))) == []


@pytest.mark.parametrize(
    "sent", ["image_cropped", "photo_trimmed", "PhotoCropped", "photo.cropped", "photo_croped"]
)
def test_a_similar_type_is_found_among_types_that_match(tmp_path, sent):
    text = PRINTING + '        elif message["msg_type"] == "ping":\n            print("pong")\n'
    ping = 'def ping(conn):\n    conn.send(destination="/queue/prints", body={"msg_type": "ping"})'
    (finding,) = report_of(tmp_path, edited(text, SENT, f'"msg_type": "{sent}"'), ping).analysis.findings
    assert (finding.title, finding.category) == (
        f"photo_cropped is awaited, but {sent} is sent",
        "missing-integration",
    )
    assert rules_of(report_of(tmp_path, text, ping)) == []


def test_opposite_events_are_not_a_misspelling(tmp_path):
    text = edited(edited(PRINTING, SENT, '"msg_type": "job_started"'), AWAITED, '== "job_stopped"')
    ping = 'def ping(conn):\n    conn.send(destination="/queue/prints", body={"msg_type": "ping"})'
    assert rules_of(report_of(tmp_path, text, ping)) == []


def test_a_handler_that_reads_the_keys_of_a_similar_type_is_found_though_its_own_is_sent(tmp_path):
    probe = 'def probe(conn):\n    conn.send(destination="/queue/prints", body={"msg_type": "image_cropped"})'
    assert "message-type-mismatch" in rules_of(
        report_of(tmp_path, edited(PRINTING, AWAITED, '== "image_cropped"'), probe)
    )
    assert rules_of(report_of(tmp_path, PRINTING, probe)) == []


def test_a_type_sent_to_the_wrong_consumer_is_found(tmp_path):
    ping = 'def ping(conn):\n    conn.send(destination="/queue/prints", body={"msg_type": "ping"})\n'
    text = edited(PRINTING, 'send(destination="/queue/prints"', 'send(destination="/queue/archive"')
    assert rules_of(report_of(tmp_path, text, ping + ARCHIVE)) == ["message-type-misrouted"]
    assert rules_of(report_of(tmp_path, PRINTING, ping + ARCHIVE)) == []


def test_an_agent_whose_base_class_is_not_in_the_source_is_understood(tmp_path):
    text = """
    from library import Agent

    class Printer(Agent):
        def __init__(self):
            super().__init__(subscription_queue="/queue/prints")
            self.send_message("/queue/prints", {"msg_type": "image_cropped"})

        def on_message(self, frame):
            message, msg_type = self.decode(frame)
            if msg_type == "photo_cropped":
                print(message)
    """
    assert rules_of(report_of(tmp_path, text)) == ["message-type-mismatch"]


BOUND = """
def run(ch):
    ch.queue_bind("audit", "events", routing_key="user.*")
    ch.basic_consume(queue="audit", on_message_callback=print)
    ch.basic_publish(exchange="events", routing_key="user.created", body="")
"""
WILDCARD = "import {}\ndef run(nc):\n    nc.subscribe({!r})\n    nc.publish({!r}, b'')"


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        (BOUND, []),
        (edited(BOUND, ', routing_key="user.*"', ""), []),
        (edited(BOUND, "user.created", "users.created"), BOTH_ENDS),
        (edited(BOUND, 'exchange="events"', 'exchange=""'), BOTH_ENDS),
        (edited(BOUND, ', routing_key="user.*"', "") + '    ch.send("/queue/lost", "")', BOTH_ENDS[:1]),
        (WILDCARD.format("nats", "cars.>", "cars.a.b"), []),
        (WILDCARD.format("paho.mqtt.client", "home/+/temp", "home/hall/temp"), []),
        (WILDCARD.format("paho.mqtt.client", "home/+/temp", "home/hall/tmp"), BOTH_ENDS),
        ('def run(bus):\n    bus.subscribe(["^load[0-9]+"])\n    bus.produce("load1", b"")', []),
    ],
)
def test_bindings_and_wildcards_join_the_two_ends(tmp_path, text, rules):
    assert sorted(rules_of(report_of(tmp_path, text))) == rules
