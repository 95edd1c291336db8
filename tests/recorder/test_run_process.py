"""`episoded run` as a shell or a supervisor sees it."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.recorder.support import RUN, ready, wait_until

KNOWN = "stomp.py, aiokafka or confluent-kafka"
COUNTS_SIGNALS = """
import os, signal
wanted = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", os.getpid(), flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGUSR2:
    print(number.name, flush=True)
"""


def run(*words, **options):
    return subprocess.run([*RUN, *words], capture_output=True, text=True, timeout=60, **options)


def test_input_output_arguments_and_exit_code_pass_through():
    done = run("sh", "-c", 'cat; echo "$0" "$1" >&2; exit 7', "--name", "two words", input="in\n")
    assert (done.returncode, done.stdout) == (7, "in\n")
    assert done.stderr.splitlines() == [
        "--name two words",
        f"episoded run: nothing was recorded: the command made no connection with {KNOWN}",
    ]


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        (["cat"], f"no message is recorded so far: the command has not imported {KNOWN}"),
        (
            [sys.executable, "-c", "import nats; input()"],
            f"what goes through nats-py is not recorded; that needs {KNOWN}",
        ),
    ],
)
def test_a_command_with_no_known_client_is_told_so_while_it_runs(processes, command, warning):
    wrapper = processes.wrapped(*command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert f"episoded run: {warning}\n" in iter(wrapper.stderr.readline, "")
    assert wrapper.poll() is None


def test_a_signal_reaches_the_agent_once_whether_sent_to_the_wrapper_or_to_its_group(processes):
    wrapper = processes.wrapped(sys.executable, "-c", COUNTS_SIGNALS)
    ready(wrapper)
    for send, number in [(os.kill, signal.SIGHUP), (os.killpg, signal.SIGINT), (os.kill, signal.SIGHUP)]:
        send(wrapper.pid, number)
        assert wrapper.stdout.readline() == f"{number.name}\n"
    wrapper.send_signal(signal.SIGUSR2)
    assert (wrapper.stdout.read(), wrapper.wait()) == ("", 0)


def test_the_agent_keeps_its_environment_and_its_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWN = True")
    program = """
import json, os, signal, sys, sitecustomize
print(json.dumps([sitecustomize.OWN, dict(os.environ), sys.path, list(signal.pthread_sigmask(0, []))]))
"""
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    plain = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert json.loads(run("--", sys.executable, "-c", program, env=environment).stdout) == json.loads(plain)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to the wrapper")
def test_the_agent_and_its_exit_code_outlive_a_killed_watcher(processes, tmp_path):
    program = "import os; print('ready', os.getpid(), flush=True); input(); exit(3)"
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    wrapper = processes.wrapped(sys.executable, "-c", program, stdin=subprocess.PIPE, env=environment)
    agent = psutil.Process(ready(wrapper))
    wait_until(lambda: len(psutil.Process(wrapper.pid).children()) == 2)
    agent.parent().kill()
    wait_until(lambda: agent.ppid() == wrapper.pid)
    wrapper.communicate("\n")
    assert wrapper.returncode == 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--", "no-such-program"], "no-such-program is not an executable program"),
        (["--", sys.executable, "-X", "dev", "-uI", "agent.py"], "without -I"),
        (["--to", "ftp://127.0.0.1", "--", "true"], "stomp://HOST:PORT"),
        (["--heartbeat", "0", "--", "true"], "--heartbeat must be"),
    ],
)
def test_what_cannot_be_recorded_is_refused_in_one_line(words, cause):
    done = run(*words)
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert cause in line
