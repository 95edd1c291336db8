"""Simulated agents play the audited run, each with a real recorder. A fourth agent samples the files, and is killed."""

import asyncio
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

import orjson

from episoded.daemon.demo.audited_run import TOPIC, Step, as_events
from episoded.daemon.demo.bus import SimulatedBus
from episoded.daemon.demo.repair import Operator
from episoded.daemon.demo.script import NAMESPACE, Script
from episoded.daemon.terminal.progress import say
from episoded.recorder import Receipt, Recorder
from episoded.store import log
from episoded.store.database import Pool

PROFILE = files("episoded.daemon.demo") / "demo.toml"
RECORDING = files("episoded.daemon.demo") / "agents-killed.jsonl.gz"
"""A real recording of the testbed, in which two agents are stopped in mid-run."""
_SAMPLER_KILLED_AT_SEQUENCE = 11
_LISTENS_FOR = {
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
    def __init__(self, script: Script, pool: Pool, bus: SimulatedBus) -> None:
        self._script, self._pool, self._bus = script, pool, bus
        self._agents: dict[str, Recorder] = {}

    async def run(self, operator: Operator) -> None:
        self._start("daq_simulator")
        async with asyncio.TaskGroup() as group:
            listeners = [group.create_task(self._listen(kind)) for kind in ("data", "processing")]
            script = group.create_task(self._follow_script())
            await self._listen("sampler", _SAMPLER_KILLED_AT_SEQUENCE)
            say("The sampler agent was killed, and the run goes on without it.")
            await operator.repair(lambda: listeners.append(group.create_task(self._listen("sampler"))))
            await script
            for listener in listeners:
                listener.cancel()
        await asyncio.gather(*(recorder.aexit() for recorder in self._agents.values()))

    def _start(self, kind: str) -> Recorder:
        self._agents[kind] = Recorder(
            self._script.agent(kind),
            namespace=NAMESPACE,
            transport=self._bus.post,
            subscriptions=[TOPIC] if kind in _LISTENS_FOR else [],
            exit_timeout=2,
        )
        return self._agents[kind].start()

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
        body = orjson.dumps(fields | {"timestamp": datetime.now(UTC)})
        self._agents[fields["sender"].partition("-agent-")[0]].sent(TOPIC, body, caused_by=cause)
        await self._bus.publish(body)

    async def _listen(self, kind: str, killed_at_sequence: int | None = None) -> None:
        recorder, speed = self._start(kind), self._script.speed
        with self._bus.subscription() as inbox:
            while True:
                body = await inbox.get()
                message = orjson.loads(body)
                if message["msg_type"] not in _LISTENS_FOR[kind]:
                    continue
                await asyncio.sleep(_DELIVERY_SECONDS / speed)
                with recorder.consume(body) as receipt:
                    await asyncio.sleep(_HANDLING_SECONDS[kind] / speed)
                    if kind == "sampler":
                        await self._send(self._sample_of(message, recorder.name), receipt)
                if killed_at_sequence and message["sequence"] == killed_at_sequence:
                    break
        # What the watcher of `episoded run` reports for a process that was killed.
        await recorder.aexit(signal="SIGKILL", reason="simulated: out of memory")

    @staticmethod
    def _sample_of(message: dict[str, Any], sender: str) -> dict[str, Any]:
        address = {name: message[name] for name in ("namespace", "execution_id", "run_id")}
        name = message["filename"]
        sample = {"stf_filename": name, "tf_filename": name.removesuffix(".stf") + "_tf_001.tf"}
        return {"msg_type": "tf_file_registered", "sender": sender} | address | sample
