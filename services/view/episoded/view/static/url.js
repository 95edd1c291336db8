// A page keeps its state in its URL, so that any view can be bookmarked or sent to a colleague.
// After Back or Forward within a page, `params` holds that entry's state, and the window fires `navigated`.

/** @typedef {Record<string, string | string[] | null | undefined>} Params */

export const params = new URLSearchParams(location.search);
/** The browser restores only the document's own scroll position, so those of these elements are kept with each entry. */
const SCROLLERS = ["main", ".scroller"];
/** @type {number[] | null} */
let scrollToRestore = history.state?.scroll ?? null;
let pending = 0;
let keyRepeats = false;

/** @param {URLSearchParams} query @param {Params} values */
function assign(query, values) {
  for (const [name, value] of Object.entries(values)) {
    query.delete(name);
    for (const one of [value ?? []].flat()) if (one) query.append(name, one);
  }
  return query;
}

/** @param {"replaceState" | "pushState"} how */
function write(how) {
  clearTimeout(pending);
  pending = 0;
  const address = new URL(location.href);
  if (address.searchParams.toString() !== params.toString()) address.search = params.toString();
  const scroll = scrollToRestore ?? SCROLLERS.map((one) => document.querySelector(one)?.scrollTop ?? 0);
  const changed =
    address.href !== location.href || String(scroll) !== String(history.state?.scroll ?? [0, 0]);
  if (changed) history[how]({ scroll }, "", address);
}

function flush() {
  write("replaceState");
}

/** Changes the present entry of the history. @param {Params} values Empty ones are removed. */
export function remember(values) {
  assign(params, values);
  // Updates are delayed, because browsers limit how often a page may change its URL.
  pending ||= setTimeout(flush, 150);
}

/** Adds an entry to the history, so that Back returns to what is shown now. @param {Params} values */
export function advance(values) {
  if (keyRepeats) return remember(values);
  flush();
  assign(params, values);
  scrollToRestore = null;
  write("pushState");
}

/** Call this once the page has its content. Returns whether it scrolled to where the reader had been. */
export function restoreScroll() {
  const scroll = scrollToRestore;
  scrollToRestore = null;
  for (const [i, top] of (scroll ?? []).entries()) document.querySelector(SCROLLERS[i])?.scrollTo({ top });
  return Boolean(scroll);
}

function preferences() {
  return { zone: params.get("zone"), theme: params.get("theme") };
}

/** @param {string} path @param {Params} [values] */
export function withQuery(path, values = {}) {
  const query = assign(new URLSearchParams(), values).toString();
  return query ? `${path}?${query}` : path;
}

/** The URL of another page, with the user's time zone and theme. @param {string} path @param {Params} [values] */
export function pageLink(path, values = {}) {
  return withQuery(path, { ...values, ...preferences() });
}

/** @param {string} id @param {Params} [values] */
export function episodeLink(id, values) {
  return pageLink(`episodes/${encodeURIComponent(id)}`, values);
}

/** @param {string} id */
export function incidentLink(id) {
  return pageLink(`incidents/${encodeURIComponent(id)}`);
}

/** Gives the links that are already on the page the present zone and theme. */
export function updateLinks() {
  for (const link of document.querySelectorAll("a[href]:not([href^='#'])")) {
    const [path, query] = (link.getAttribute("href") ?? "").split("?");
    const updated = assign(new URLSearchParams(query), preferences()).toString();
    link.setAttribute("href", updated ? `${path}?${updated}` : path);
  }
}

// A click or a key may leave the page, so the entry is brought up to date first.
addEventListener("click", flush, true);
addEventListener(
  "keydown",
  (event) => {
    keyRepeats = event.repeat;
    if (!keyRepeats) flush();
  },
  true,
);
addEventListener("keyup", () => {
  keyRepeats = false;
});
addEventListener("scroll", () => remember({}), true);
addEventListener("popstate", ({ state }) => {
  const kept = preferences();
  for (const name of [...params.keys()]) params.delete(name);
  for (const [name, value] of new URLSearchParams(location.search)) params.append(name, value);
  remember(kept);
  scrollToRestore = state?.scroll ?? [0, 0];
  dispatchEvent(new Event("navigated"));
});
