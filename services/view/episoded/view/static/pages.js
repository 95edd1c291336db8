// Every page, in the order of the tabs. A new page needs an entry here, and its address in `web/pages.py`.

import { showCompare } from "./compare/page.js";
import { showEpisode } from "./episode/page.js";
import { showFind } from "./find/page.js";
import { showFlows } from "./flows/page.js";
import { showIncidents } from "./incidents/list.js";
import { showIncident } from "./incidents/page.js";
import { showAlerts, showEpisodes } from "./listings.js";
import { showAgents } from "./now/agents.js";
import { showNow } from "./now/page.js";
import { servedSource } from "./source.js";

/**
 * @typedef {object} Page
 * @property {string} path Below the site's root. One that ends in a slash is followed by an id.
 * @property {(main: HTMLElement, id: string) => unknown} show Fills the page. It finds its parameters in `params`.
 * @property {string} [tab] The words on its tab, if it has one.
 * @property {string} [under] For a page without a tab: the path of the tab to highlight.
 */

/** @type {Page[]} */
export const PAGES = [
  { path: "", tab: "Now", show: showNow },
  { path: "agents", under: "", show: showAgents },
  { path: "episodes", tab: "Episodes", show: showEpisodes },
  { path: "episodes/", under: "episodes", show: (main, id) => showEpisode(main, servedSource(id)) },
  { path: "incidents", tab: "Incidents", show: showIncidents },
  { path: "incidents/", under: "incidents", show: showIncident },
  { path: "alerts", tab: "Alerts", show: showAlerts },
  { path: "flows", tab: "Flows", show: showFlows },
  { path: "compare", tab: "Compare", show: showCompare },
  { path: "find", show: showFind },
];
