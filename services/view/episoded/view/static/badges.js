// The words and badges that the lists and the lane view share.

import { badge, counted, h } from "./dom.js";

/** @import { Row } from "./source.js" */

/** The demo's agents work in this namespace. */
const SIMULATED = "simulated";

/** @type {Record<string, string>} */
export const ALERT_KINDS = {
  unconsumed: "Unconsumed",
  unexpected: "Unexpected",
  failed: "Failed",
  missing: "Missing",
  agent_absent: "Agent absent",
  agent_lost: "Agent lost",
  run_stalled: "Run stalled",
  run_failed: "Run failed",
};

/** What each value of an episode's `integrity` means. @type {Record<string, string>} */
export const INTEGRITY = {
  intact: "Every message that was checked is accounted for.",
  lossy: "Messages were lost.",
  unverified: "The record cannot tell whether messages were lost.",
  pending: "Nothing is known to be lost so far. Some verdicts are still to come.",
};

/** @param {Row} episode */
export function integrityBadge({ integrity }) {
  const element = badge(integrity);
  element.title = INTEGRITY[integrity] ?? "";
  return element;
}

/** @param {Row} row An episode or an alert. */
export function simulatedBadge(row) {
  return row.namespace === SIMULATED && badge("simulated");
}

/** @param {Row} episode */
export function archivedBadge(episode) {
  return Boolean(episode.archived_at) && badge("archived", "plain");
}

/** @param {Row} episode */
export function alertsBadge(episode) {
  return episode.open_alerts > 0 && badge(`▲ ${counted(episode.open_alerts, "alert")}`, "fault");
}

/** @param {Row} alert */
export function kindBadge(alert) {
  return badge(ALERT_KINDS[alert.kind] ?? alert.kind, isQuiet(alert) ? "plain" : "fault");
}

/** Whether it no longer calls for anybody's attention. @param {Row} row An alert or an incident. */
export function isQuiet(row) {
  return row.state !== "open" || Boolean(row.acknowledged_at);
}

/** @param {Row} row An alert or an incident. */
export function stateBadges(row) {
  const open = row.acknowledged_at ? badge("acknowledged", "plain") : badge("new", "fault");
  const closed = row.resolution === "withdrawn" ? badge("withdrawn") : badge("resolved", "intact");
  const note = row.acknowledged_reason ? `: ${row.acknowledged_reason}` : "";
  return [
    row.state === "open" ? open : closed,
    " ",
    row.muted && badge("muted"),
    row.state === "open" && row.acknowledged_at && h("small", {}, ` by ${row.acknowledged_by}${note}`),
  ];
}

/** @param {Row} alert */
export function alertState(alert) {
  const acknowledged = alert.acknowledged_at && `acknowledged by ${alert.acknowledged_by}`;
  const state = alert.resolution === "withdrawn" ? alert.resolution : alert.state;
  return [state, acknowledged, alert.muted && "muted"].filter(Boolean).join(", ");
}
