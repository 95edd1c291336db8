// The front page: what somebody on shift needs at a glance.

import { badge, counted, fill, h, withCode } from "../dom.js";
import { healthLines, isBlind } from "../health.js";
import { INCIDENT_COLUMNS } from "../incidents/list.js";
import { MAY_BE_MISSING } from "../listing.js";
import { BY_STATE, noEpisodesYet } from "../listings.js";
import { keepShowing, refill } from "../polling.js";
import { getJson, getPage } from "../source.js";
import { table } from "../table.js";
import { pageLink, restoreScroll } from "../url.js";
import { AGENT_COLUMNS } from "./agents.js";
import { runningEpisode } from "./running.js";
import { trafficChart } from "./traffic.js";

/** @import { Child } from "../dom.js" */
/** @import { Row } from "../source.js" */

const MOST_INCIDENTS = 10;

/** @param {string} title @param {HTMLElement} body @param {Child} [link] */
function panel(title, body, link) {
  return h("section", { "aria-label": title }, h("header", {}, h("h2", {}, title), link), body);
}

/** @param {Child[]} words */
function none(...words) {
  return h("p", { class: "none" }, words);
}

/** @param {number} shown @param {number} total @param {string} address */
function rest(shown, total, address) {
  return total > shown && h("p", {}, h("a", { href: address }, `And ${counted(total - shown)} more`));
}

function captureHealth() {
  const [summary, details] = [h("summary"), h("div")];
  const element = h("details", { class: "capture", "aria-label": "Capture" }, summary, details);
  let shown = "";
  addEventListener("health", () => {
    const [overall, ...lines] = healthLines() ?? [];
    if (JSON.stringify(lines) === shown) return;
    shown = JSON.stringify(lines);
    const well = overall?.healthy && !isBlind();
    const words = well ? "healthy" : overall?.healthy ? "healthy, but messages go unchecked" : "unhealthy";
    /** @param {Row} line */
    const tone = (line) => (line.item === "unchecked" ? "unknown" : line.healthy ? "intact" : "fault");
    const chief = lines.filter((line) => !line.healthy || /^(source|projector)/.test(line.item));
    element.dataset.tone = well ? "good" : overall?.healthy === false ? "bad" : "doubtful";
    fill(
      summary,
      h("b", {}, overall ? `Capture is ${words}` : "The health of capture is not known"),
      chief.map((line) => badge(`${line.item}: ${line.state}`, tone(line))),
    );
    refill(details, [
      h(
        "dl",
        {},
        lines.flatMap(({ item, state, detail }) => [
          h("dt", {}, item),
          h("dd", {}, h("b", {}, state), " ", withCode(detail)),
        ]),
      ),
    ]);
  });
  return element;
}

/** @param {{ rows: Row[], total: number }} page */
function openIncidents({ rows, total }) {
  if (!rows.length)
    return [none("No open incidents. ", isBlind() && h("span", { class: "caution" }, MAY_BE_MISSING))];
  return [
    table(INCIDENT_COLUMNS, rows, BY_STATE.styleOf),
    rest(rows.length, total, pageLink("incidents", { state: "open" })),
  ];
}

/** @param {Row} running */
function runningEpisodes({ episodes, total, any }) {
  if (!any) return [h("div", { class: "none" }, noEpisodesYet())];
  if (!total) return [none("No episode is running.")];
  return [...episodes.map(runningEpisode), rest(episodes.length, total, pageLink("episodes"))];
}

/** @param {Row} known */
function agents({ agents, total }) {
  if (!total) return [none("No agent is known from live traffic.")];
  return [table(AGENT_COLUMNS, agents), rest(agents.length, total, pageLink("agents"))];
}

/** @param {HTMLElement} main */
export async function showNow(main) {
  document.title = "Now · episoded";
  /** @type {Promise<void>[]} */
  const loading = [];
  /** @template T @param {() => Promise<T>} read @param {(content: T) => Child[]} show */
  const live = (read, show) => {
    const element = h("div", {}, none("Loading…"));
    loading.push(keepShowing(element, read, show)());
    return element;
  };
  /** @param {string} name @param {(content: any) => Child[]} show */
  const part = (name, show) => live(() => getJson(`api/now/${name}`), show);
  /** @param {string} path */
  const all = (path) => h("a", { href: pageLink(path), "aria-label": `All ${path}` }, "See all");
  const incidents = live(
    () => getPage("incidents", { state: "open" }, MOST_INCIDENTS),
    (page) => {
      document.title = `${page.total ? `▲ ${counted(page.total)} · ` : ""}Now · episoded`;
      return openIncidents(page);
    },
  );
  main.className = "listing now";
  fill(
    main,
    h("h1", {}, "Now"),
    captureHealth(),
    panel("Open incidents", incidents, all("incidents")),
    h(
      "div",
      { class: "columns" },
      panel("Running episodes", part("running", runningEpisodes), all("episodes")),
      h(
        "div",
        {},
        panel("The last 24 hours", part("traffic", trafficChart)),
        panel("Agents", part("agents", agents), all("agents")),
      ),
    ),
  );
  await Promise.all(loading);
  restoreScroll();
}
