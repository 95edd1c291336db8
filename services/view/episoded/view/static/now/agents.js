// Agents with their backlogs, for the Now page and as a list of their own.

import { badge, counted, h, notice } from "../dom.js";
import { asOptions, showListing } from "../listing.js";
import { moment } from "../time.js";

/** @import { Column } from "../table.js" */

/** @type {Record<string, string>} */
const TONES = { up: "intact", disconnected: "fault", unknown: "unknown", gone: "plain" };
/** @type {Record<string, string>} */
const EVIDENCE = {
  record: "its own records",
  broker: "the broker",
  monitor: "the monitor",
  messages: "its messages",
};

/** @type {Column[]} */
export const AGENT_COLUMNS = [
  {
    title: "Agent",
    cell: (row) => [
      row.agent,
      h("div", {}, h("small", {}, [row.kind, row.namespace].filter(Boolean).join(" in "))),
    ],
    style: "subject",
  },
  {
    title: "State",
    cell: (row) => [
      badge(row.state, row.state === "gone" && row.backlog ? "fault" : TONES[row.state]),
      row.since && h("div", {}, h("small", {}, `since ${moment(row.since)}`)),
    ],
  },
  {
    title: "Backlog",
    cell: (row) => [
      row.backlog ? h("b", {}, counted(row.backlog)) : "0",
      row.oldest_pending_at && h("div", {}, h("small", {}, `oldest from ${moment(row.oldest_pending_at)}`)),
    ],
    style: "labelled number",
  },
];

/** @param {HTMLElement} main */
export function showAgents(main) {
  showListing(main, {
    title: "Agents",
    view: "agents",
    turns: ["Previous", "Next"],
    filters: [
      { name: "state", any: "Any state", options: asOptions(Object.keys(TONES)) },
      { name: "namespace", any: "Any namespace" },
    ],
    columns: [
      ...AGENT_COLUMNS,
      { title: "Last seen", cell: (row) => moment(row.last_seen_at), style: "labelled time" },
      {
        title: "Known from",
        cell: (row) => `${EVIDENCE[row.evidence] ?? row.evidence}${row.live ? "" : ", imported"}`,
        style: "labelled",
      },
    ],
    empty: () =>
      notice(
        "No agents yet",
        h("p", {}, "An agent appears here once it sends a message, subscribes or reports itself."),
      ),
  });
}
