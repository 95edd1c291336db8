// Where an episode comes from: the daemon, or the exported file itself.

import { withQuery } from "./url.js";

/** @import { Params } from "./url.js" */
/** @typedef {Record<string, any>} Row */
/**
 * @typedef {object} Source
 * @property {string} episode
 * @property {boolean} served
 * @property {(name: string, digest?: string) => Promise<{ content: any, digest: string }>} part
 * @property {(view: string, equal: Record<string, string>, limit?: number) => Promise<Row[]>} rows
 */

export const LOST = "Lost the connection to episoded. What you see may be out of date. Trying again…";

export class RequestError extends Error {
  /** @param {number} status @param {string} words */
  constructor(status, words) {
    super(words);
    this.status = status;
  }
}

export const REFUSED = "episoded no longer accepts this page's token. Reload the page to enter the new one.";
let refused = false;

/** Whether the daemon has refused the page's token. The window fires `refused` when it does. */
export function isRefused() {
  return refused;
}

/** The words for the banner after a request that is going to be repeated. @param {unknown} error */
export function describeFailure(error) {
  const answered = error instanceof RequestError && error.status > 0 && ![502, 504].includes(error.status);
  return answered ? `What you see may be out of date: ${error.message}` : LOST;
}

/** @param {string} address @param {RequestInit} [options] */
export async function get(address, options) {
  // Each further request would make the browser ask for the token again.
  if (refused) throw new RequestError(401, REFUSED);
  // A page opened as user:token@host must leave the credentials out of a request's URL; the browser adds them itself.
  const url = new URL(address, document.baseURI);
  url.username = url.password = "";
  const response = await fetch(url, { signal: AbortSignal.timeout(35_000), ...options }).catch(() => {
    throw new RequestError(0, "episoded does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401 && response.headers.has("www-authenticate")) {
    refused = true;
    dispatchEvent(new Event("refused"));
  }
  const { detail } = await response.json().catch(() => ({}));
  const words = Array.isArray(detail)
    ? detail.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}.`).join(" ")
    : detail;
  throw new RequestError(response.status, words ?? `episoded answered ${response.status}.`);
}

/** @param {string} address */
export async function getJson(address) {
  return (await get(address)).json();
}

/** Some rows of a list that gives its total. @param {string} view @param {Params} query @param {number} limit */
export async function getPage(view, query, limit) {
  const response = await get(withQuery(`api/${view}`, { ...query, limit: String(limit) }));
  return {
    rows: /** @type {Row[]} */ (await response.json()),
    total: Number(response.headers.get("x-total-count")),
  };
}

/** Keeps every digit of a number that is too long for JavaScript. @param {string} text @returns {any} */
function parseExactly(text) {
  const { rawJSON } = /** @type {any} */ (JSON);
  if (!rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: any, context?: any) => any} */
  const keep = (_key, value, context) =>
    typeof value === "number" && Math.abs(value) > 2 ** 53 ? rawJSON(context.source) : value;
  return JSON.parse(text, keep);
}

/** @param {string} episode @returns {Source} */
export function servedSource(episode) {
  return {
    episode,
    served: true,
    async part(name, digest) {
      const response = await get(withQuery(`api/timeline/${name}`, { episode: this.episode, digest }));
      return { content: await response.json(), digest: response.headers.get("episoded-digest") ?? "" };
    },
    async rows(view, equal, limit = 200) {
      const query = { episode_id: this.episode, ...equal, limit: String(limit) };
      return parseExactly(await (await get(withQuery(`api/${view}`, query))).text());
    },
  };
}

/** Each block of the file is gzipped JSON in base64, and is unpacked when first needed. @returns {Source} */
export function savedSource() {
  /** @param {Element} block */
  const unpack = (block) => {
    const text = atob(block.textContent ?? "");
    const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  };
  /** @param {string} name */
  const blocks = (name) => [...document.querySelectorAll(`script[data-block="${name}"]`)];
  return {
    episode: "",
    served: false,
    part: async (name) => ({ content: JSON.parse(await unpack(blocks(`part ${name}`)[0])), digest: "" }),
    async rows(view, equal, limit = 200) {
      const found = [];
      for (const block of /** @type {HTMLElement[]} */ (blocks(`view ${view}`))) {
        const { first, last } = block.dataset;
        const position = Number(equal.position);
        if (found.length >= limit || position < Number(first) || position > Number(last)) continue;
        for (const row of parseExactly(await unpack(block))) {
          if (Object.entries(equal).every(([name, value]) => String(row[name]) === value)) found.push(row);
        }
      }
      return found.slice(0, limit);
    },
  };
}
