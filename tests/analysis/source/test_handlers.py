"""What handlers and coroutines must not do: go silent, wait for ever, or block the event loop."""

import pytest

from tests.support.source_projects import edited, report_on, rules_of, write_app

WORKER = """
import requests

def render(job):
    return subprocess.run(["render", job], timeout=60)

class Worker:
    def on_message(self, frame):
        self.handle(json.loads(frame.body))

    def answer(self, request, body):
        self.conn.send(destination=request["reply_to"], body=json.dumps(body))

    def handle(self, request):
"""
REPLY, REFUSAL = 'self.answer(request, {"ok": True})', 'self.answer(request, {"ok": False})'
EVENT = 'self.conn.send(destination="/topic/art", body=json.dumps({"msg_type": "render_done"}))'
WORK = "render(request).check_returncode()"


def rules(tmp_path, text, **files):
    return rules_of(report_on(write_app(tmp_path, text, **files)))


def worker(*lines):
    return WORKER + "".join(f"        {line}\n" for line in lines)


@pytest.mark.parametrize("fix", [REFUSAL, "raise RuntimeError", "self.conn.nack(request)"])
@pytest.mark.parametrize("reply", [REPLY, EVENT])
@pytest.mark.parametrize(
    "lines",
    [
        ["try:", f"    {WORK}", "    REPLY", "except Exception:", '    log.exception("failed")', "    pass"],
        ["try:", f"    {WORK}", "except OSError:", "    pass", "    return", "REPLY"],
        ["done = render(request)", "if done.returncode != 0:", "    pass", "    return", "REPLY"],
        ["if render(request).returncode == 0:", "    REPLY", "else:", '    log.error("failed")', "    pass"],
    ],
    ids=["around", "before", "guard", "else"],
)
def test_a_handler_that_replies_on_success_only_is_found(tmp_path, lines, reply, fix):
    text = worker(*lines).replace("REPLY", reply)
    assert rules(tmp_path / "bug", text) == ["reply-only-on-success"]
    assert rules(tmp_path / "twin", edited(text, "pass", fix)) == []


@pytest.mark.parametrize(
    "lines",
    [
        ['if not request.get("job"):', '    log.error("no job")', "    return", WORK, REPLY],
        ["try:", f"    {REPLY}", "except OSError:", '    log.error("the broker is down")'],
        ["try:", f"    {WORK}", "except OSError:", '    log.error("failed")', REFUSAL],
    ],
    ids=["malformed request", "the send itself", "replies afterwards"],
)
def test_other_error_paths_of_a_handler_are_clean(tmp_path, lines):
    assert rules(tmp_path, worker(*lines)) == []


def test_a_reply_under_a_success_test_needs_an_else(tmp_path):
    helper = "def attempt(job):\n    return render(job).returncode == 0\n"
    lines = ["if attempt(request):", f"    {REPLY}"]
    assert rules(tmp_path / "bug", helper + worker(*lines)) == ["reply-only-on-success"]
    assert rules(tmp_path / "twin", helper + worker(*lines, "else:", f"    {REFUSAL}")) == []


def test_a_server_that_only_replies_is_not_said_to_lack_a_sender(tmp_path):
    report = report_on(write_app(tmp_path, worker('self.conn.subscribe("/queue/renders")', REPLY)))
    assert (rules_of(report), report.details.rules_not_evaluated[0].rule) == (
        [],
        "destination-without-sender",
    )


@pytest.mark.parametrize(
    "command",
    [
        'subprocess.run(["zip"], check=True, LIMIT)',
        'subprocess.check_output(["zip"], LIMIT)',
        'subprocess.Popen(["zip"]).communicate(LIMIT)',
    ],
)
@pytest.mark.parametrize(
    "handler",
    [
        "def on_message(frame):",
        '@broker.subscriber("jobs")\ndef take(job):',
        '@app.post("/jobs")\ndef take(job):',
    ],
)
def test_a_command_with_no_deadline_under_a_handler_is_found(tmp_path, handler, command):
    text = f"def pack():\n    return {command}\n{handler}\n    print(pack())"
    assert rules(tmp_path / "bug", text.replace("LIMIT", "")) == ["subprocess-without-deadline"]
    assert rules(tmp_path / "twin", text.replace("LIMIT", "timeout=5")) == []
    assert rules(tmp_path / "script", text.replace("LIMIT", "").replace(handler, "def main():")) == []


def test_an_awaited_process_needs_a_deadline_too(tmp_path):
    text = 'async def on_message(frame):\n    p = await asyncio.create_subprocess_exec("zip")\n    await p.wait()'
    assert rules(tmp_path / "bug", text) == ["subprocess-without-deadline"]
    assert rules(tmp_path / "twin", edited(text, "p.wait()", "asyncio.wait_for(p.wait(), 5)")) == []


COROUTINE = """
import requests, socket
from shop.models import Order

def inner():
    return BLOCKING

def outer():
    return inner()

async def serve():
    print(outer())
"""


@pytest.mark.parametrize(
    "call",
    [
        "time.sleep(2)",
        'requests.get("u", timeout=5)',
        'subprocess.check_output(["ls"])',
        'socket.gethostbyname("h")',
        "Order.objects.filter(paid=True).count()",
    ],
)
def test_a_blocking_call_under_a_coroutine_is_found_with_its_path(tmp_path, call):
    (finding,) = report_on(write_app(tmp_path, edited(COROUTINE, "BLOCKING", call))).analysis.findings
    assert (finding.title, finding.severity) == ("inner blocks the event loop", "medium")
    assert "through outer > inner" in finding.description


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("print(outer())", "await asyncio.to_thread(outer)"),
        ("print(outer())", "await loop.run_in_executor(None, lambda: outer())"),
        ("print(outer())", "await sync_to_async(outer)()"),
        ("def outer", "@sync_to_async\ndef outer"),
        ("async def", "def"),
    ],
)
def test_a_blocking_call_off_the_loop_is_clean(tmp_path, old, new):
    assert rules(tmp_path, edited(edited(COROUTINE, "BLOCKING", "time.sleep(2)"), old, new)) == []


@pytest.mark.parametrize(("first", "severity"), [("pass", "low"), ("asyncio.create_task(other())", "medium")])
def test_blocking_at_start_up_is_low_until_another_task_exists(tmp_path, first, severity):
    start = f"async def start():\n    {first}\n    await serve()\nasyncio.run(start())"
    report = report_on(write_app(tmp_path, edited(COROUTINE, "BLOCKING", "time.sleep(2)") + start))
    assert [finding.severity for finding in report.analysis.findings] == [severity]


def test_a_request_with_no_timeout_is_the_cause_of_the_stalled_loop(tmp_path):
    report = report_on(write_app(tmp_path, edited(COROUTINE, "BLOCKING", 'requests.get("u")')))
    assert [
        (d.rule, f.cascades_from)
        for f, d in zip(report.analysis.findings, report.details.findings, strict=True)
    ] == [
        ("request-without-deadline", None),
        ("blocking-call-in-coroutine", 1),
    ]
