"""The audited run as the demo plays it: from now, sped up, and under ids that no earlier demo has used."""

from datetime import UTC, datetime, timedelta
from typing import Any

from episoded.daemon.demo import audited_run as audited
from episoded.daemon.demo.audited_run import Step

NAMESPACE = "simulated"
# The first minute holds all the messages, and so gets the gentler pace.
_MESSAGES_LAST = timedelta(seconds=58)
MESSAGE_SPEED, JOB_SPEED = 4, 24
_ID_STEPS = {"jeditaskid": 10, "pandaid": 1000}


class Script:
    def __init__(self, start: datetime, earlier_runs: int, haste: float = 1.0) -> None:
        self._start, self._earlier, self.haste = start, earlier_runs, haste
        self.execution = f"prompt_processing-{NAMESPACE}-{earlier_runs + 1:04d}"
        self.run = str(audited.RUN + earlier_runs)
        self.steps = [
            Step(
                self._when(step.at), step.to, step.name, self._recast(step.fields), self._recast(step.joined)
            )
            for step in audited.audited_run()
        ]

    def agent(self, kind: str) -> str:
        return f"{kind}-agent-{NAMESPACE}-{self._earlier + 1}"

    def _when(self, at: datetime) -> datetime:
        elapsed = at - audited.START
        early = min(elapsed, _MESSAGES_LAST)
        return self._start + (early / MESSAGE_SPEED + (elapsed - early) / JOB_SPEED) / self.haste

    def _recast(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._recast(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._recast(item) for item in value]
        if key in _ID_STEPS:
            return value + _ID_STEPS[key] * self._earlier
        if not isinstance(value, str):
            return value
        if key == "sender":
            return self.agent(value.partition("-agent-")[0])
        if key.endswith(("time", "date")):
            # PanDA writes UTC with no zone.
            return (
                self._when(datetime.fromisoformat(value).replace(tzinfo=UTC)).replace(tzinfo=None).isoformat()
            )
        value = value.replace(audited.EXECUTION, self.execution).replace(str(audited.RUN), self.run)
        return value.replace(audited.NAMESPACE, NAMESPACE)
