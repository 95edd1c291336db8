"""Synthetic episodes for the rules, told as messages, records, and rows of the monitor and PanDA."""

import hashlib
import itertools
import json

from episoded.capture.databases import rows
from episoded.capture.databases.rows import Row
from episoded.store.events import Kind
from tests.support import story
from tests.support.story import at

_numbers = itertools.count(100_001)
TOPIC = "/topic/epictopic"


def stamp(seconds):
    return None if seconds is None else at(seconds).isoformat()


class Scene:
    """One run in a namespace of its own: it starts at 0 s, and each file takes a second to be answered."""

    def __init__(self, workflow="stf_datataking"):
        self.run = str(next(_numbers))
        self.id, self.namespace = f"{workflow}-me-{self.run}", f"space-{self.run}"
        self.events = []
        self.send(0, "run_imminent")

    def agent(self, kind, number=1):
        return f"{kind}-agent-me{self.run}-{number}"

    def send(self, seconds, msg_type, kind="daq_simulator", number=1, **fields):
        own = {"namespace": self.namespace, "execution_id": self.id, "run_id": self.run}
        sent = story.message(seconds, msg_type, self.agent(kind, number), **own | fields)
        self.events.append(sent._replace(destination=TOPIC))
        return sent

    def end(self, seconds=100):
        self.send(seconds, "end_run")
        return self

    def filename(self, seconds):
        return f"swf.{self.run}.{seconds:06}.stf"

    def file(self, seconds, after=1, by=1):
        """With `after` None, the data agent does not answer."""
        sent = self.send(seconds, "stf_gen", filename=self.filename(seconds))
        if after is not None:
            self.send(seconds + after, "stf_ready", "data", by, filename=self.filename(seconds))
        return sent

    def record(self, seconds, msg_type, kind="data", number=1, **fields):
        fields = {"namespace": self.namespace} | fields
        self.events.append(story.record(seconds, msg_type, self.agent(kind, number), **fields))

    def receipt(self, seconds, of, outcome, kind="data", number=1, **fields):
        self.events.append(
            story.receipt(seconds, of, self.agent(kind, number), outcome, namespace=self.namespace, **fields)
        )

    def heartbeats(self, kind="data", disconnected=(0, 0), silent=(0, 0)):
        """Starts the agent under `episoded run`. It reports every 5 s, except within the period `silent`."""
        self.record(-5, "agent_started", kind, heartbeat_seconds=5)
        for seconds in range(0, 150, 5):
            if not silent[0] <= seconds < silent[1]:
                connected = not disconnected[0] <= seconds < disconnected[1]
                self.record(seconds, "agent_heartbeat", kind, connected=connected)
        self.record(150, "agent_exited", kind, exit_code=0)

    def subscribed(self, kind, since=-5, until=None):
        """As Artemis announces it."""
        connection = f"{self.agent(kind)} at {since}"
        changes = {"SESSION_CREATED": since, "CONSUMER_CREATED": since, "CONSUMER_CLOSED": until}
        for change, seconds in changes.items():
            headers = {"_AMQ_NotifType": change, "_AMQ_SessionName": connection, "_AMQ_ConsumerName": "1"}
            headers |= {"_AMQ_Client_ID": self.agent(kind), "_AMQ_Address": "epictopic"}
            if seconds is not None:
                origin = json.dumps({"listening_since": stamp(-100), "client_id": "episoded"})
                notification = story.event(seconds, b"", headers=json.dumps(headers), origin=origin)
                self.events.append(notification._replace(kind=Kind.NOTIFICATION))

    def samples(self, seconds, count, by=1):
        """Fastmon's follow-ups for the file of that time, 0.1 s apart."""
        for index in range(count):
            stf = self.filename(seconds)
            name = f"{stf.removesuffix('.stf')}_tf_{index:03}.tf"
            self.send(
                seconds + 2 + index / 10,
                "tf_file_registered",
                "fastmon",
                by,
                stf_filename=stf,
                tf_filename=name,
            )

    def row(self, table, key, read_at=200, context=None, **columns):
        row = Row(table, f"{self.run} {key}", columns, context or {})
        source = rows.PANDA if table in (rows.TASKS, rows.JOBS) else rows.MONITOR
        self.events.append(rows.as_event(row, row.body(), source, at(read_at), False))

    def execution(self, status="completed", ended=100, read_at=200, **parameters):
        self.row(
            rows.EXECUTIONS,
            "execution",
            read_at,
            execution_id=self.id,
            namespace=self.namespace,
            status=status,
            start_time=stamp(0),
            end_time=stamp(ended),
            runs=[self.run],
            parameter_values=parameters,
        )

    def file_row(self, seconds):
        context = {"execution": f"{self.run} execution"}
        name = self.filename(seconds)
        self.row(rows.STF_FILES, name, context=context, stf_filename=name, created_at=stamp(seconds + 1))

    def failed_send(self, seconds, kind="data", cause=None, body=b"{}"):
        hashes = {"sent_sha256": body, "caused_by_sha256": cause and cause.body}
        fields = {name: hashlib.sha256(value).hexdigest() for name, value in hashes.items() if value}
        self.record(
            seconds, "message_sent", kind, destination=TOPIC, outcome="failed", error="broken pipe", **fields
        )

    def registered(self, kind, born=-5, left=150, clean=True, listens=(TOPIC,), number=1, namespace=None):
        """With `clean` None, the monitor still has the agent as running, and `left` is its last heartbeat."""
        self.row(
            rows.AGENTS,
            self.agent(kind, number),
            instance_name=self.agent(kind, number),
            namespace=namespace or self.namespace,
            created_at=stamp(born),
            last_heartbeat=stamp(left),
            status="OK" if clean is None else "EXITED",
            operational_state="READY" if clean is None else "EXITED",
            description="Agent shutdown" if clean else "connected",
            subscriptions=list(listens),
        )

    def log(self, seconds, level, text, kind="data", read_at=200, number=1):
        line = {
            "instance_name": self.agent(kind, number),
            "timestamp": stamp(seconds),
            "levelname": level,
            "message": text,
        }
        self.row(rows.LOGS, len(self.events), read_at, **line)

    def task(self, status="done", announced=True, error=None):
        if announced:
            self.record(5, "task_submitted", "processing", task_id=self.run, run_id=self.run)
        self.row(
            rows.TASKS,
            "task",
            jeditaskid=self.run,
            taskname=f"user.me.swf.{self.run}.processed/",
            status=status,
            creationdate=stamp(5),
            endtime=stamp(190),
            errordialog=error,
        )

    def job(self, status="finished", error=None, created=20, started=30, site="SITE_A", inputs=()):
        number = f"{self.run}{len(self.events):06}"
        self.row(
            rows.JOBS,
            number,
            pandaid=number,
            jeditaskid=self.run,
            jobstatus=status,
            computingsite=site,
            creationtime=stamp(created),
            starttime=stamp(started),
            endtime=stamp((started or created) + 10),
            piloterrorcode=1150 if error else 0,
            piloterrordiag=error,
            inputs=list(inputs),
        )
        return number


async def play(told, *scenes, profile=None):
    """Returns the findings of each scene by rule, once all deadlines have passed."""
    await told.begin(profile)
    events = sorted(
        (event for scene in scenes for event in scene.events), key=lambda event: event.received_at
    )
    await told.tell(*events, story.watermark(10 * 86400))
    assert await told.rows("table rejects") == []
    return [await findings_of(told, scene) for scene in scenes]


async def findings_of(told, scene):
    found = await told.pool.fetch(
        "select * from episoded.findings where episode_id = $1 order by id desc", scene.id
    )
    return {row["rule"]: dict(row) for row in found}
