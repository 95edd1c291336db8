// The list of incidents.

import { actionButtons } from "../actions/buttons.js";
import { simulatedBadge, stateBadges } from "../badges.js";
import { counted, h, notice } from "../dom.js";
import { showListing } from "../listing.js";
import { BY_STATE } from "../listings.js";
import { moment } from "../time.js";
import { incidentLink } from "../url.js";

/** @import { Row } from "../source.js" */
/** @import { Column } from "../table.js" */

const MOST_NAMESPACES = 3;

/** @param {Row} incident */
export function reach({ alert_count, episode_count, namespaces }) {
  const places =
    namespaces.length > MOST_NAMESPACES
      ? counted(namespaces.length, "namespace")
      : `namespace${namespaces.length > 1 ? "s" : ""} ${namespaces.join(", ")}`;
  const episodes = episode_count ? ` in ${counted(episode_count, "episode")}` : "";
  return `${counted(alert_count, "alert")}${episodes}${namespaces.length ? ` · ${places}` : ""}`;
}

/** @param {Row} incident */
export function originBadges({ namespaces, live }) {
  return [simulatedBadge({ namespace: namespaces[0] }), !live && h("span", { class: "badge" }, "imported")];
}

/** @type {Column[]} */
export const INCIDENT_COLUMNS = [
  {
    title: "What happened",
    cell: (row) => [
      h("a", { href: incidentLink(row.incident_id) }, row.summary),
      h("div", {}, h("small", {}, reach(row)), " ", originBadges(row)),
    ],
    style: "subject",
  },
  { title: "State", cell: stateBadges },
  { title: "Opened", cell: (row) => moment(row.opened_at), style: "time" },
  { title: "Actions", cell: (row) => actionButtons(row.incident_id, row), style: "number" },
];

/** @param {HTMLElement} main */
export function showIncidents(main) {
  showListing(main, {
    ...BY_STATE,
    title: "Incidents",
    view: "incidents",
    columns: INCIDENT_COLUMNS,
    empty: () =>
      notice(
        "No incidents",
        h("p", {}, "An incident gathers the alerts that overlap in time and share a cause."),
      ),
  });
}
