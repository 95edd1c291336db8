// The answer to the search box: what has that name, and what became of it.

import { showAnswer } from "../answer.js";
import { badge, fill, h, notice } from "../dom.js";
import { table, whole } from "../table.js";
import { parseTime, stamp } from "../time.js";
import { episodeLink, pageLink, params, withQuery } from "../url.js";

/** @import { Row } from "../source.js" */

const MOST_ROWS = "200";
const LOSS = / (unconsumed by|failed in) /;
/** @type {Record<string, string>} */
const TONES = { lost: "fault", open: "fault" };

/** @param {HTMLElement} main */
export function showFind(main) {
  const text = params.get("q")?.trim() ?? "";
  const results = h("div");
  document.title = `${text || "Find"} · episoded`;
  main.className = "listing find";
  fill(main, h("h1", {}, text ? `Find “${text.slice(0, 200)}”` : "Find"), results);
  if (!text) {
    fill(results, notice("Type a name in the box above", hints()));
    /** @type {HTMLElement | null} */ (document.querySelector("[role=search] input"))?.focus();
    return;
  }
  showAnswer(
    results,
    withQuery("api/find", { q: text, limit: params.get("limit") }),
    ({ rows, more, near }) =>
      fill(results, rows.length ? [table(COLUMNS, rows), more && moreNote(text)] : nothing(near)),
  );
}

/** The page that shows it best. @param {Row} row */
function linkTo({ kind, name, episode_id, position }) {
  if (kind === "incident") return pageLink(`incidents/${encodeURIComponent(name)}`);
  if (!episode_id) return null;
  /** @type {Record<string, string>} */
  const selections = { alert: `alert:${name}`, agent: `lane:${name}`, job: `lane:job-${name}` };
  return episodeLink(episode_id, { select: position ? `message:${position}` : selections[kind] });
}

/** @type {import("../table.js").Column[]} */
const COLUMNS = [
  {
    title: "Name",
    cell: (row) => [h("small", {}, row.kind), h("div", {}, whole(h("a", { href: linkTo(row) }, row.name)))],
    style: "subject",
  },
  { title: "State", cell: (row) => badge(row.state, TONES[row.state] ?? row.state) },
  { title: "What became of it", cell: outcome, style: "outcome" },
  {
    title: "Episode",
    cell: (row) => row.episode_id && h("a", { href: episodeLink(row.episode_id) }, row.episode_id),
    style: "labelled",
  },
  { title: "First seen", cell: (row) => row.at && stamp(parseTime(row.at)), style: "labelled time" },
];

/** @param {Row} row */
function outcome({ kind, outcome, alert_id, episode_id }) {
  const alert = kind !== "alert" && alert_id;
  const href = episode_id
    ? episodeLink(episode_id, { select: `alert:${alert}` })
    : pageLink("find", { q: alert_id });
  return [
    ...outcome
      .split("; ")
      .map((/** @type {string} */ part) => h("div", { class: LOSS.test(part) && "find-loss" }, part)),
    alert && h("a", { href }, `▲ Alert ${alert}`),
  ];
}

/** @param {string} text */
function moreNote(text) {
  const all = h("a", { href: pageLink("find", { q: text, limit: MOST_ROWS }) }, `show up to ${MOST_ROWS}`);
  const advice = params.get("limit") === MOST_ROWS ? [] : [", or ", all];
  return h("p", {}, "More match than these. Add a word", advice, ".");
}

/** @param {string[]} near */
function nothing(near) {
  const links = near.map((name) => h("li", {}, h("a", { href: pageLink("find", { q: name }) }, name)));
  return notice(
    "Nothing has that name",
    near.length ? [h("p", {}, "Did you mean:"), h("ul", {}, links)] : hints(),
  );
}

function hints() {
  return h(
    "ul",
    {},
    h("li", {}, "A file, order, run or agent: its whole name, or some of its words in any order."),
    h("li", {}, "A message, alert or incident: its id, or the start of it."),
    h("li", {}, "Text inside a message is not searched."),
  );
}
