"""Simulated agents play the audited run, each with a real recorder. A fourth agent samples the files, and is killed."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

import orjson

from episoded.daemon.demo.audited_run import TOPIC, Step, as_events
from episoded.daemon.demo.script import NAMESPACE, Script
from episoded.recorder import HttpTransport, Receipt, Recorder
from episoded.store import log
from episoded.store.database import Pool

PROFILE = files("episoded.daemon.demo") / "demo.toml"
RECORDING = files("episoded.daemon.demo") / "agents-killed.jsonl.gz"
"""A real recording of the testbed, in which two agents are stopped in mid-run."""
_SAMPLER_KILLED_AT_SEQUENCE = 11
_LISTENS_FOR = {
    "daq_simulator": (),
    "data": ("run_imminent", "stf_gen", "end_run"),
    "processing": ("stf_ready",),
    "sampler": ("stf_gen",),
}
_HANDLING_SECONDS = {"data": 0.12, "processing": 0.5, "sampler": 0.25}
_DELIVERY_SECONDS = 0.06


async def count_runs(pool: Pool) -> int:
    query = "select count(*) from episoded.episodes where namespace = $1"
    return int(await pool.fetchval(query, NAMESPACE))


class Simulation:
    def __init__(self, script: Script, pool: Pool, address: str, token: str | None) -> None:
        self._script, self._pool, self._address, self._token = script, pool, address, token
        self._finished = False
        self._agents = {
            kind: Recorder(
                script.agent(kind),
                namespace=NAMESPACE,
                transport=self._post,
                subscriptions=[TOPIC] if types else [],
                exit_timeout=2,
            )
            for kind, types in _LISTENS_FOR.items()
        }
        self._inboxes: dict[str, asyncio.Queue[bytes]] = {kind: asyncio.Queue() for kind in _HANDLING_SECONDS}

    async def run(self) -> None:
        for recorder in self._agents.values():
            recorder.start()
        try:
            async with asyncio.TaskGroup() as group:
                listeners = [group.create_task(self._listen(kind)) for kind in self._inboxes]
                await self._follow_script()
                for listener in listeners:
                    listener.cancel()
            await asyncio.gather(*(recorder.aexit() for recorder in self._agents.values()))
        finally:
            # After Ctrl-C the daemon is gone, and no recorder should wait for it.
            self._finished = True

    def _post(self, lines: Sequence[bytes]) -> None:
        if not self._finished:
            HttpTransport(self._address, token=self._token)(lines)

    async def _follow_script(self) -> None:
        for step, event in as_events(self._script.steps, "panda"):
            await asyncio.sleep((step.at - datetime.now(UTC)).total_seconds())
            if step.to == "bus":
                await self._send(step.fields)
            elif step.to == "panda":
                self._announce_task(step)
                await log.append(self._pool, [event])

    def _announce_task(self, step: Step) -> None:
        task = step.fields
        if "taskname" in task and "starttime" not in task:
            self._agents["processing"].task_submitted(
                task["jeditaskid"],
                execution_id=self._script.execution,
                task_name=task["taskname"],
                site=task["site"],
            )

    async def _send(self, fields: dict[str, Any], cause: Receipt | None = None) -> None:
        """Acts as the broker: episoded and each listener get a copy."""
        now = datetime.now(UTC)
        body = orjson.dumps(fields | {"timestamp": now})
        self._agents[fields["sender"].partition("-agent-")[0]].sent(TOPIC, body, caused_by=cause)
        frame = {"received_at": now, "destination": TOPIC, "headers": {}, "body": body.decode()}
        for kind, inbox in self._inboxes.items():
            if fields["msg_type"] in _LISTENS_FOR[kind]:
                inbox.put_nowait(body)
        await asyncio.to_thread(self._post, [orjson.dumps(frame)])

    async def _listen(self, kind: str) -> None:
        recorder, speed = self._agents[kind], self._script.speed
        while True:
            body = await self._inboxes[kind].get()
            message = orjson.loads(body)
            await asyncio.sleep(_DELIVERY_SECONDS / speed)
            with recorder.consume(body) as receipt:
                await asyncio.sleep(_HANDLING_SECONDS[kind] / speed)
                if kind == "sampler":
                    await self._send(self._sample_of(message, recorder.name), receipt)
            if kind == "sampler" and message["sequence"] == _SAMPLER_KILLED_AT_SEQUENCE:
                # What the watcher of `episoded run` reports for a process that was killed.
                await recorder.aexit(signal="SIGKILL", reason="simulated: out of memory")
                return

    @staticmethod
    def _sample_of(message: dict[str, Any], sender: str) -> dict[str, Any]:
        address = {name: message[name] for name in ("namespace", "execution_id", "run_id")}
        name = message["filename"]
        sample = {"stf_filename": name, "tf_filename": name.removesuffix(".stf") + "_tf_001.tf"}
        return {"msg_type": "tf_file_registered", "sender": sender} | address | sample
