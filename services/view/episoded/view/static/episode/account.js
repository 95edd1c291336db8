// Above the plot: what was announced, seen, consumed and lost at each stage, and what could not be verified.

import { ALERT_KINDS, INTEGRITY } from "../badges.js";
import { counted, fill, h } from "../dom.js";
import { clock, duration, parseTime, zoneName } from "../time.js";
import { gapId, missingNumbers } from "./cards.js";
import { link } from "./fields.js";

/** @import { Child } from "../dom.js" */
/** @import { Row } from "../source.js" */
/** @import { View } from "./view.js" */

/** @type {Record<string, string>} */
const COLUMNS = {
  announced: "How many the sender says that it sent",
  seen: "How many were recorded",
  consumed: "How many the consumer is known to have taken",
  lost: "How many were never on the bus, were not consumed, or failed",
  unknown: "How many the record cannot tell of",
  pending: "How many still have time",
};

export class Account {
  #headline = h("summary");
  #content = h("div");
  element = h(
    "details",
    { class: "account", open: true, "aria-label": "Account" },
    this.#headline,
    this.#content,
  );
  #shown = "";

  /** @param {View} view */
  constructor(view) {
    this.view = view;
    addEventListener("preferences", () => this.update());
  }

  /** Call this after the model has changed. */
  update() {
    const { head, parts } = this.view.model;
    const { integrity } = head.episode;
    const picture = JSON.stringify([integrity, head.episode.integrity_reason, parts.account, zoneName()]);
    if (picture === this.#shown) return;
    this.#shown = picture;
    const { stages } = parts.account;
    const items = notes(this.view, parts.account);
    this.element.dataset.integrity = integrity;
    fill(this.#headline, headline(head.episode, stages));
    fill(this.#content, stages.length > 0 && stageTable(stages), items.length > 0 && h("ul", {}, items));
  }
}

/** @param {Row} row */
function stageName({ msg_type, consumer }) {
  return `${msg_type ?? "(no type)"}${consumer ? ` → ${consumer === "*" ? "anyone" : consumer}` : ""}`;
}

/** @param {Row} episode @param {Row[]} stages */
export function headline({ integrity, integrity_reason }, stages) {
  const [worst, ...others] = stages.filter((row) => row.lost).sort((a, b) => b.lost - a.lost);
  if (integrity === "lossy" && worst) {
    const total = worst.announced ?? worst.consumed + worst.lost + worst.unknown + worst.pending;
    const share = [counted(worst.lost), total >= worst.lost && counted(total)].filter(Boolean).join(" of ");
    const more = others.length ? `, and more at ${counted(others.length, "other stage")}` : "";
    return `Lost: ${share} ${worst.msg_type ?? "untyped"} ${worst.lost > 1 || total > 1 ? "messages" : "message"}${more}.`;
  }
  return integrity_reason ? `Not verified: ${integrity_reason}.` : (INTEGRITY[integrity] ?? integrity);
}

/** @param {Row[]} stages */
export function stageTable(stages) {
  const names = Object.keys(COLUMNS).filter(
    (name) => name !== "pending" || stages.some((row) => row.pending),
  );
  /** @param {Row} row @param {string} name */
  const cell = (row, name) =>
    h(
      "td",
      { class: "number", "data-count": row[name] ? name : "none" },
      row[name] === null ? "–" : counted(row[name]),
    );
  const titles = names.map((name) => h("th", { class: "number", scope: "col", title: COLUMNS[name] }, name));
  const lines = stages.map((row) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, stageName(row)),
      names.map((name) => cell(row, name)),
    ),
  );
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "message → consumer"), titles)),
    h("tbody", {}, lines),
  );
}

/** @param {View} view @param {Row} gap */
function period(view, { started_at, ended_at }) {
  const start = parseTime(started_at, 0);
  const late = !view.model.running && start > parseTime(view.model.head.episode.last_activity_at);
  const from = `${clock(start, 1000)}${late ? ", after the last message" : ""}`;
  return ended_at ? `for ${duration(parseTime(ended_at) - start)} from ${from}` : `since ${from}`;
}

/** @param {View} view @param {Record<string, Row[]>} account */
function notes(view, { missing, lost, counts, unknown, gaps }) {
  /** @param {string} kind @param {string} what @param {Child[]} details */
  const note = (kind, what, ...details) => h("li", { "data-kind": kind }, h("b", {}, what), " ", details);
  return [
    ...missing.map((row) =>
      note(
        "lost",
        `Missing: ${counted(row.messages)} ${row.msg_type}, ${missingNumbers(row)}.`,
        `Why: ${row.reason}.`,
      ),
    ),
    ...lost.map((row) =>
      note(
        "lost",
        `${ALERT_KINDS[row.verdict]}: ${counted(row.messages)} ${stageName(row)}.`,
        `${row.names.join(", ")}${row.messages > row.names.length ? ", …" : ""} `,
        link(view, "alert", row.alert_id, "Details"),
      ),
    ),
    ...counts.map((row) => note("unknown", `Unknown: the count of ${row.msg_type}.`, `Why: ${row.reason}.`)),
    ...unknown.map((row) =>
      note("unknown", `Unknown: ${counted(row.messages)} ${stageName(row)}.`, `Why: ${row.reason}.`),
    ),
    ...gaps.map((gap) =>
      note(
        "gap",
        `Gap: capture from ${gap.source} was interrupted ${period(view, gap)}.`,
        `Why: ${gap.reason}. ${gap.healed ? "The monitor's copy has filled in its messages. " : ""}`,
        link(view, "gap", gapId(gap), "Details"),
      ),
    ),
  ];
}
