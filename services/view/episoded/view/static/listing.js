// A list that can be searched, filtered and paged, and that refreshes itself.

import { choice, counted, fill, h, notice } from "./dom.js";
import { isBlind } from "./health.js";
import { keepShowing } from "./polling.js";
import { getJson, getPage, RequestError } from "./source.js";
import { table } from "./table.js";
import { advance, pageLink, params, remember, restoreScroll } from "./url.js";

/** @import { Child } from "./dom.js" */
/** @import { Row } from "./source.js" */
/** @import { Column } from "./table.js" */
/**
 * @typedef {object} Listing
 * @property {string} title
 * @property {string} view Also the path of its page.
 * @property {string} [hint] Without one there is no search field.
 * @property {{ name: string, any: string, options?: Record<string, string> }[]} filters
 *   A filter with no options offers every value that its column has.
 * @property {Column[]} columns
 * @property {(row: Row) => string | false} [styleOf]
 * @property {Record<string, Record<string, string>>} [tallies] Counts beside the title, each with its filters.
 * @property {() => HTMLElement} empty
 * @property {string[]} [turns] The words for the page before and the page after, if the order is not by time.
 * @property {boolean} [reassures] Whether an empty list would be taken as good news.
 */

const PAGE = 50;
export const MAY_BE_MISSING = "That does not show that all is well: see the warning at the top.";

/** @param {string[]} values */
export function asOptions(values) {
  return Object.fromEntries(values.map((one) => [one, one]));
}

/** @param {HTMLElement} main @param {Listing} listing */
export function showListing(main, listing) {
  document.title = `${listing.title} · episoded`;
  const [controls, results] = [h("div", { class: "filters" }), h("div")];
  const refresh = keepShowing(
    results,
    () => read(listing),
    (page) => content(listing, page, turnTo),
  );
  /** @type {Record<string, string[]>} */
  let choices = {};

  /** @param {number} offset */
  async function turnTo(offset) {
    advance({ offset: offset > 0 ? String(offset) : null });
    await refresh();
    main.scrollTop = 0;
  }

  const search = h("input", { type: "search", placeholder: listing.hint, "aria-label": listing.hint });
  search.addEventListener("input", () => {
    remember({ offset: null, q: search.value.trim() });
    refresh();
  });
  const menus = listing.filters.map(({ name, any }) =>
    choice(any, [], "", (chosen) => {
      advance({ offset: null, [name]: chosen });
      refresh();
    }),
  );

  function fillMenus() {
    for (const [i, { name, any, options }] of listing.filters.entries()) {
      const value = params.get(name) ?? "";
      /** @type {[string, string][]} */
      const known = options ? Object.entries(options) : (choices[name] ?? []).map((one) => [one, one]);
      const offered = new Map([["", any], ...known]);
      if (!offered.has(value)) offered.set(value, value);
      const shown = [...menus[i].options].map((option) => option.value);
      if (JSON.stringify([...offered.keys()]) !== JSON.stringify(shown)) {
        fill(
          menus[i],
          [...offered].map(([key, words]) => h("option", { value: key }, words)),
        );
      }
      menus[i].value = value;
      menus[i].hidden = Boolean(options) && offered.size < 2;
    }
  }

  async function loadChoices() {
    choices = await getJson(`api/choices/${listing.view}`).catch(() => choices);
    fillMenus();
  }

  async function showAddress() {
    search.value = params.get("q") ?? "";
    fillMenus();
    await refresh();
    restoreScroll();
  }

  main.className = "listing";
  fill(controls, listing.hint && search, menus);
  fill(main, h("h1", {}, listing.title), controls, results);
  addEventListener("navigated", showAddress);
  // New values appear while the page is open. They are fetched as the reader comes to the menus.
  for (const name of ["pointerenter", "focusin"]) controls.addEventListener(name, loadChoices);
  loadChoices();
  showAddress();
}

/** @param {Listing} listing */
async function read({ view, hint, filters, tallies = {} }) {
  const names = [...(hint ? ["q"] : []), ...filters.map(({ name }) => name)];
  const chosen = Object.fromEntries(names.map((name) => [name, params.get(name)]));
  const offset = Math.max(0, Math.floor(Number(params.get("offset")))) || 0;
  const filtered = offset > 0 || Object.values(chosen).some(Boolean);
  try {
    const [page, ...counts] = await Promise.all([
      getPage(view, { ...chosen, offset: String(offset) }, PAGE),
      ...Object.values(tallies).map((query) => getPage(view, query, 1)),
    ]);
    return { ...page, counts: counts.map(({ total }) => total), offset, filtered, mistake: "" };
  } catch (error) {
    if (!(error instanceof RequestError && error.status === 422)) throw error;
    return { rows: [], total: 0, counts: [], offset, filtered, mistake: error.message };
  }
}

/**
 * @param {Listing} listing
 * @param {Awaited<ReturnType<typeof read>>} page
 * @param {(offset: number) => void} turnTo
 * @returns {Child[]}
 */
function content(listing, { rows, total, counts, offset, filtered, mistake }, turnTo) {
  if (mistake) return [notice("A filter in this address is not valid", h("p", {}, mistake))];
  const tallies = Object.entries(listing.tallies ?? {}).map(([words, query], i) =>
    h("a", { href: pageLink(listing.view, query) }, `${counted(counts[i])} ${words}`),
  );
  if (!rows.length) {
    const nothing = filtered
      ? notice(
          "Nothing matches",
          h("a", { href: pageLink(listing.view) }, "Clear the search and the filters"),
        )
      : listing.empty();
    if (listing.reassures && isBlind()) nothing.append(h("p", { class: "caution" }, MAY_BE_MISSING));
    return [filtered && h("p", { class: "totals" }, tallies), nothing];
  }
  const [before, after] = listing.turns ?? ["Newer", "Older"];
  const paged = total > rows.length;
  const range = `${counted(offset + 1)} to ${counted(offset + rows.length)} of ${counted(total)}`;
  const size = paged ? range : counted(total, listing.view.replace(/s$/, ""));
  /** @param {string} words @param {number} to @param {boolean} possible */
  const turn = (words, to, possible) => h("button", { disabled: !possible, click: () => turnTo(to) }, words);
  return [
    h("p", { class: "totals" }, h("span", {}, size), tallies),
    table(listing.columns, rows, listing.styleOf),
    paged &&
      h(
        "div",
        { class: "filters" },
        turn(`‹ ${before}`, offset - PAGE, offset > 0),
        turn(`${after} ›`, offset + PAGE, offset + rows.length < total),
      ),
  ];
}
