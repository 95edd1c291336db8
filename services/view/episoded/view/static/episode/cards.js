// A card for each kind of thing. Payloads and records are fetched only when one opens.

import { actionButtons } from "../actions/buttons.js";
import { alertState, isQuiet, kindBadge } from "../badges.js";
import { badge, counted, h } from "../dom.js";
import { clock, duration, parseTime } from "../time.js";
import { incidentLink } from "../url.js";
import { fields, link, listSection, markLink, payloadFields, rawJson, remark, section } from "./fields.js";

/** @import { Child } from "../dom.js" */
/** @import { Row, Source } from "../source.js" */
/** @import { Mark } from "./lanes.js" */
/** @import { Files } from "./paths.js" */
/** @import { Highlight, View } from "./view.js" */
/** @typedef {{ view: View, source: Source, files: () => Promise<Files> }} Context */
/** @typedef {{ kind: string, title: string, body: (Child | Child[])[], highlight?: Highlight }} Card */
/** @typedef {(context: Context, id: string) => Promise<Card | undefined>} CardBuilder Nothing if there is no such thing. */

/** @param {Row} row @param {string[]} names */
function without(row, ...names) {
  return Object.fromEntries(
    Object.entries(row).filter(([name]) => name !== "episode_id" && !names.includes(name)),
  );
}

/** @param {string | null} from @param {string | null} to */
function between(from, to) {
  return from && to ? duration(Math.max(0, parseTime(to) - parseTime(from))) : null;
}

/** @type {CardBuilder} */
async function message({ view, source }, position) {
  if (!/^\d{1,18}$/.test(position)) return;
  const [[row], verdicts, consumptions] = await Promise.all(
    ["messages", "verdicts", "consumptions"].map((name) => source.rows(name, { position })),
  );
  if (!row) return;
  const [cause] = row.caused_by ? await source.rows("messages", { message_id: row.caused_by }, 1) : [];
  /** @param {string} words @param {number} way */
  const step = (words, way) => h("button", { click: () => view.nextMark(way) }, words);
  return {
    kind: "Message",
    title: row.msg_type ?? "(no type)",
    body: [
      fields({
        sender: row.sender && link(view, "lane", row.sender),
        sent_at: row.sent_at,
        destination: row.destination,
        file: row.filename && link(view, "file", row.filename),
        caused_by: cause ? link(view, "message", String(cause.position), cause.msg_type) : row.caused_by,
        id: row.message_id,
      }),
      listSection("Verdicts", verdicts, (one) => [
        badge(one.verdict),
        ` ${one.consumer === "*" ? "anyone" : one.consumer}`,
        remark(one.reason),
      ]) ?? section("Verdicts", remark("The profile expects nobody to consume this message.")),
      listSection("Taken by", consumptions, (one) => {
        const took = one.finished_at !== one.consumed_at && between(one.consumed_at, one.finished_at);
        const how = [
          one.outcome,
          one.evidence,
          `after ${between(row.sent_at, one.consumed_at)}`,
          took && `took ${took}`,
        ];
        return [link(view, "lane", one.consumer), remark(how.filter(Boolean).join(" · ")), remark(one.error)];
      }),
      section("Payload", payloadFields(row.payload ?? {})),
      rawJson(row.payload),
      h("span", { class: "set" }, step("‹ Previous on lane", -1), step("Next on lane ›", 1)),
    ],
  };
}

/** @type {CardBuilder} */
async function lane(context, id) {
  const { view, source } = context;
  const known = view.model.lanes.get(id);
  if (!known) return;
  const sent = listSection(`Sent (${counted(known.marks.length)})`, known.marks, (mark) =>
    markLink(view, mark),
  );
  if (!id) return { kind: "Lane", title: known.name, body: [remark("These messages name no sender."), sent] };
  const [job] = known.role === "worker" ? await source.rows("jobs", { participant_id: id }) : [];
  const names = known.role === "worker" ? await filesOf(context, id, job) : [];
  const worked = listSection("Files", names, (name) => link(view, "file", name));
  if (job) {
    const facts = {
      status: badge(job.status),
      error: job.error,
      task: link(view, "task", job.task_id),
      ...without(job, "status", "error", "task_id", "job_id", "participant_id", "inputs"),
      queued_for: between(job.created_at, job.started_at),
      ran_for: between(job.started_at, job.ended_at),
    };
    return { kind: "Job", title: job.job_id, body: [fields(facts), worked, rawJson(job)] };
  }
  const [[row = {}], logs] = await Promise.all(
    ["participants", "logs"].map((name) => source.rows(name, { participant_id: id })),
  );
  const losses = view.model.head.alerts.filter((/** @type {Row} */ alert) =>
    known.flags.some((flag) => flag.kind === "lost" && flag.alert === alert.alert_id),
  );
  return {
    kind: { worker: "Worker", runner: "Runner" }[known.role] ?? "Agent",
    title: id,
    body: [
      losses.map((/** @type {Row} */ alert) => alertLink(view, alert)),
      fields({ ...without(row, "participant_id", "lane", "role", "records"), sends_receipts: row.records }),
      worked,
      listSection("Latest log lines", logs, (line) => [
        `${clock(parseTime(line.logged_at, 0))} ${line.level ?? ""}`,
        remark(line.message),
      ]),
      rawJson(row),
      sent,
    ],
  };
}

/** @param {Context} context @param {string} id @param {Row | undefined} job @returns {Promise<string[]>} */
async function filesOf({ files }, id, job) {
  return job?.inputs?.length ? job.inputs : (await files()).workedOnBy(id);
}

/** @type {CardBuilder} */
async function task({ view }, id) {
  const row = view.model.head.tasks.find((/** @type {Row} */ one) => one.task_id === id);
  if (!row) return;
  const { lanes } = view.model.taskGroup(id);
  const failed = lanes.filter((one) => one.flags.length);
  return {
    kind: "Task",
    title: id,
    body: [
      fields({
        status: badge(row.status),
        ...without(row, "task_id", "status"),
        jobs: counted(lanes.length),
      }),
      rawJson(row),
      listSection(`Failed jobs (${counted(failed.length)})`, failed, (one) => link(view, "lane", one.id)),
      listSection("Jobs", lanes, (one) => link(view, "lane", one.id)),
    ],
  };
}

const MOST_LOSSES = 3;

/** Says where a file, or one made from it, was lost. @param {Context} context @param {string} name @param {Set<Mark>} marks Of its path. */
async function lossesOf({ view, source, files }, name, marks) {
  const known = await files();
  const path = known.path(name);
  const below = new Set(path.slice(path.indexOf(name)));
  const flags = view.model.faults.filter(
    (flag) => flag.kind !== "unexpected" && flag.mark && marks.has(flag.mark),
  );
  const names = known.namesOf(flags.flatMap((flag) => flag.mark ?? []));
  const losses = flags
    .flatMap((flag) =>
      flag.mark ? { ...flag, mark: flag.mark, file: names.get(flag.mark.position) ?? "" } : [],
    )
    .filter(({ file }) => below.has(file))
    .sort((a, b) => Number(b.file === name) - Number(a.file === name));
  const shown = losses.slice(0, MOST_LOSSES).map(async ({ mark, kind, consumer, file }) => {
    const verdicts = await source.rows("verdicts", { position: String(mark.position) });
    const what = `${kind === "failed" ? "failed in" : "was not consumed by"} ${consumer === "*" ? "anyone" : consumer}`;
    return h(
      "div",
      { class: "loss" },
      h("b", {}, file === name ? "Lost: " : `Lost further on, as ${file}: `),
      link(view, "message", String(mark.position), mark.type),
      ` ${what}.`,
      remark(verdicts.find((one) => one.consumer === consumer)?.reason),
    );
  });
  const rest = losses.length - MOST_LOSSES;
  return [...(await Promise.all(shown)), rest > 0 && remark(`And ${counted(rest)} more lost on its path.`)];
}

/** @type {CardBuilder} */
async function file({ view, source, files }, name) {
  const [known, [row]] = await Promise.all([files(), source.rows("files", { filename: name })]);
  const path = known.path(name);
  const highlight = known.highlight(path, view.model);
  if (!row && !highlight.marks.size && !highlight.lanes.size) return;
  const marks = [...highlight.marks].sort((a, b) => a.t - b.t);
  const losses = await lossesOf({ view, source, files }, name, highlight.marks);
  /** @param {string} one */
  const kindOf = (one) => known.byName.get(one)?.kind ?? "file";
  return {
    kind: "File",
    title: name,
    highlight,
    body: [
      losses,
      row && fields(without(row, "filename", "parent", "worker")),
      remark("Its whole path is lit. Press F to fit the window to it."),
      listSection("Workers", [...highlight.lanes], (one) => link(view, "lane", one.id)),
      [...new Set(path.map(kindOf))].map((kind) => {
        const names = path.filter((one) => kindOf(one) === kind);
        return listSection(`Path: ${kind} (${counted(names.length)})`, names, (one) => [
          one === name ? h("b", {}, one) : link(view, "file", one),
          h("small", {}, ` ${known.byName.get(one)?.stage ?? ""}`),
        ]);
      }),
      listSection(`Messages (${counted(marks.length)})`, marks, (mark) => markLink(view, mark)),
      row && rawJson(row),
    ],
  };
}

/** @param {View} view @param {Row} alert */
export function alertLink(view, alert) {
  const click = () => view.select({ kind: "alert", id: alert.alert_id });
  const state = alertState(alert);
  return h(
    "button",
    { class: "entry", "data-state": isQuiet(alert) ? "quiet" : "open", click },
    kindBadge(alert),
    h("span", {}, alert.summary),
    state !== "open" && h("small", {}, [state, alert.resolution_reason].filter(Boolean).join(": ")),
  );
}

/** @param {Row} row A group of missing messages. */
export function missingNumbers(row) {
  return row.numbers ? `${row.messages === 1 ? "number" : "numbers"} ${row.numbers}` : "not numbered";
}

/** For the kinds that have nothing to point at on a lane. @type {Record<string, string>} */
const ALERT_MEANINGS = {
  missing: "The sender counted these messages, but they were never seen on the bus.",
  agent_absent: "The run calls for an agent of this kind, but none was there.",
};

/** @type {CardBuilder} */
async function alert({ view, source, files }, id) {
  const row = view.model.head.alerts.find((/** @type {Row} */ one) => one.alert_id === id);
  if (!row) return;
  const flags = view.model.faults.filter((flag) => flag.alert === id);
  const marks = new Set(flags.flatMap((flag) => flag.mark ?? []));
  const lanes = new Set(flags.flatMap((flag) => (flag.mark ? [] : flag.lane)));
  const names = marks.size ? [...new Set((await files()).namesOf(marks).values())].sort() : [];
  const missing = view.model.parts.account.missing.filter(
    (/** @type {Row} */ one) => row.kind === "missing" && one.msg_type === row.msg_type,
  );
  return {
    kind: "Alert",
    title: row.summary,
    highlight: marks.size ? { marks, lanes } : undefined,
    body: [
      row.state === "open" && remark(ALERT_MEANINGS[row.kind]),
      source.served && h("p", {}, actionButtons(id, row)),
      listSection("Missing", missing, (/** @type {Row} */ one) => [missingNumbers(one), remark(one.reason)]),
      listSection(`Files (${counted(names.length)})`, names, (name) => link(view, "file", name)),
      fields({
        ...without(row, "summary", "live"),
        incident_id:
          source.served && row.incident_id
            ? h("a", { href: incidentLink(row.incident_id) }, row.incident_id)
            : row.incident_id,
        kind: kindBadge(row),
        message_count: row.message_count || null,
      }),
      listSection("Evidence", flags, (flag) =>
        flag.mark ? markLink(view, flag.mark) : link(view, "lane", flag.lane.id),
      ),
      row.state === "open" &&
        !row.acknowledged_at &&
        section("To acknowledge it in a terminal", h("code", {}, `episoded ack ${id}`)),
      rawJson(row),
    ],
  };
}

/** @param {View} view @param {Row} finding */
export function findingLink(view, finding) {
  const click = () => view.select({ kind: "finding", id: String(finding.id) });
  return h("button", { class: "entry", click }, badge(finding.severity), h("span", {}, finding.title));
}

/** @type {CardBuilder} */
async function finding({ view, source }, id) {
  const { findings } = view.model.head;
  const row = findings.find((/** @type {Row} */ one) => String(one.id) === id);
  if (!row) return;
  /** @type {{ messages: number[], participants: string[], jobs: string[], files: string[], at: string | null }} */
  const { messages = [], participants = [], jobs = [], files = [], at } = row.links;
  const jobRows = await Promise.all(jobs.map((job_id) => source.rows("jobs", { job_id })));
  const ids = [...participants, ...jobRows.flat().map((job) => job.participant_id)];
  const marks = new Set(messages.flatMap((position) => view.model.marks.get(position) ?? []));
  const lanes = new Set(ids.flatMap((one) => view.model.lanes.get(one) ?? []));
  const evidence = [
    ...[...lanes].map((one) => link(view, "lane", one.id)),
    ...[...marks].map((mark) => markLink(view, mark)),
    ...files.map((name) => link(view, "file", name)),
  ];
  const cut = () => view.setCut(parseTime(at));
  /** @param {string} title @param {(other: Row) => boolean} related */
  const others = (title, related) =>
    listSection(title, findings.filter(related), (other) => findingLink(view, other));
  return {
    kind: `Finding ${id}`,
    title: row.title,
    highlight: marks.size || lanes.size ? { marks, lanes } : undefined,
    body: [
      fields({
        severity: badge(row.severity),
        category: row.category,
        began: at && h("button", { class: "link", title: "Cut there", click: cut }, clock(parseTime(at))),
      }),
      h("p", {}, row.description),
      section("Suggested fix", row.suggested_fix),
      listSection("Evidence", evidence, (one) => one),
      h("details", {}, h("summary", {}, "Evidence in words"), h("pre", {}, row.evidence)),
      others("Caused by", (other) => other.id === row.cascades_from),
      others("Leads to", (other) => other.cascades_from === row.id),
      rawJson(row),
    ],
  };
}

/** @param {Row} row */
export function gapId(row) {
  return `${row.source} ${row.started_at}`;
}

/** @type {CardBuilder} */
async function gap({ view }, id) {
  const row = view.model.head.gaps.find((/** @type {Row} */ one) => gapId(one) === id);
  const meaning =
    "Capture got nothing from this source in this period. Messages drawn in it were held by the broker, or came from another source. " +
    "Where a reply is lacking, the verdict is unknown, unless the monitor's rows or an unbroken numbering settle it.";
  return (
    row && { kind: "Capture gap", title: row.source, body: [remark(meaning), fields(row), rawJson(row)] }
  );
}

/** @type {CardBuilder} */
async function type({ view }, name) {
  const marks = [...view.model.marks.values()].filter((mark) => mark.type === name).sort((a, b) => a.t - b.t);
  if (!marks.length) return;
  return {
    kind: "Message type",
    title: name,
    highlight: { marks: new Set(marks), lanes: new Set() },
    body: [listSection(counted(marks.length, "message"), marks, (mark) => markLink(view, mark))],
  };
}

/** @type {Map<string, CardBuilder>} */
export const CARDS = new Map(Object.entries({ message, lane, task, file, alert, finding, gap, type }));
