// The list of episodes and the list of alerts.

import { actionButtons } from "./actions/buttons.js";
import {
  ALERT_KINDS,
  alertsBadge,
  archivedBadge,
  INTEGRITY,
  integrityBadge,
  isQuiet,
  kindBadge,
  simulatedBadge,
  stateBadges,
} from "./badges.js";
import { badge, counted, h, notice } from "./dom.js";
import { asOptions, showListing } from "./listing.js";
import { whole } from "./table.js";
import { duration, parseTime, stamp } from "./time.js";
import { episodeLink, incidentLink } from "./url.js";

/** @import { Listing } from "./listing.js" */
/** @import { Row } from "./source.js" */
/** @import { Column } from "./table.js" */

const STATUSES = ["running", "draining", "completed", "failed", "terminated", "stale"];

export function noEpisodesYet() {
  /** @param {string} words @param {string} command */
  const way = (words, command) => h("li", {}, words, h("code", {}, command));
  return notice(
    "No episodes yet",
    h(
      "p",
      {},
      "An episode is one execution of a workflow. It appears here as soon as its first message does.",
    ),
    h(
      "ul",
      {},
      way("Watch a simulated run: ", "episoded demo"),
      way("Load a recording: ", "episoded import bus.jsonl"),
      way("Write settings for your broker: ", "episoded init"),
    ),
  );
}

/** @param {HTMLElement} main */
export function showEpisodes(main) {
  showListing(main, {
    title: "Episodes",
    view: "episodes",
    hint: "Search by id, run, workflow or namespace",
    filters: [
      { name: "status", any: "Any status", options: asOptions(STATUSES) },
      { name: "integrity", any: "Any integrity", options: asOptions(Object.keys(INTEGRITY)) },
      { name: "namespace", any: "Any namespace" },
      { name: "workflow", any: "Any workflow" },
      { name: "alerting", any: "Alerts or none", options: { true: "With alerts", false: "Without alerts" } },
    ],
    columns: [
      {
        title: "Episode",
        cell: (row) => [
          h("a", { href: episodeLink(row.episode_id) }, row.episode_id),
          " ",
          simulatedBadge(row),
          row.variant && h("small", {}, ` ${row.variant}`),
        ],
        style: "subject",
      },
      {
        title: "Status",
        cell: (row) => [badge(row.status), " ", integrityBadge(row), " ", archivedBadge(row)],
      },
      { title: "Alerts", cell: alertsBadge },
      { title: "Run", cell: (row) => row.run_id && whole(row.run_id), style: "labelled" },
      { title: "Namespace", cell: (row) => row.namespace, style: "labelled" },
      { title: "Started", cell: (row) => stamp(parseTime(row.started_at, 0)), style: "time" },
      {
        title: "Length",
        cell: (row) => duration(parseTime(row.last_activity_at, 0) - parseTime(row.started_at, 0)),
        style: "labelled number",
      },
      { title: "Messages", cell: (row) => counted(row.message_count), style: "labelled number" },
    ],
    empty: noEpisodesYet,
  });
}

/** @param {Row} alert */
function incidentOf({ incident_id }) {
  return incident_id ? [" in ", h("a", { href: incidentLink(incident_id) }, incident_id)] : [];
}

/** @type {Column[]} */
export const ALERT_COLUMNS = [
  { title: "Kind", cell: kindBadge },
  {
    title: "What happened",
    cell: (row) => [
      row.episode_id
        ? h("a", { href: episodeLink(row.episode_id, { select: `alert:${row.alert_id}` }) }, row.summary)
        : row.summary,
      h("div", {}, h("small", {}, h("code", {}, row.alert_id), incidentOf(row))),
    ],
    style: "subject",
  },
  {
    title: "Episode",
    cell: (row) => [
      row.episode_id ?? `none, in ${row.namespace ?? "no namespace"}`,
      " ",
      simulatedBadge(row),
    ],
    style: "labelled",
  },
  {
    title: "State",
    cell: (row) => [
      ...stateBadges(row),
      row.resolution_reason && h("div", {}, h("small", {}, row.resolution_reason)),
    ],
  },
  { title: "Raised", cell: (row) => stamp(parseTime(row.raised_at, 0)), style: "time" },
  { title: "Actions", cell: (row) => actionButtons(row.alert_id, row), style: "number" },
];

/** What the lists of alerts and of incidents share. */
export const BY_STATE = {
  filters: /** @type {Listing["filters"]} */ ([
    { name: "state", any: "Open or resolved", options: { open: "Open", resolved: "Resolved" } },
    {
      name: "acknowledged",
      any: "Acknowledged or not",
      options: { false: "Not acknowledged", true: "Acknowledged" },
    },
  ]),
  tallies: {
    new: { state: "open", acknowledged: "false" },
    acknowledged: { state: "open", acknowledged: "true" },
  },
  styleOf: (/** @type {Row} */ row) => isQuiet(row) && "quiet",
  reassures: true,
};

/** @param {HTMLElement} main */
export function showAlerts(main) {
  showListing(main, {
    ...BY_STATE,
    title: "Alerts",
    view: "alerts",
    hint: "Search by episode, namespace or words",
    filters: [
      ...BY_STATE.filters,
      { name: "kind", any: "Any kind", options: ALERT_KINDS },
      { name: "namespace", any: "Any namespace" },
      { name: "incident_id", any: "Any incident", options: {} },
    ],
    columns: ALERT_COLUMNS,
    empty: () =>
      notice(
        "No alerts",
        h("p", {}, "No missing or unconsumed message, lost agent or failed run has been seen."),
      ),
  });
}
