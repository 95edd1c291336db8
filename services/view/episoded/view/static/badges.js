// The words and badges that the lists and the lane view share.

import { badge, counted } from "./dom.js";

/** @import { Row } from "./source.js" */

/** The demo's agents work in this namespace. */
const SIMULATED = "simulated";

/** @type {Record<string, string>} */
export const ALERT_KINDS = {
  unconsumed: "Unconsumed",
  unexpected: "Unexpected",
  failed: "Failed",
  agent_lost: "Agent lost",
  run_stalled: "Run stalled",
  run_failed: "Run failed",
};

/** @param {Row} row An episode or an alert. */
export function simulatedBadge(row) {
  return row.namespace === SIMULATED && badge("simulated");
}

/** @param {Row} episode */
export function alertsBadge(episode) {
  return episode.open_alerts > 0 && badge(`▲ ${counted(episode.open_alerts, "alert")}`, "fault");
}

/** @param {Row} alert */
export function kindBadge(alert) {
  return badge(ALERT_KINDS[alert.kind] ?? alert.kind, alert.state === "open" ? "fault" : "plain");
}

/** @param {Row} alert */
export function alertState(alert) {
  const acknowledged = alert.acknowledged_at && `acknowledged by ${alert.acknowledged_by}`;
  return [alert.state, acknowledged, alert.muted && "muted"].filter(Boolean).join(", ");
}
