// One incident: what happened, what can be done, and its alerts.

import { actionButtons } from "../actions/buttons.js";
import { stateBadges } from "../badges.js";
import { counted, h, notice, sentence } from "../dom.js";
import { fields } from "../episode/fields.js";
import { ALERT_COLUMNS, BY_STATE } from "../listings.js";
import { keepShowing } from "../polling.js";
import { getJson, RequestError } from "../source.js";
import { table } from "../table.js";
import { moment, zoneName } from "../time.js";
import { pageLink, restoreScroll } from "../url.js";
import { originBadges, reach } from "./list.js";

/** @import { Row } from "../source.js" */
/** @import { Column } from "../table.js" */

const MOST_ALERTS = 50;

/** @type {Column[]} */
const RESEND_COLUMNS = [
  {
    title: "Who and why",
    cell: (row) => [row.resent_by, row.reason].filter(Boolean).join(": "),
    style: "subject",
  },
  {
    title: "Messages",
    cell: (row) => [
      ["sent", "refused", "unknown"]
        .filter((name) => row[name])
        .map((name) => `${counted(row[name])} ${name}`)
        .join(", "),
      row.error && h("div", {}, h("small", {}, row.error)),
    ],
  },
  { title: "To", cell: (row) => row.destinations.join(", "), style: "labelled" },
  { title: "Began", cell: (row) => moment(row.resent_at), style: "time" },
];

/** @param {Row} incident */
function content(incident) {
  const { incident_id, summary, alerts, alert_count, message_count, open_message_count } = incident;
  /** @param {string | null} time */
  const when = (time) => time && `${moment(time)} ${zoneName()}`;
  const left = incident.state === "open" ? `${counted(open_message_count)} of ` : "none of ";
  document.title = `${incident.state === "open" ? "▲ " : ""}${summary} · episoded`;
  return [
    h("small", {}, "Incident"),
    h("h1", {}, summary),
    h("p", {}, stateBadges(incident), " ", originBadges(incident)),
    fields({
      cause: incident.cause,
      affects: reach(incident),
      messages: message_count ? `${left}${counted(message_count)} still unresolved` : null,
      opened: when(incident.opened_at),
      resolved: when(incident.resolved_at),
      muted_until: when(incident.muted_until),
      id: h("code", {}, incident_id),
    }),
    h("p", {}, actionButtons(incident_id, incident)),
    incident.resends.length > 0 &&
      h(
        "section",
        { "aria-label": "Resends" },
        h("h2", {}, "Resends in its episodes"),
        table(RESEND_COLUMNS, incident.resends),
      ),
    h("h2", {}, "Alerts"),
    table(
      ALERT_COLUMNS,
      alerts.slice(0, MOST_ALERTS).map((/** @type {Row} */ one) => ({ ...one, incident_id: null })),
      BY_STATE.styleOf,
    ),
    alert_count > MOST_ALERTS &&
      h("p", {}, h("a", { href: pageLink("alerts", { incident_id }) }, `All ${counted(alert_count)} alerts`)),
  ];
}

/** @param {string} words */
function unknown(words) {
  return [
    notice(
      "No such incident",
      h("p", {}, sentence(words)),
      h("a", { href: pageLink("incidents") }, "All incidents"),
    ),
  ];
}

/** @param {HTMLElement} main @param {string} id */
export async function showIncident(main, id) {
  const read = () =>
    getJson(`api/incidents/${encodeURIComponent(id)}`).catch((error) => {
      if (error instanceof RequestError && error.status === 404) return error.message;
      throw error;
    });
  main.className = "listing incident";
  await keepShowing(main, read, (found) => (typeof found === "string" ? unknown(found) : content(found)))();
  restoreScroll();
}
