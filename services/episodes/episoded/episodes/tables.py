"""The tables of the `episodes` projection.

In a primary key, '' stands for a missing namespace, run or execution, so that equality and indexes work.
A `live` column is true for what came from a live source, and false for what an import or a backfill brought.
"""

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Index,
    Integer,
    Interval,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    SmallInteger,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from episoded.episodes.word_indexes import declare_words_of, word_index
from episoded.store.sql.declaring import Timestamp, index, key, often_updated, optional, required

TABLES = MetaData()
declare_words_of(TABLES)
OUTPUT = frozenset({
    "archived_episodes", "imports", "awaited_schemas",
    "broker_notifications", "group_coverage", "group_members", "group_offsets",
    "agent_reports", "agent_sessions", "bus_gaps", "deliveries", "dropped_records", "episode_agents",
    "episode_logs", "episode_members", "episode_sessions", "episodes", "execution_mentions", "execution_outcomes",
    "executions", "external_periods", "external_rows", "file_rows", "file_rules", "file_work", "gaps", "jobs",
    "log_lines", "masked_events", "masks", "shown_log_lines", "shown_payloads", "agent_lanes", "workers",
    "message_payloads", "message_refs", "messages", "profiles", "ranked_files", "receipts", "rejects",
    "row_versions", "sends", "set_aside", "source_clocks", "task_links", "tasks",
})  # fmt: skip
"""The tables and private views that the parts above may read."""

# What all the rest depends on.

profiles = Table(
    "profiles",
    TABLES,
    key("live", Boolean),
    key("position", BigInteger),
    required("body", JSONB),
    comment="Every profile that was put in force. The latest for live sources, and for imports, applies.",
)

masks = Table(
    "masks",
    TABLES,
    key("only_row", Boolean),
    optional("body", JSONB, "Null while the first masks wait for their rebuild."),
    optional("key", LargeBinary, "The secret from which tokens are made."),
    required("outdated", Boolean, "The profiles now have other masks. No body is shown until the rebuild."),
    comment="The masks with which these tables were made. There is no row in a store that has none.",
)

masked_events = Table(
    "masked_events",
    TABLES,
    key("position", BigInteger),
    optional("body", LargeBinary, "Null where nothing in it is masked."),
    optional("headers", Text),
    optional("origin", Text),
    optional("payload", JSONB, "Of the message that it brought."),
    optional("digest", LargeBinary, "The SHA-256 of that message's masked bytes."),
    comment="What is shown of each readable message, record and row, in a store that has masks.",
)

masked_values = Table(
    "masked_values",
    TABLES,
    key("first_words", Text),
    key("token", Text),
    required("value", Text),
    comment="The values that were seen in masked fields, to find them in errors and log lines.",
)

file_rules = Table(
    "file_rules",
    TABLES,
    key("id", Integer),
    required("kind", Text),
    required("stage", Text),
    required("rank", Integer, "The place of the stage in the profile's `stages`."),
    optional("parent_stage", Text),
    optional("parent_rank", Integer),
    comment="The [[file]] entries of all profiles. Messages refer to them.",
)

source_clocks = Table(
    "source_clocks",
    TABLES,
    key("source", Text),
    required("awaited", Boolean, "Deadlines wait for it: it is configured, or an import is under way."),
    optional("watermark", Timestamp),
    comment="The latest watermark of each live source. The row `past` stands for imports and backfills.",
)

gaps = Table(
    "gaps",
    TABLES,
    key("source", Text),
    key("started_at", Timestamp),
    optional("ended_at", Timestamp),
    required("reason", Text),
    required("healed", Boolean, "The monitor's copies have filled in its messages, though not its records."),
    optional("live", Boolean, "Whether it bears on live traffic or on imports; null for both."),
    required("abandoned", Boolean, "It was ended because its source is no longer configured."),
    required("position", BigInteger),
    index("gaps_by_end", text("coalesce(ended_at, 'infinity')")),
    comment="Periods in which a source was blind.",
)

rejects = Table(
    "rejects",
    TABLES,
    key("position", BigInteger),
    required("reason", Text),
    comment="Events that could not be read.",
)

awaited_schemas = Table(
    "awaited_schemas",
    TABLES,
    key("position", BigInteger),
    key("name", Text),
    required("live", Boolean),
    required(
        "attempts", Text, "A JSON array: the positions of the event as captured and of its copies so far."
    ),
    index("awaited_schemas_by_name", "name", "live", "position"),
    comment="For each reject that is not JSON, the names of the schemas that might make it readable.",
)

set_aside = Table(
    "set_aside",
    TABLES,
    key("position", BigInteger),
    required("received_at", Timestamp),
    required("live", Boolean),
    required("reason", Text),
    optional("episode_id", Text, "The one episode that it concerns. Null where that could not be told."),
    required("started_at", Timestamp, "The start of the period in which it may have been evidence."),
    required("ended_at", Timestamp),
    index("set_aside_by_end", text("coalesce(ended_at, 'infinity')")),
    comment="Events that could not be projected.",
)

# Messages.

messages = Table(
    "messages",
    TABLES,
    key("position", BigInteger, "Of its first delivery."),
    required("sent_at", Timestamp),
    required("received_at", Timestamp),
    optional("file_rule", Integer),
    required("witness", SmallInteger, "How direct its best delivery was: a `Witness`."),
    required("live", Boolean),
    required("message_id", Text),
    optional("content_id", Text, "The hash of its content. Null where `message_id` is made of that hash."),
    optional("digest", LargeBinary, "The SHA-256 of its bytes."),
    required("channel", Text, "The way by which its first delivery came."),
    optional("episode_id", Text),
    optional("execution_id", Text),
    optional("namespace", Text),
    optional("run_id", Text),
    optional("msg_type", Text),
    optional("sender", Text),
    optional("destination", Text),
    optional("file_name", Text),
    optional("file_parent", Text),
    optional("file_worker", Text),
    optional("partition", Integer, "For a Kafka record, whose topic is `destination`."),
    optional("partition_offset", BigInteger),
    optional("payload", JSONB, "Null where the event's body is the payload, which saves a second copy."),
    optional(
        "best_delivery", BigInteger, "The event whose headers and key it has. Null for its first delivery."
    ),
    required("is_copy", Boolean, "It is on a retry or dead-letter destination."),
    optional("link_rank", Integer, "How it joined its episode, where it names none: see `joining/rules.py`."),
    # This operator class compares bytes, whatever the locale.
    Index("messages_by_id", "message_id", postgresql_ops={"message_id": "text_pattern_ops"}),
    index("messages_by_own_id", "message_id", "content_id", where="content_id is not null"),
    index("messages_by_digest", "digest"),
    index("messages_by_episode", "episode_id", "sent_at"),
    index("messages_naming_no_episode", "run_id", where="episode_id is null or link_rank is not null"),
    index("messages_unsigned", "episode_id", where="sender is null"),
    index("messages_of_workers", "episode_id", where="file_worker is not null"),
    word_index("messages_by_file_words", "file_name", "file_parent", where="file_name is not null"),
    comment="One row for each message, however many times and ways it was delivered to us.",
)

deliveries = Table(
    "deliveries",
    TABLES,
    key("message", BigInteger),
    key("position", BigInteger),
    required("channel", Text),
    comment="The events that brought a message again, after its first delivery.",
)

repeat_counts = Table(
    "repeat_counts",
    TABLES,
    key("message_id", Text, "Of the first message with this content."),
    key("channel", Text, "Empty for the number of such messages in all."),
    required("messages", Integer),
    comment="For a content that was sent more than once: how many of those messages each channel has delivered.",
)

message_aliases = Table(
    "message_aliases",
    TABLES,
    key("ref", LargeBinary),
    key("message", BigInteger),
    index("message_aliases_by_message", "message"),
    comment="Hashes, beside its digest, by which a record may name a message: of its own id, or of other bytes.",
)

message_links = Table(
    "message_links",
    TABLES,
    key("message", BigInteger),
    key("precedence", SmallInteger),
    key("value", LargeBinary, "The hash of a link's value, or the ref of a cause or an original."),
    required("seeks", Boolean, "The message may join an episode by it."),
    required("offers", Boolean, "Others may join the message's episode by it."),
    required("sent_at", Timestamp),
    optional("episode_id", Text),
    required("link_rank", Integer),
    optional("depth", Integer, "Null unless it offers, and is in an episode."),
    index("message_links_offered", "value", "depth", "sent_at", where="depth is not null"),
    index("message_links_sought", "value", "link_rank", "sent_at", where="seeks and link_rank > 0"),
    index("message_links_to_refs", "message", where="not offers"),
    comment="The values by which messages that name no episode join one, with each message's present place.",
)

receipts = Table(
    "receipts",
    TABLES,
    key("ref", LargeBinary, "The hash by which it names its message."),
    key("key", LargeBinary, "Equal for the records that update one receipt."),
    required("agent", Text),
    optional("namespace", Text),
    optional("consumed_id", Text),
    required("outcome", Text),
    required("at", Timestamp),
    optional("finished_at", Timestamp),
    optional("error", Text),
    required("first_received_at", Timestamp),
    required("received_at", Timestamp, "Of the record that gave the outcome."),
    required("positions", ARRAY(BigInteger), "Of all its records."),
    optional("message", BigInteger, "Null while its message has not been seen."),
    index("receipts_by_message", "message", where="message is not null"),
    index("receipts_unmatched", "received_at", where="message is null"),
    index("receipts_unfinished", "agent", "at", where="outcome = 'received' and finished_at is null"),
    index("receipts_failed", "agent", "at", where="outcome = 'failed'"),
    comment="What agents recorded of the messages that they took.",
)

pairing_marks = Table(
    "pairing_marks",
    TABLES,
    key("ref", LargeBinary),
    key("agent", Text),
    key("namespace", Text),
    required("message", BigInteger, "The repeat that has the last settled receipt; 0 while none is settled."),
    required("message_received_at", Timestamp),
    required("at", Timestamp, "With `key`, the place of that receipt among the agent's."),
    required("key", LargeBinary),
    required("has_skipped", Boolean, "Some repeat up to there has none of the agent's receipts."),
    required("is_open", Boolean, "The agent has later receipts."),
    comment="Where a body was sent many times: how far each agent's receipts are paired for good.",
)

sends = Table(
    "sends",
    TABLES,
    key("digest", LargeBinary, "Of the message that was sent."),
    key("position", BigInteger),
    optional("cause_ref", LargeBinary, "The hash that names the message being handled at the time."),
    required("agent", Text),
    required("at", Timestamp),
    required("destination", Text),
    required("outcome", Text, "sent, or failed: then no message reached the bus."),
    optional("error", Text),
    index("sends_with_causes", "position", where="cause_ref is not null"),
    index("sends_failed", "agent", "at", where="outcome = 'failed'"),
    comment="What agents recorded of the messages that they sent, or tried to.",
)

# Episodes.

execution_mentions = Table(
    "execution_mentions",
    TABLES,
    key("execution_id", Text),
    key("namespace", Text),
    key("run_id", Text),
    key("kind", Text, "first, start or monitor: a `MentionKind`."),
    key("occurrence", BigInteger, "Tells apart several starts of one execution id."),
    required("at", Timestamp),
    # The condition also keeps the planner from taking this index for a look-up by key, as it may with no statistics.
    index("execution_mentions_by_run", "run_id", "namespace", "at", where="run_id <> ''"),
    comment="When each execution id was first named with each run, and each time that it started.",
)

episode_ranges = Table(
    "episode_ranges",
    TABLES,
    key("execution_id", Text),
    key("run_id", Text),
    key("namespace", Text),
    key("since", Timestamp),
    required("episode_id", Text, "Empty where the run could mean either of two episodes."),
    index("episode_ranges_by_time", "run_id", "since", where="execution_id = ''"),
    comment="From `since` on, an execution id, or else a namespace and run, means this episode.",
)

episodes = often_updated(
    Table(
        "episodes",
        TABLES,
        key("episode_id", Text),
        required("execution_id", Text),
        required("profile", BigInteger, "The position of the profile by which it is judged."),
        optional("workflow", Text),
        optional("variant", Text, "Of its workflow, as its types of message show."),
        optional("namespace", Text),
        optional("run_id", Text),
        required("message_count", BigInteger, default="0"),
        optional("first_at", Timestamp),
        optional("last_at", Timestamp),
        optional("last_received_at", Timestamp),
        required("live", Boolean, "Of the event that was received last.", default="false"),
        optional("end_at", Timestamp),
        optional("outcome", Text),
        optional("paused_at", Timestamp),
        optional("resumed_at", Timestamp),
        required("status", Text, default="'running'"),
        optional("silence_limit", Interval, "The silence that changes its status."),
        optional("due_at", Timestamp, "When that silence will have passed; null once it has."),
        required("archived", Boolean, "Its row is that of its summary, and stays so.", default="false"),
        index("episodes_by_execution", "execution_id"),
        index("episodes_by_start", "first_at"),
        index("episodes_by_last_activity", "last_at"),
        word_index("episodes_by_words", "episode_id", "run_id", "namespace", "workflow", "variant"),
        index("episodes_due", "live", "due_at", where="due_at is not null"),
        index("episodes_to_archive", "first_at", where="due_at is null and not archived"),
        comment="One execution of a workflow, with its running totals and status.",
    )
)

episode_agents = often_updated(
    Table(
        "episode_agents",
        TABLES,
        key("episode_id", Text),
        key("agent", Text),
        required("kind", Text),
        required("runner", Boolean),
        required("records", Boolean, "It has sent receipts for the episode's messages."),
        required("first_at", Timestamp),
        required("last_at", Timestamp),
        index("episode_agents_by_agent", "agent", "first_at"),
        comment="The agents that sent an episode's messages, or receipts for them.",
    )
)

# Archives.

archived_episodes = Table(
    "archived_episodes",
    TABLES,
    key("episode_id", Text),
    required("position", BigInteger, "Of its summary."),
    required("archived_at", Timestamp),
    required("touched", Boolean, "An import has brought some event of it since.", default="false"),
    required("file", Text),
    optional("first_key", LargeBinary, "The delivery key of its first event."),
    optional("last_key", LargeBinary),
    optional("execution", JSONB, "What the monitor had of it."),
    required(
        "accounts", Text, "Its rows of that view, as JSON arrays. Text takes a third of the room of jsonb."
    ),
    required("stages", Text, "Likewise, of `archived_stages`."),
    required("agents", Text, "Likewise, of `archived_agents`."),
    index("archived_episodes_touched", "episode_id", where="touched"),
    comment="For each archived episode: where its events are, and the figures that were made from them.",
)

archived_subscribers = Table(
    "archived_subscribers",
    TABLES,
    key("agent", Text),
    key("namespace", Text),
    required("first_at", Timestamp),
    comment="Since when an agent that the broker knows had worked in a namespace, in episodes that are archived.",
)

imports = Table(
    "imports",
    TABLES,
    key("position", BigInteger),
    optional("ended_at", Timestamp, "By the importer's clock; null where it did not say."),
    comment="The end of each import and backfill. `retain` counts from then for the episodes that it brought.",
)

# Agents.

agent_reports = Table(
    "agent_reports",
    TABLES,
    key("agent", Text),
    key("namespace", Text),
    key("report_type", Text, "A `ReportType`."),
    key("bucket", Timestamp, "Its time; for `seen`, rounded down to the second."),
    required("at", Timestamp),
    required("last_at", Timestamp),
    required("received_at", Timestamp),
    required("live", Boolean),
    required("kind", Text),
    required("dropped", BigInteger, "The records that the agent has had to drop since it started."),
    optional("details", JSONB),
    required("position", BigInteger),
    # With no statistics, the planner takes any index that fits in part. So each of these two fits only its own queries.
    PrimaryKeyConstraint("report_type", "agent", "namespace", "bucket"),
    index("agent_reports_by_time", "agent", "namespace", "at", where="at is not null"),
    index("agent_reports_with_drops", "namespace", "received_at", where="dropped > 0"),
    comment="Agents' starts, heartbeats and exits. Receipts and sends count as `seen`, with one row a second.",
)

broker_notifications = Table(
    "broker_notifications",
    TABLES,
    key("position", BigInteger),
    required("listening_since", Timestamp, "The start of the unbroken period of listening in which it came."),
    required("connection", Text, "The broker's id, which is unique within that period."),
    required("change", Text, "connected, subscribed, unsubscribed or disconnected."),
    required("at", Timestamp),
    required("received_at", Timestamp),
    required("live", Boolean),
    optional(
        "agent", Text, "The client id. Null for episoded itself, and where the notification gives none."
    ),
    optional("kind", Text),
    optional("consumer", Text, "The subscription's id within its connection."),
    optional("destination", Text),
    index("broker_notifications_by_connection", "listening_since", "connection"),
    index("broker_notifications_by_agent", "agent", where="agent is not null"),
    comment="What the broker announced of its clients and their subscriptions.",
)

agent_sessions = Table(
    "agent_sessions",
    TABLES,
    key("agent", Text),
    key("namespace", Text),
    key("witness", Text, "`record` for the agent's own records, `monitor`, `broker` or `group`."),
    key("born_at", Timestamp),
    required("kind", Text, "As the profile reads it from the name."),
    optional("declared_kind", Text, "As the agent gave it."),
    required("last_seen_at", Timestamp),
    required("alive_until", Timestamp, "How long it may be taken to have been alive."),
    optional("exited_at", Timestamp),
    optional("exit_evidence", Text),
    optional("exit_code", BigInteger),
    optional("signal", Text),
    optional("exit_reason", Text),
    optional("disconnected_at", Timestamp),
    optional("heartbeat", Interval),
    optional("pid", BigInteger),
    optional("hostname", Text),
    optional("subscriptions", ARRAY(Text)),
    required("live", Boolean),
    optional("last_received_at", Timestamp, "When its latest report reached us."),
    optional("due_at", Timestamp, "When its silence will count as an exit."),
    index("agent_sessions_by_end", "alive_until"),
    index("agent_sessions_by_namespace", "namespace", "alive_until", where="witness <> 'group'"),
    index(
        "agent_sessions_ended", "alive_until", where="exited_at is not null or disconnected_at is not null"
    ),
    index("agent_sessions_at_broker", "kind", "alive_until", where="witness = 'broker'"),
    index("agent_sessions_due", "live", "due_at", where="due_at is not null"),
    index("agent_sessions_in_monitor", "last_seen_at", where="witness = 'monitor' and exited_at is null"),
    comment="One process of an agent, from its start to its exit, according to one witness.",
)

episode_sessions = Table(
    "episode_sessions",
    TABLES,
    key("episode_id", Text),
    key("agent", Text),
    key("namespace", Text),
    key("witness", Text),
    key("born_at", Timestamp),
    required("kind", Text),
    optional("declared_kind", Text),
    index("episode_sessions_by_agent", "agent"),
    comment="The agent sessions that overlap each episode.",
)

# Kafka's consumer groups. Each is read before every watermark, unless `group_coverage` says why not.

group_coverage = Table(
    "group_coverage",
    TABLES,
    key("group_id", Text, "Empty for the list of groups. While that is readable, no group is missing."),
    key("read_at", Timestamp),
    key("position", BigInteger),
    required("live", Boolean),
    optional("problem", Text, "Why it cannot be read. Null if it can."),
    comment="From `read_at` until its next row, a group is being read, or cannot be. Before its first, it was not.",
)

group_offsets = Table(
    "group_offsets",
    TABLES,
    key("group_id", Text),
    key("topic", Text),
    key("partition", Integer),
    key("read_at", Timestamp, "The change came before this time."),
    key("position", BigInteger),
    required("live", Boolean),
    optional("previous", BigInteger, "Null for a first offset: where the group began to read is not known."),
    optional("committed", BigInteger, "The next to read. Below `previous` after a reset; null once expired."),
    optional("unchanged_at", Timestamp, "The change came after this time. Null after a start of episoded."),
    required("attended", Boolean, "False if no member was seen before or after, as in an operator's reset."),
    index("group_offsets_by_offset", "topic", "partition", "committed"),
    index("group_offsets_by_time", "group_id", "read_at"),
    index("group_offsets_first", "group_id", "read_at", where="previous is null"),
    comment="Each change of a committed offset. It passed the messages from `previous` up to before `committed`.",
)

group_members = Table(
    "group_members",
    TABLES,
    key("group_id", Text),
    key("member_id", Text),
    key("joined_at", Timestamp, "When we first saw it."),
    key("live", Boolean),
    required("agent", Text, "Its client id, or else group@host."),
    required("host", Text),
    required("topics", ARRAY(Text), "Empty while they are not known."),
    required("last_seen_at", Timestamp),
    optional("ended_at", Timestamp, "When we found it gone, or could no longer read its group."),
    required("has_left", Boolean, "It was found gone."),
    required("read_at", Timestamp, "Of the latest event about it."),
    required("position", BigInteger),
    index("group_members_by_agent", "agent", "joined_at"),
    index("group_members_by_end", "group_id", text("coalesce(ended_at, 'infinity')")),
    comment="The members of consumer groups.",
)

# The monitor's and PanDA's rows.

external_rows = Table(
    "external_rows",
    TABLES,
    key("key", LargeBinary, "A hash of its table and its key there."),
    required("digest", LargeBinary),
    required("read_at", Timestamp),
    required("position", BigInteger),
    optional("owner_kind", Text, "execution, task or agent: what the row is about."),
    optional("owner_id", Text, "The execution's key, the task's id or the agent's name."),
    optional("earlier", ARRAY(BigInteger), "Earlier versions that hold something which the later ones lack."),
    index("external_rows_by_owner", "owner_kind", "owner_id", where="owner_kind is not null"),
    comment="For each row of another database, the version that was read last.",
)

row_versions = Table(
    "row_versions",
    TABLES,
    key("position", BigInteger),
    required("key", LargeBinary),
    index("row_versions_by_key", "key"),
    comment="Every version of each row of another database, so that `archive` can remove a row whole.",
)

external_periods = Table(
    "external_periods",
    TABLES,
    key("owner_kind", Text),
    key("owner_id", Text),
    optional("first_at", Timestamp),
    optional("last_at", Timestamp),
    required("last_received_at", Timestamp),
    required("live", Boolean),
    comment="The period that an execution's or a task's rows cover, and when the last of them reached us.",
)

executions = Table(
    "executions",
    TABLES,
    key("execution_key", Text, "Its id with its start time, because a monitor that is reset uses ids again."),
    required("execution_id", Text),
    optional("status", Text),
    optional("outcome", Text),
    required("started_at", Timestamp),
    optional("ended_at", Timestamp),
    optional("executed_by", Text),
    optional("run_state", Text),
    optional("parameters", JSONB),
    required("unread", ARRAY(Text), "What could not be read from the monitor: `message`, or kinds of file."),
    required("live", Boolean),
    optional("episode_id", Text),
    index("executions_by_id", "execution_id"),
    index("executions_by_episode", "episode_id"),
    comment="The monitor's workflow executions.",
)

execution_outcomes = Table(
    "execution_outcomes",
    TABLES,
    key("execution_key", Text),
    key("outcome", Text),
    required("read_at", Timestamp),
    comment="Every final state that an execution's row was seen in. `executions` keeps only the last.",
)

file_rows = Table(
    "file_rows",
    TABLES,
    key("key", LargeBinary, "As in `external_rows`."),
    required("execution_key", Text),
    required("kind", Text),
    required("name", Text),
    optional("parent", Text),
    required("stage", Text),
    required("rank", Integer),
    optional("parent_stage", Text),
    optional("parent_rank", Integer),
    optional("writer", Text, "The agent that made the row."),
    optional("worker", Text),
    optional("job_id", Text),
    required("created_at", Timestamp),
    optional("started_at", Timestamp),
    optional("ended_at", Timestamp),
    index("file_rows_by_execution", "execution_key"),
    word_index("file_rows_by_words", "name", "parent"),
    index("file_rows_of_workers", "execution_key", where="worker is not null"),
    comment="The monitor's rows of files and slices.",
)

worker_results = Table(
    "worker_results",
    TABLES,
    key("message", BigInteger),
    optional("job_id", Text),
    optional("started_at", Timestamp),
    optional("ended_at", Timestamp),
    comment="What a worker's message says of its work on a file.",
)

log_lines = Table(
    "log_lines",
    TABLES,
    key("key", LargeBinary, "As in `external_rows`."),
    required("agent", Text),
    required("logged_at", Timestamp),
    optional("level", Text),
    optional("message", Text),
    required("position", BigInteger),
    index("log_lines_by_agent", "agent", "logged_at"),
    index("log_lines_of_errors", "agent", "logged_at", where="level in ('ERROR', 'CRITICAL')"),
    comment="What agents logged to the monitor.",
)

task_links = Table(
    "task_links",
    TABLES,
    key("task_id", Text),
    key("method", SmallInteger, "A `LinkMethod`. The lowest that leads to an episode counts."),
    key("execution_id", Text),
    key("namespace", Text),
    key("run_id", Text),
    required("at", Timestamp),
    optional("name", Text),
    optional("site", Text),
    required("position", BigInteger),
    index("task_links_by_execution", "execution_id"),
    index("task_links_by_run", "run_id"),
    comment="Each piece of evidence that ties a PanDA task to an execution or a run.",
)

tasks = Table(
    "tasks",
    TABLES,
    key("task_id", Text),
    optional("name", Text),
    optional("site", Text),
    optional("status", Text, "Null for a task that something names, but that has not been read yet."),
    required("open", Boolean, default="false"),
    optional("created_at", Timestamp),
    optional("started_at", Timestamp),
    optional("ended_at", Timestamp),
    optional("error", Text),
    optional("episode_id", Text),
    optional("link_method", SmallInteger),
    index("tasks_by_episode", "episode_id"),
    index("tasks_open", "task_id", where="open"),
    comment="PanDA's tasks.",
)

jobs = Table(
    "jobs",
    TABLES,
    key("job_id", Text),
    required("task_id", Text),
    optional("name", Text),
    optional("site", Text),
    optional("host", Text),
    required("status", Text),
    optional("attempt", BigInteger),
    required("created_at", Timestamp),
    optional("started_at", Timestamp),
    optional("ended_at", Timestamp),
    optional("error", Text),
    optional("inputs", ARRAY(Text)),
    optional("outputs", ARRAY(Text)),
    optional("output_bytes", BigInteger),
    optional("stage", Text, "The stage that its inputs have reached."),
    optional("rank", Integer),
    index("jobs_by_task", "task_id"),
    comment="PanDA's jobs.",
)

external_summaries = Table(
    "external_summaries",
    TABLES,
    key("episode_id", Text),
    required("first_at", Timestamp),
    required("last_at", Timestamp),
    required("last_received_at", Timestamp),
    required("live", Boolean),
    optional("outcome", Text),
    optional("end_at", Timestamp),
    required("open_tasks", BigInteger),
    required("campaign", Boolean),
    comment="Each episode's executions and tasks, summed up. Its status depends on these.",
)
