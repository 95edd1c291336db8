"""The files of deploy/, each through its own program."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from episoded.daemon.settings import load_settings
from tests.support.tools import missing
from tests.support.waiting import until

DEPLOY = Path(__file__).parents[3] / "deploy"
PROGRAMS = Path(sys.executable).parent


def program(name):
    return shutil.which(PROGRAMS / name) or shutil.which(name) or missing(f"{name} is not installed")


def run(name, *arguments, **options):
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_prometheus_rules_fire_when_they_should_and_only_then():
    run("promtool", "check", "rules", DEPLOY / "prometheus/rules.yml")
    run("promtool", "test", "rules", Path(__file__).with_name("rules_test.yml"))


def test_the_systemd_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "episoded.service"
    unit.write_text(
        (DEPLOY / "systemd/episoded.service").read_text().replace("/opt/episoded/bin", str(PROGRAMS))
    )
    assert unit.name not in run("systemd-analyze", "verify", "--man=no", unit).stderr
    run("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)


def test_the_compose_file_is_valid_and_gives_settings_that_load(monkeypatch, tmp_path):
    secrets = {"EPISODED_TOKEN": "token", "POSTGRES_PASSWORD": "p@ss/word"}
    printed = run("docker-compose", "-f", DEPLOY / "compose.yaml", "config", env=os.environ | secrets).stdout
    services = yaml.safe_load(printed)["services"]
    for name, value in services["episoded"]["environment"].items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    (broker,) = load_settings().kafka.bootstrap_servers
    assert f"://{broker}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


async def test_supervisord_starts_and_stops_the_daemon(database_url, tmp_path):
    (tmp_path / "logs").mkdir()
    settings = tmp_path / "supervisord.conf"
    settings.write_text("[supervisord]\nnodaemon=true\n" + (DEPLOY / "supervisord/episoded.conf").read_text())
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"EPISODED_DATABASE_URL": database_url, "EPISODED_PORT": "0", "PATH": path}
    log = tmp_path / "logs/episoded.log"
    with subprocess.Popen(
        [program("supervisord"), "-c", settings], env=variables, cwd=tmp_path
    ) as supervisord:
        try:
            await until(lambda: log.exists() and "source connected" in log.read_text())
        finally:
            supervisord.terminate()
    assert "stopped: episoded (exit status 0)" in (tmp_path / "supervisord.log").read_text()
