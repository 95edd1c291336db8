"""The tables of the `consumption` projection, and those of the notifier.

Here '' stands for a missing episode or namespace, so that equality and indexes work.
"""

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Column,
    Identity,
    Integer,
    Interval,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import JSONB

from episoded.store.sql.declaring import Timestamp, index, key, optional, required
from episoded.store.tables import DURABLE

TABLES = MetaData()
OUTPUT = frozenset({
    "acks", "alerts", "episode_changes", "notices", "obligations", "outbox", "run_faults", "unexpected_consumptions",
    "absent_agents", "episode_integrity", "follow_ups", "interruptions", "missing_ranges",
    "alert_mutes", "resends", "dirty_episodes", "unreadable_messages",
})  # fmt: skip
"""The tables and private views that the parts above may read."""

participant_kinds = Table(
    "participant_kinds",
    TABLES,
    key("episode_id", Text),
    required("silent", JSONB, "For each kind that takes part, up to two agents that record nothing."),
    required("declared", JSONB, "The kinds that agents gave themselves, by agent."),
    required(
        "roster", JSONB, "For each agent that the run's parameters enable, the kinds that it may be of."
    ),
    comment="Who took part in each episode when its obligations were last made.",
)

_KAFKA_PLACE = ("group_id", "destination", "partition", "partition_offset")

obligations = Table(
    "obligations",
    TABLES,
    key("message", BigInteger),
    required("received_at", Timestamp),
    required("within", Interval),
    key("expectation", SmallInteger, "Its place among the profile's [[expect]] entries."),
    required("live", Boolean),
    required("episode_id", Text),
    required("namespace", Text),
    optional("msg_type", Text),
    optional("sender", Text),
    required("consumer", Text),
    optional("follow_up_type", Text),
    optional("match_key", LargeBinary, "A hash of the fields that a follow-up must have."),
    optional("not_before", Timestamp, "Where no fields tie a follow-up to it: the earliest time of one."),
    required("sent_at", Timestamp),
    required(
        "content", BigInteger, "A hash of the message's body and own id, equal for attempts at one thing."
    ),
    required("each", Boolean, "A follow-up answers only one message."),
    optional("redelivery", Text, "retry or dead_letter, where the message is such a copy."),
    optional("destination", Text, "Only for such a copy, or with `group_id`."),
    optional("stated_error", Text, "What such a copy says went wrong."),
    optional("group_id", Text, "The consumer's Kafka group, where the message is a Kafka record."),
    optional("partition", Integer),
    optional("partition_offset", BigInteger),
    optional("evidence", Text, "receipt, follow_up, file_row or broker: what showed that it was consumed."),
    optional("evidence_at", Timestamp),
    optional("progress_at", Timestamp, "When the consumer was done with it, or failed on it."),
    optional("follow_up_message", BigInteger, "Its first follow-up, where that is a message."),
    optional("follow_up_file", LargeBinary, "Its first follow-up, where that is a file row."),
    optional("failed_by", Text, "The agent that failed on it first, unless some agent succeeded."),
    optional("error", Text),
    optional("answered_at", Timestamp, "When its first follow-up was received."),
    optional(
        "dead_letter", BigInteger, "The message that shows that it failed, where that is a dead letter."
    ),
    optional("copy_of_at", Timestamp, "Only in `copies`: when the original was received."),
    optional(
        "committed_at",
        Timestamp,
        "When the group was read to be past it. Not kept up beside stronger evidence.",
    ),
    optional("commit_doubt", Text, "Why the group may have skipped it."),
    required("verdict", Text),
    optional("waiting_for", Text, "deadline or monitor: what may still change the verdict."),
    optional("deadline", Timestamp, "Only where the verdict depended on it."),
    optional("reason", Text, "Null for `consumed`, `late` and `pending`, for which the view words it."),
    index("obligations_by_match_key", "match_key", "episode_id", where="match_key is not null"),
    index("obligations_by_content", "content", "episode_id", where="match_key is null"),
    index("obligations_by_offset", *_KAFKA_PLACE, where="group_id is not null"),
    index("obligations_by_progress", "namespace", "consumer", "progress_at", where="progress_at is not null"),
    index(
        "obligations_in_queues",
        *("namespace", "consumer", "within", "live", "received_at"),
        where="waiting_for = 'deadline'",
    ),
    index("obligations_waiting_for_monitor", "deadline", where="waiting_for = 'monitor'"),
    index("obligations_by_deadline", "deadline", where="deadline is not null"),
    index(
        "obligations_not_met",
        "episode_id",
        "verdict",
        where="verdict in ('pending', 'unconsumed', 'failed', 'unknown')",
    ),
    index("obligations_met_slowly", "episode_id", where="evidence_at - received_at > within"),
    comment="One message and one expectation that applies to it, with the evidence and the verdict.",
)

copies = Table(
    "copies",
    TABLES,
    *(
        Column(each.name, each.type, primary_key=each.primary_key, nullable=each.nullable)
        for each in obligations.c
    ),
    index("copies_by_match_key", "match_key", "episode_id", where="match_key is not null"),
    index("copies_by_content", "content", "episode_id", where="match_key is null"),
    index("copies_by_offset", *_KAFKA_PLACE, where="group_id is not null"),
    index("copies_by_progress", "namespace", "consumer", "progress_at"),
    comment="Retries and dead letters whose original has the verdict. Without it, a row moves to `obligations`.",
)

anchors = Table(
    "anchors",
    TABLES,
    key("episode_id", Text),
    key("content", BigInteger),
    key("message", BigInteger),
    key("expectation", SmallInteger),
    comment="Where a body was sent many times: the obligations that stand for the rest. See `rules/anchors.py`.",
)

unreadable_messages = Table(
    "unreadable_messages",
    TABLES,
    key("position", BigInteger),
    required("received_at", Timestamp),
    required("destination", Text),
    required("live", Boolean),
    index("unreadable_messages_by_time", "received_at"),
    comment="When and where each reject crossed the bus, because it may be a follow-up.",
)

follow_ups = Table(
    "follow_ups",
    TABLES,
    required("received_at", Timestamp),
    required("sent_at", Timestamp),
    optional("message", BigInteger, "Null for a file row."),
    optional("file", LargeBinary, "The key of the file row; null for a message."),
    required("match_key", LargeBinary),
    required("episode_id", Text),
    optional("namespace", Text),
    optional("consumer", Text, "The kind of agent whose progress it shows, if any."),
    optional("sender", Text, "Only where any message from anyone counts, except from the original's sender."),
    index("follow_ups_by_message", "message", where="message is not null"),
    index("follow_ups_by_file", "file", where="file is not null"),
    index("follow_ups_by_time", "namespace", "consumer", "received_at", where="consumer is not null"),
    index("follow_ups_by_match_key", "match_key", "episode_id"),
    comment="Messages and file rows that would serve as a follow-up, whether or not the original is known yet.",
)

archived_progress = Table(
    "archived_progress",
    TABLES,
    key("namespace", Text),
    key("consumer", Text),
    key("progress_at", Timestamp),
    key("message", BigInteger),
    required("received_at", Timestamp),
    required("live", Boolean),
    optional("agent", Text),
    comment="When consumers were done with messages that are archived, where a later message's verdict rests on it.",
)

deadline_queues = Table(
    "deadline_queues",
    TABLES,
    key("namespace", Text),
    key("consumer", Text),
    key("within", Interval),
    key("live", Boolean),
    required("due_at", Timestamp, "No deadline in the queue is earlier."),
    comment="Groups of obligations that wait for their deadlines, which fall in the order of their messages.",
)

unexpected_consumptions = Table(
    "unexpected_consumptions",
    TABLES,
    key("message", BigInteger),
    key("consumer", Text),
    required("episode_id", Text),
    required("namespace", Text),
    optional("msg_type", Text),
    required("agent", Text),
    required("received_at", Timestamp),
    required("live", Boolean),
    index("unexpected_consumptions_by_episode", "episode_id"),
    comment="An agent acted on a message, although no expectation allows its kind to.",
)

run_faults = Table(
    "run_faults",
    TABLES,
    required("episode_id", Text),
    optional("namespace", Text),
    required("kind", Text, "agent_lost, run_stalled or run_failed."),
    required("at", Timestamp),
    required("live", Boolean),
    optional("consumer", Text, "The kind of the agent that was lost."),
    optional("agent", Text),
    optional("cause", Text, "How it was lost: a `LossCause`."),
    optional("description", Text, "The same, in words."),
    index("run_faults_by_episode", "episode_id"),
    comment="Faults of a run or of one of its agents, rather than of a message.",
)

interruptions = Table(
    "interruptions",
    TABLES,
    key("message", BigInteger),
    key("agent", Text),
    key("episode_id", Text),
    required("at", Timestamp),
    required("description", Text),
    index("interruptions_by_episode", "episode_id"),
    comment="Messages that an agent began to handle, and had not finished when it exited.",
)

absent_agents = Table(
    "absent_agents",
    TABLES,
    key("episode_id", Text),
    key("consumer", Text),
    required("namespace", Text),
    required("at", Timestamp),
    required("live", Boolean),
    comment="Kinds of agent that a run's parameters enable, and of which none has appeared.",
)

tallies = Table(
    "tallies",
    TABLES,
    key("episode_id", Text),
    key("msg_type", Text),
    required("seen", BigInteger, "Not counting those that were sent again."),
    required("firsts", ARRAY(BigInteger), "The first number of each run of numbers that has no hole."),
    required("lasts", ARRAY(BigInteger)),
    required("earliest_at", ARRAY(Timestamp), "For each run, when any of its messages was first received."),
    required("last_number_at", ARRAY(Timestamp), "For each run, when its last number was received."),
    required("unnumbered", Boolean, "Some message has no number."),
    optional("repeated_number", BigInteger, "The lowest number that different messages share."),
    optional("lowest_total", BigInteger),
    optional("highest_total", BigInteger),
    required("unusable_total", Boolean),
    optional("total_at", Timestamp),
    comment="For each [[count]] of the profile: the numbers and totals seen in an episode.",
)

missing_ranges = Table(
    "missing_ranges",
    TABLES,
    required("episode_id", Text),
    required("namespace", Text),
    required("msg_type", Text),
    required("live", Boolean),
    optional("first_number", BigInteger, "Null where messages have no numbers."),
    required("size", BigInteger),
    required("state", Text, "missing, unknown or pending."),
    required("deadline", Timestamp),
    required("reason", Text),
    optional("waiting_for", Text),
    index("missing_ranges_by_episode", "episode_id", "state"),
    index("missing_ranges_waiting", "deadline", where="waiting_for is not null"),
    comment="The holes in the tallies: one row for each, however long.",
)

bridged_gaps = Table(
    "bridged_gaps",
    TABLES,
    key("episode_id", Text),
    key("source", Text),
    key("started_at", Timestamp),
    required("held_from", Timestamp, "When the first numbered message within the gap was sent."),
    comment="Gaps across which an episode's sequence is unbroken: the broker held its messages for us.",
)

episode_integrity = Table(
    "episode_integrity",
    TABLES,
    key("episode_id", Text),
    required("integrity", Text),
    optional("reason", Text, "Why it is unverified."),
    required(
        "counts", JSONB, "By counted type: the total that was `announced`, and any `problem` with the count."
    ),
    comment="Whether each episode lost anything.",
)

idle_losses = Table(
    "idle_losses",
    TABLES,
    key("notice_id", Text),
    required("agent", Text),
    required("namespace", Text),
    required("witness", Text),
    required("born_at", Timestamp, "With the three before it, the key of the agent's session."),
    required("kind", Text, "idle_agent_crashed or idle_agent_left."),
    required("at", Timestamp),
    required("description", Text),
    required("pending", Boolean, "The next watermark decides whether it was idle."),
    index("idle_losses_pending", "at", where="pending"),
    comment="Live agents that were lost, for the notices about those whose loss concerned no episode.",
)

fault_totals = Table(
    "fault_totals",
    TABLES,
    required("episode_id", Text),
    required("namespace", Text),
    required("verdict", Text, "unconsumed or failed."),
    optional("msg_type", Text),
    required("consumer", Text),
    required("messages", BigInteger),
    required("faults", BigInteger),
    required("live", Boolean),
    required("first_at", Timestamp),
    required("last_at", Timestamp),
    required("last_due_at", Timestamp),
    required("first_received_at", Timestamp),
    optional("sender", Text),
    optional("error", Text, "Of the first failure."),
    optional("failed_by", Text),
    index("fault_totals_by_episode", "episode_id"),
    comment="Totals of each episode's obligations that were at fault when its alerts were last counted.",
)

new_faults = Table(
    "new_faults",
    TABLES,
    key("episode_id", Text),
    key("message", BigInteger),
    key("expectation", SmallInteger),
    comment="The obligations that are at fault, and that their episode's `fault_totals` do not include yet.",
)

dirty_episodes = Table(
    "dirty_episodes",
    TABLES,
    key("episode_id", Text),
    comment="Episodes whose faults have changed, so that their alerts must be counted at the next watermark.",
)

alerts = Table(
    "alerts",
    TABLES,
    key("alert_id", Text),
    required("episode_id", Text),
    optional("namespace", Text),
    required("kind", Text),
    optional("msg_type", Text),
    optional("consumer", Text),
    required("message_count", BigInteger),
    required("fault_count", BigInteger, "The messages or agents at fault."),
    required("live", Boolean),
    required("raised_at", Timestamp),
    optional("resolved_at", Timestamp),
    required(
        "renewed_position", BigInteger, "Where it last reopened or lost another agent. Earlier acks lapse."
    ),
    optional("resolution", Text, "done or withdrawn; null while it is open."),
    optional("resolution_reason", Text),
    required("reopened_position", BigInteger, "Where it last reopened. Earlier acks of its incident lapse."),
    optional("opened_at", Timestamp, "The earliest `raised_at` that it has had since it opened."),
    optional("incident_id", Text, "Set in the transaction that opens it."),
    index("alerts_by_episode", "episode_id"),
    index("alerts_by_incident", "incident_id", "resolved_at"),
    comment="The faults of one episode, kind, message type and consumer.",
)

alert_causes = Table(
    "alert_causes",
    TABLES,
    key("alert_id", Text),
    key("cause", LargeBinary, "A hash."),
    required("scope", SmallInteger, "A `Scope`."),
    required("description", Text),
    required("since", Timestamp),
    required("until", Timestamp),
    index("alert_causes_by_end", "cause", "until"),
    comment="What may have caused each alert, and during which period.",
)

incidents = Table(
    "incidents",
    TABLES,
    key("incident_id", Text),
    required("opened_at", Timestamp),
    index("incidents_by_time", "opened_at"),
    comment="Sets of alerts that are connected by causes whose periods overlap.",
)

incident_periods = Table(
    "incident_periods",
    TABLES,
    key("cause", LargeBinary),
    key("since", Timestamp),
    required("until", Timestamp),
    required("incident_id", Text),
    index("incident_periods_by_end", "cause", "until"),
    index("incident_periods_by_incident", "incident_id"),
    comment="The periods of `alert_causes`, with those that overlap made one.",
)

alerted_messages = Table(
    "alerted_messages",
    TABLES,
    key("alert_id", Text),
    key("message", BigInteger),
    comment="Every message that an open alert has counted since it opened, even one that is no longer at fault.",
)

alerted_agents = Table(
    "alerted_agents",
    TABLES,
    key("alert_id", Text),
    key("agent", Text),
    required("lost_at", Timestamp),
    optional("cause", Text),
    comment="Every agent that an open alert has counted as lost since it opened.",
)

alerted_holes = Table(
    "alerted_holes",
    TABLES,
    key("alert_id", Text),
    key("first_number", BigInteger),
    key("size", BigInteger),
    comment="Every range of numbers that an open alert has counted as missing since it opened.",
)

settled_episodes = Table(
    "settled_episodes",
    TABLES,
    key("episode_id", Text),
    comment="Live episodes that have settled at some time. None earns a second summary.",
)

acks = Table(
    "acks",
    TABLES,
    key("position", BigInteger),
    required("alert_id", Text),
    required("at", Timestamp),
    required("who", Text),
    required("why", Text),
    required("message_count", BigInteger, "It holds until more messages than this are at fault."),
    required("whole_incident", Boolean, "It covers the alert's incident instead, whatever the count."),
    index("acks_by_alert", "alert_id"),
    index("acks_of_incidents", "alert_id", where="whole_incident"),
    comment="Operators' acknowledgements of alerts.",
)

alert_mutes = Table(
    "alert_mutes",
    TABLES,
    key("position", BigInteger),
    required("alert_id", Text),
    required("whole_incident", Boolean),
    required("at", Timestamp),
    required("until", Timestamp),
    required("who", Text),
    required("why", Text),
    comment="Operators' mutes of one alert, or of its incident. For each of those, the latest counts.",
)

resends = Table(
    "resends",
    TABLES,
    key("resend_id", Text),
    key("number", Integer, "The message's place in that resend."),
    required("message_id", Text),
    optional("episode_id", Text),
    required("destination", Text),
    required("outcome", Text),
    optional("error", Text),
    required("at", Timestamp),
    required("who", Text),
    required("why", Text),
    required("positions", ARRAY(BigInteger), "Of its events: one before publishing, and one after."),
    index("resends_by_message", "message_id"),
    index("resends_by_episode", "episode_id"),
    comment="Messages that operators had published again.",
)

mutes = Table(
    "mutes",
    TABLES,
    key("position", BigInteger),
    optional("namespace", Text),
    optional("kind", Text),
    required("at", Timestamp),
    required("until", Timestamp),
    required("who", Text),
    required("why", Text),
    comment="Operators' mutes. For each namespace and kind, the latest counts.",
)

episode_changes = Table(
    "episode_changes",
    TABLES,
    key("episode_id", Text),
    required("position", BigInteger),
    index("episode_changes_by_position", "position"),
    comment="The last batch that changed anything about each episode. Trailing projections follow this.",
)

# What has been sent cannot be worked out from the log, so a rebuild leaves these alone.

notices = Table(
    "notices",
    DURABLE,
    key("position", BigInteger),
    key("alert_id", Text),
    required("change", Text),
    required("noted_at", Timestamp, default="now()"),
    optional("routed_at", Timestamp),
    optional(
        "resolution",
        Text,
        "As in `alerts` at that time, because the alert may open again before this is routed.",
    ),
    optional("resolution_reason", Text),
    index("notices_position_idx", "position", where="routed_at is null"),
    comment="Each opening and resolving of a live alert, with the position of its watermark.",
)

grown_alerts = Table(
    "grown_alerts",
    DURABLE,
    key("position", BigInteger),
    key("alert_id", Text),
    comment="Each watermark at which an open live alert grew. The notifier deletes the rows that it has read.",
)

summaries = Table(
    "summaries",
    DURABLE,
    key("episode_id", Text),
    key("started_at", Timestamp, "After an archive, the id may be used again."),
    required("noted_at", Timestamp, default="now()"),
    optional("routed_at", Timestamp),
    index("summaries_to_route", "noted_at", where="routed_at is null"),
    comment="Each live episode that has settled, whether or not a route asks for its summary.",
)

summary_destinations = Table(
    "summary_destinations",
    DURABLE,
    key("destination", Text),
    required("since", Timestamp, default="now()"),
    comment="When each destination first asked for summaries. It gets none of episodes that were over by then.",
)

told_incidents = Table(
    "told_incidents",
    DURABLE,
    key("destination", Text),
    key("alert_id", Text, "The incident's first alert when this row was made."),
    required("incident_id", Text),
    required("state", Text, "A `Told`."),
    required("notices", Integer, "Those of its first alerts too."),
    required("size", BigInteger, "Its alerts and messages together, as last told.", default="0"),
    required("told_at", Timestamp, default="now()"),
    optional("due_at", Timestamp, "When to look at it again; null until one of its alerts changes."),
    index("told_incidents_by_incident", "incident_id"),
    index("told_incidents_due", "due_at", where="due_at is not null"),
    comment="The incidents of which a destination hears as a whole, and no longer alert by alert.",
)

outbox = Table(
    "outbox",
    DURABLE,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    required("destination", Text, "A hash of the URL, which holds secrets."),
    required("route", Text),
    required("alert_id", Text, "Or an incident's id; for a summary, `episode` and the episode's id."),
    required("change", Text, "opened, grew, resolved, summary, incident or incident_closed."),
    required("facts", JSONB),
    required("held", Boolean, "By a mute; a notice of growth, also until its turn comes."),
    required("queued_at", Timestamp, default="now()"),
    required("due_at", Timestamp, "The next try; during one, the end of its lease.", default="now()"),
    required("attempts", Integer, default="0"),
    optional("error", Text),
    optional("sent_at", Timestamp),
    index("outbox_alert_id_destination_id_idx", "alert_id", "destination", "id"),
    index("outbox_destination_id_idx", "destination", "id", where="sent_at is null"),
    comment="What each destination has been sent about an alert, and what it is still to be sent.",
)
