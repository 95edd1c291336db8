// The list of episodes and the list of alerts. Both refresh themselves.

import {
  ALERT_KINDS,
  alertState,
  alertsBadge,
  INTEGRITY,
  integrityBadge,
  kindBadge,
  simulatedBadge,
} from "./badges.js";
import { badge, choice, counted, fill, h, notice } from "./dom.js";
import { showBanner } from "./shell.js";
import { get, LOST } from "./source.js";
import { table } from "./table.js";
import { duration, parseTime, stamp, zoneName } from "./time.js";
import { episodeLink, params, remember, withQuery } from "./url.js";

/** @import { Child } from "./dom.js" */
/** @import { Row } from "./source.js" */
/**
 * @typedef {object} Listing
 * @property {string} title
 * @property {string} view
 * @property {string} hint
 * @property {{ name: string, any: string, options?: Record<string, string> }[]} filters
 *   A filter with no options offers the values seen in the rows so far.
 * @property {{ title: string, cell: (row: Row) => Child | Child[], style?: string }[]} columns
 * @property {() => HTMLElement} empty
 */

const PAGE = 50;
const REFRESH_MS = 2000;
const STATUSES = ["running", "draining", "completed", "failed", "terminated", "stale"];

/** @param {string[]} values */
function asOptions(values) {
  return Object.fromEntries(values.map((one) => [one, one]));
}

/** @param {HTMLElement} main */
export function showEpisodes(main) {
  /** @param {string} words @param {string} command */
  const way = (words, command) => h("li", {}, words, h("code", {}, command));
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
        ],
        style: "subject",
      },
      { title: "Status", cell: (row) => [badge(row.status), " ", integrityBadge(row)] },
      { title: "Alerts", cell: alertsBadge },
      { title: "Run", cell: (row) => row.run_id, style: "labelled" },
      { title: "Namespace", cell: (row) => row.namespace, style: "labelled" },
      { title: "Started", cell: (row) => stamp(parseTime(row.started_at, 0)), style: "time" },
      {
        title: "Length",
        cell: (row) => duration(parseTime(row.last_activity_at, 0) - parseTime(row.started_at, 0)),
        style: "labelled number",
      },
      { title: "Messages", cell: (row) => counted(row.message_count), style: "labelled number" },
    ],
    empty: () =>
      notice(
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
      ),
  });
}

/** @param {HTMLElement} main */
export function showAlerts(main) {
  showListing(main, {
    title: "Alerts",
    view: "alerts",
    hint: "Search by episode, namespace or words",
    filters: [
      { name: "state", any: "Open or resolved", options: { open: "Open", resolved: "Resolved" } },
      { name: "kind", any: "Any kind", options: ALERT_KINDS },
      { name: "namespace", any: "Any namespace" },
    ],
    columns: [
      { title: "Kind", cell: kindBadge },
      {
        title: "What happened",
        cell: (row) =>
          row.episode_id
            ? h("a", { href: episodeLink(row.episode_id, { select: `alert:${row.alert_id}` }) }, row.summary)
            : row.summary,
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
          alertState(row),
          row.resolution_reason && h("div", {}, h("small", {}, row.resolution_reason)),
        ],
      },
      { title: "Raised", cell: (row) => stamp(parseTime(row.raised_at, 0)), style: "time" },
      { title: "Id", cell: (row) => h("code", {}, row.alert_id), style: "labelled" },
    ],
    empty: () =>
      notice(
        "No alerts",
        h("p", {}, "No missing or unconsumed message, lost agent or failed run has been seen."),
      ),
  });
}

/** @param {HTMLElement} main @param {Listing} listing */
function showListing(main, listing) {
  document.title = `${listing.title} · episoded`;
  const results = h("div");
  let [shown, asked, timer] = ["", 0, 0];

  /** @param {string} name @param {string} value */
  const change = (name, value) => {
    remember({ offset: null, [name]: value });
    refresh();
  };
  const search = h("input", { type: "search", placeholder: listing.hint, "aria-label": listing.hint });
  search.value = params.get("q") ?? "";
  search.addEventListener("input", () => change("q", search.value.trim()));
  const menus = listing.filters.map(({ name, any, options }) => {
    const value = params.get(name) ?? "";
    const offered = { "": any, ...(value && { [value]: value }), ...options };
    return choice(any, Object.entries(offered), value, (chosen) => change(name, chosen));
  });
  main.className = "listing";
  fill(main, h("h1", {}, listing.title), h("div", { class: "filters" }, search, menus), results);

  /** @param {Row[]} rows */
  function offerValues(rows) {
    listing.filters.forEach(({ name, options }, i) => {
      const known = new Set([...menus[i].options].map((option) => option.value));
      for (const value of options ? [] : new Set(rows.map((row) => row[name]))) {
        if (value && !known.has(value)) menus[i].append(h("option", { value }, value));
      }
    });
  }

  async function refresh() {
    clearTimeout(timer);
    const turn = ++asked;
    const filters = Object.fromEntries(
      ["q", ...listing.filters.map(({ name }) => name)].map((name) => [name, params.get(name)]),
    );
    const offset = Math.max(0, Math.floor(Number(params.get("offset")))) || 0;
    try {
      const query = { ...filters, offset: String(offset), limit: String(PAGE) };
      const response = await get(withQuery(`api/${listing.view}`, query));
      const [text, more] = [await response.text(), response.headers.has("link")];
      if (turn !== asked) return;
      showBanner(null);
      const filtered = offset > 0 || Object.values(filters).some(Boolean);
      const picture = JSON.stringify([text, more, offset, filtered, zoneName(), params.get("theme")]);
      if (picture !== shown) show(JSON.parse(text), filtered, offset, more);
      shown = picture;
    } catch (error) {
      const malformed = /** @type {any} */ (error).status === 422;
      showBanner(malformed ? "A filter in this address is not valid. Choose another." : LOST);
    }
    if (turn === asked && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
  }

  /** @param {Row[]} rows @param {boolean} filtered @param {number} offset @param {boolean} more */
  function show(rows, filtered, offset, more) {
    offerValues(rows);
    const focused = document.activeElement?.getAttribute("href");
    /** @param {string} words @param {number} to @param {boolean} possible */
    const turn = (words, to, possible) =>
      h("button", { disabled: !possible, click: () => change("offset", to > 0 ? String(to) : "") }, words);
    const nothing = () =>
      filtered ? notice("Nothing matches", h("p", {}, "Clear the search or a filter.")) : listing.empty();
    fill(
      results,
      rows.length ? table(listing.columns, rows) : nothing(),
      (more || offset > 0) &&
        h(
          "div",
          { class: "filters" },
          turn("‹ Newer", offset - PAGE, offset > 0),
          turn("Older ›", offset + PAGE, more),
        ),
    );
    // A refresh must keep the keyboard focus where it was.
    [...results.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
  }

  addEventListener("preferences", refresh);
  document.addEventListener("visibilitychange", refresh);
  refresh();
}
