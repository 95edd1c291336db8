// A page keeps its state in its URL, so that any view can be bookmarked or sent to a colleague.

/** @typedef {Record<string, string | string[] | null | undefined>} Params */

export const params = new URLSearchParams(location.search);
let pending = 0;

/** @param {URLSearchParams} query @param {Params} values */
function assign(query, values) {
  for (const [name, value] of Object.entries(values)) {
    query.delete(name);
    for (const one of [value ?? []].flat()) if (one) query.append(name, one);
  }
  return query;
}

/** @param {Params} values Empty ones are removed. */
export function remember(values) {
  assign(params, values);
  // Updates are delayed, because browsers limit how often a page may change its URL.
  if (pending) return;
  pending = setTimeout(() => {
    pending = 0;
    const address = new URL(location.href);
    if (address.searchParams.toString() === params.toString()) return;
    address.search = params.toString();
    history.replaceState(null, "", address);
  }, 150);
}

/** @param {string} path @param {Params} [values] */
export function withQuery(path, values = {}) {
  const query = assign(new URLSearchParams(), values).toString();
  return query ? `${path}?${query}` : path;
}

/** The URL of another page, with the user's time zone and theme. @param {string} path @param {Params} [values] */
export function pageLink(path, values = {}) {
  return withQuery(path, { ...values, zone: params.get("zone"), theme: params.get("theme") });
}

/** @param {string} id @param {Params} [values] */
export function episodeLink(id, values) {
  return pageLink(`episodes/${encodeURIComponent(id)}`, values);
}
