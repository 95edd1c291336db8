"""An episode in the JSON trace event format, which Perfetto opens: slices on tracks, and a flow for each receipt."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson

from episoded.store.database import Connection
from episoded.view.api.timeline import Part, read_part

Json = dict[str, Any]
Track = tuple[str, str]
"""The names of a process and of a thread."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FAULTS = ("unconsumed", "unexpected", "failed")
_MESSAGES = "select position, message_id, filename, destination from episoded.messages where episode_id = $1"


@dataclass
class _Slice:
    name: str
    category: str
    start: int
    end: int
    args: Json
    flows: list[tuple[str, int]] = field(default_factory=list)


async def perfetto_export(db: Connection, episode_id: str) -> bytes:
    """Call it inside `snapshot`, so that the parts agree with each other."""
    texts = {
        part: await read_part(db, episode_id, part) for part in Part if part not in (Part.FILES, Part.ACCOUNT)
    }
    details = {row["position"]: dict(row) for row in await db.fetch(_MESSAGES, episode_id)}
    parts: dict[Part, Any] = {part: orjson.loads(text) for part, text in texts.items()}
    episode = parts[Part.HEAD]["episode"]
    tracks = _Tracks(parts, details)
    origin = min((one.start for slices in tracks.slices.values() for one in slices), default=0)
    about = {name: episode[name] for name in ("episode_id", "namespace", "run_id", "status", "integrity")}
    about["time_zero"] = _EPOCH + timedelta(microseconds=origin)
    events = list(_events(tracks.slices, origin))
    return orjson.dumps({"traceEvents": events, "displayTimeUnit": "ms", "otherData": about}) + b"\n"


def _rows(groups: list[Json]) -> Iterator[Json]:
    """Turns the timeline's groups of parallel arrays back into rows."""
    for group in groups:
        arrays = {name: value for name, value in group.items() if isinstance(value, list)}
        for values in zip(*arrays.values(), strict=True):
            yield group | dict(zip(arrays, values, strict=True))


def _microseconds(text: str | None, absent: int) -> int:
    if text is None or text.endswith("infinity"):
        return absent
    return (datetime.fromisoformat(text) - _EPOCH) // timedelta(microseconds=1)


class _Tracks:
    """In the trace, each agent is a process. So is each task, with a thread for each of its jobs."""

    def __init__(self, parts: dict[Part, Any], details: dict[int, Json]) -> None:
        self.slices: dict[Track, list[_Slice]] = defaultdict(list)
        self._workers: dict[str, Track] = {}
        head = parts[Part.HEAD]
        self._start = _microseconds(head["episode"]["started_at"], 0)
        self._end = _microseconds(head["episode"]["last_activity_at"], self._start)
        self._add_lanes(parts[Part.LANES], head["tasks"])
        for span in _rows(parts[Part.SPANS]):
            track = self._track(span["participant_id"], "work")
            self._add(
                track, span["phase"], "span", span["started_at"], span["ended_at"], outcome=span["outcome"]
            )
        sent = self._add_messages(parts[Part.MARKS]["groups"], parts[Part.VERDICTS], details)
        self._add_links(parts[Part.LINKS], sent)
        for gap in head["gaps"]:
            start = max(self._start, _microseconds(gap["started_at"], self._start))
            end = _microseconds(gap["ended_at"], self._end)
            self._add(("Capture gaps", gap["source"]), "capture gap", "gap", start, end, reason=gap["reason"])

    def _add(
        self, track: Track, name: str, category: str, start: int, end: int | None, /, **args: Any
    ) -> _Slice:
        # A flow binds to the slice that encloses it, so each slice lasts at least 1 µs.
        stop = max(start + 1, self._end if end is None else end)
        known = {key: value for key, value in args.items() if value is not None}
        self.slices[track].append(_Slice(name, category, start, stop, known))
        return self.slices[track][-1]

    def _track(self, lane: str | None, thread: str) -> Track:
        return self._workers.get(lane or "") or (lane or "(no sender)", thread)

    def _add_lanes(self, groups: list[Json], tasks: list[Json]) -> None:
        lanes = sorted(_rows(groups), key=lambda lane: lane["lane"])
        for lane in lanes:
            if lane["role"] != "worker":
                started = max(self._start, lane["born_at"] or self._start)
                track = lane["participant_id"], "life"
                self._add(
                    track, "alive", "life", started, lane["exited_at"], exit_evidence=lane["exit_evidence"]
                )
        for task in tasks:
            start, end = (
                _microseconds(task["created_at"], self._start),
                _microseconds(task["ended_at"], self._end),
            )
            self._add((f"Task {task['task_id']}", "task"), task["name"] or "task", "task", start, end, **task)
        for lane in lanes:
            if lane["role"] == "worker":
                process = f"Task {lane['task_id']}" if lane["task_id"] else "Workers"
                thread = " at ".join(filter(None, (lane["participant_id"], lane["site"])))
                self._workers[lane["participant_id"]] = process, thread
                self.slices[process, thread] = []

    def _add_messages(
        self, groups: list[Json], verdicts: list[Json], details: dict[int, Json]
    ) -> dict[int, _Slice]:
        sent = {}
        for mark in _rows(groups):
            track, name, at = (
                self._track(mark["sender"], "sent"),
                mark["msg_type"] or "(no type)",
                mark["sent_at"],
            )
            sent[mark["position"]] = self._add(track, name, "message", at, at, **details[mark["position"]])
        for verdict in _rows(verdicts):
            message, word = sent[verdict["position"]], verdict["verdict"]
            message.args[f"verdict for {verdict['consumer']}"] = word
            if word in _FAULTS:
                # A message's slice is too short to notice, so each fault is repeated on a track of its own.
                name = f"{word}: {message.name} ({verdict['consumer']})"
                self._add(("Faults", word), name, "fault", message.start, message.start, **message.args)
        return sent

    def _add_links(self, groups: list[Json], sent: dict[int, _Slice]) -> None:
        for number, link in enumerate(_rows(groups), start=1):
            message = sent[link["position"]]
            # Clocks differ between hosts, and a flow cannot end before it starts.
            start = max(link["consumed_at"], message.start + 1)
            name = f"{link['outcome']} {message.name}"
            track, end = self._track(link["consumer"], "handling"), link["finished_at"] or start
            taken = self._add(
                track, name, "consumption", start, end, evidence=link["evidence"], position=link["position"]
            )
            message.flows.append(("s", number))
            taken.flows.append(("f", number))


def _events(tracks: dict[Track, list[_Slice]], origin: int) -> Iterator[Json]:
    processes = {name: pid for pid, name in enumerate(dict.fromkeys(name for name, _ in tracks), start=1)}
    for name, pid in processes.items():
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        yield {"ph": "M", "name": "process_sort_index", "pid": pid, "args": {"sort_index": pid}}
    tid = len(processes)
    for (process, thread), slices in tracks.items():
        for number, row in enumerate(_without_overlaps(slices), start=1):
            tid += 1
            place = {"pid": processes[process], "tid": tid}
            name = thread if number == 1 else f"{thread} ({number})"
            yield {"ph": "M", "name": "thread_name", "args": {"name": name}} | place
            for one in row:
                at = place | {"ts": one.start - origin}
                length = one.end - one.start
                yield {"ph": "X", "name": one.name, "cat": one.category, "dur": length, "args": one.args} | at
                for phase, flow in one.flows:
                    yield {"ph": phase, "name": "message", "cat": "flow", "id": flow, "bp": "e"} | at


def _without_overlaps(slices: list[_Slice]) -> list[list[_Slice]]:
    """The slices of one thread must nest, so those that overlap go on further threads."""
    rows: list[list[_Slice]] = []
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for one in sorted(slices, key=lambda one: (one.start, one.end)):
        while busy and busy[0][0] <= one.start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        index = heapq.heappop(free) if free else len(rows)
        if index == len(rows):
            rows.append([])
        rows[index].append(one)
        heapq.heappush(busy, (one.end, index))
    return rows
