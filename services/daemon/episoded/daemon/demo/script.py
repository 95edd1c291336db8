"""The audited run as the demo plays it: from now, sped up, and under ids that no earlier demo has used."""

from datetime import UTC, datetime, timedelta
from typing import Any

from episoded.daemon.demo import audited_run as audited
from episoded.daemon.demo.audited_run import Step

NAMESPACE = "simulated"
# All messages are sent in the first minute, so that minute is sped up less than the rest.
_MESSAGE_PERIOD = timedelta(seconds=58)
MESSAGE_SPEED, JOB_SPEED = 4, 24
_ID_STEPS = {"jeditaskid": 10, "pandaid": 1000}


class Script:
    def __init__(self, start: datetime, earlier_runs: int, speed: float = 1.0) -> None:
        self._start, self._earlier_runs, self.speed = start, earlier_runs, speed
        self.execution = f"prompt_processing-{NAMESPACE}-{earlier_runs + 1:04d}"
        self.run = str(audited.RUN + earlier_runs)
        self.steps = [
            Step(
                self._demo_time(step.at),
                step.to,
                step.name,
                self._rewrite(step.fields),
                self._rewrite(step.joined),
            )
            for step in audited.audited_run()
        ]

    def agent(self, kind: str) -> str:
        return f"{kind}-agent-{NAMESPACE}-{self._earlier_runs + 1}"

    def _demo_time(self, at: datetime) -> datetime:
        elapsed = at - audited.START
        early = min(elapsed, _MESSAGE_PERIOD)
        return self._start + (early / MESSAGE_SPEED + (elapsed - early) / JOB_SPEED) / self.speed

    def _rewrite(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._rewrite(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._rewrite(item) for item in value]
        if key in _ID_STEPS:
            return value + _ID_STEPS[key] * self._earlier_runs
        if not isinstance(value, str):
            return value
        if key == "sender":
            return self.agent(value.partition("-agent-")[0])
        if key.endswith(("time", "date")):
            # PanDA writes UTC with no zone.
            return (
                self._demo_time(datetime.fromisoformat(value).replace(tzinfo=UTC))
                .replace(tzinfo=None)
                .isoformat()
            )
        value = value.replace(audited.EXECUTION, self.execution).replace(str(audited.RUN), self.run)
        return value.replace(audited.NAMESPACE, NAMESPACE)
