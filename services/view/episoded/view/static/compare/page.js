// One episode beside another, or beside the last intact ones like it.

import { goTo, showAnswer } from "../answer.js";
import { integrityBadge } from "../badges.js";
import { badge, counted, fill, h, notice } from "../dom.js";
import { get } from "../source.js";
import { duration } from "../time.js";
import { episodeLink, pageLink, params, withQuery } from "../url.js";

/** @import { Row } from "../source.js" */

const SECTIONS = {
  episode: "Overall",
  stages: "Stages",
  waits: "Waits, from sending until the consumer acts",
  agents: "Agents",
  parameters: "Parameters",
};

/** @param {HTMLElement} main */
export function showCompare(main) {
  const [episode, other] = [params.get("episode"), params.get("other")];
  const results = h("div");
  document.title = "Compare · episoded";
  main.className = "listing compare";
  fill(main, h("h1", {}, "Compare"), chooser(), results);
  if (episode) {
    showAnswer(results, withQuery("api/compare", { episode, other }), (answer) =>
      fill(results, report(answer)),
    );
    return;
  }
  const words =
    "Its stages, waits, agents and parameters are set beside those of the last ten intact episodes like it, " +
    "or of another that you name.";
  fill(results, notice("Name an episode above", h("p", {}, words)));
}

function chooser() {
  const recent = h("datalist", { id: "recent-episodes" });
  /** @param {string} name @param {string} label @param {string} placeholder */
  const field = (name, label, placeholder) =>
    h("input", { name, "aria-label": label, placeholder, list: recent.id, value: params.get(name) });
  const episode = field("episode", "Episode", "An episode id or a run number");
  const other = field("other", "Against", "Against: the last ten intact ones like it");
  // The suggestions are a convenience, and the comparison reports a daemon that does not answer.
  get("api/episodes?limit=100")
    .then((response) => response.json())
    .then((/** @type {Row[]} */ rows) =>
      fill(recent, ...rows.map((row) => h("option", { value: row.episode_id }, row.integrity))),
    )
    .catch(() => {});
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    goTo(pageLink("compare", { episode: episode.value.trim(), other: other.value.trim() }));
  };
  return h("form", { class: "filters", submit }, episode, other, h("button", {}, "Compare"), recent);
}

/** @param {Row} episode */
function named(episode) {
  return h(
    "span",
    {},
    h("a", { href: episodeLink(episode.episode_id) }, episode.episode_id),
    " ",
    integrityBadge(episode),
  );
}

/** @param {{ episode: Row, against: Row[], summary: string, rows: Row[] }} comparison */
function report({ episode, against, summary, rows }) {
  const others = h("div", { class: "compared" }, against.map(named));
  return [
    h("h2", {}, named(episode)),
    h("p", { role: "status" }, summary),
    against.length > 1
      ? h("details", {}, h("summary", {}, `The ${against.length} other episodes`), others)
      : against.length > 0 && others,
    ...Object.entries(SECTIONS).flatMap(([section, title]) => {
      const own = rows.filter((row) => row.section === section);
      if (section === "parameters") return [h("h3", {}, title), ...parameters(own, against.length)];
      return own.length ? [h("h3", {}, title), figures(own, against.length)] : [];
    }),
  ];
}

/** There are often dozens, so those that do not differ are folded. @param {Row[]} rows @param {number} others */
function parameters(rows, others) {
  if (rows.every((row) => row.value == null)) {
    return [h("p", {}, h("small", {}, "This episode's parameters are not known."))];
  }
  const [different, same] = [rows.filter((row) => row.differs), rows.filter((row) => !row.differs)];
  const words = rows.some((row) => row.other != null) ? "with no difference" : "with nothing to compare";
  const folded = h("summary", {}, `${counted(same.length, "parameter")} ${words}`);
  return [
    different.length > 0 && figures(different, others),
    same.length > 0 && h("details", {}, folded, figures(same, others)),
  ];
}

/** @param {Row[]} rows @param {number} others How many episodes it is compared with. */
function figures(rows, others) {
  const titles = ["", "This episode", others > 1 ? "The others: median (range)" : others > 0 && "The other"];
  const lines = rows.map((row) =>
    h(
      "tr",
      { class: row.differs && "differs" },
      h("th", { scope: "row" }, row.item, row.section !== "parameters" && measure(row)),
      h("td", {}, shown(row, row.value), " ", row.differs && badge(direction(row), "late")),
      others > 0 &&
        h(
          "td",
          {},
          shown(row, row.other),
          row.lowest !== row.highest &&
            h("small", {}, ` (${shown(row, row.lowest)} to ${shown(row, row.highest)})`),
        ),
    ),
  );
  const heads = titles.map((title) => title !== false && h("th", { scope: "col" }, title));
  return h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, lines));
}

/** @param {Row} row */
function measure(row) {
  if (row.measure === "lost") return h("strong", {}, " lost messages");
  return row.item ? h("small", {}, ` ${row.measure}`) : row.measure;
}

/** @param {Row} row */
function direction({ unit, value, other }) {
  if (unit === "text") return "≠ differs";
  if (unit === "seconds") return value > other ? "↑ longer" : "↓ shorter";
  return value > other ? "↑ higher" : "↓ lower";
}

/** @param {Row} row @param {any} value */
function shown({ unit }, value) {
  if (value == null) return "–";
  if (unit === "seconds") return duration(value * 1000).replaceAll(" ", "\u00a0");
  return unit === "count" ? counted(value) : value;
}
