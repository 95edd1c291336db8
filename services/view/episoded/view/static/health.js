// episoded's own health, as `episoded status` gives it, and the banner that warns of it on every page.
// The window fires `health` after each reading, and `blindness` when `isBlind` changes.

import { fill, h, withCode } from "./dom.js";
import { getJson } from "./source.js";

/** @import { Row } from "./source.js" */

const PAUSE_MS = 3000;
/** What a problem means for the reader of a page, by the first word of its item. @type {Record<string, string>} */
const MEANINGS = {
  source: "Capture is blind, so losses may go unseen.",
  sources: "Capture is blind, so losses may go unseen.",
  gaps: "Capture is blind, so losses may go unseen.",
  projector: "These pages are behind, so alerts may be missing.",
  clock: "A clock is wrong, so alerts may be false.",
  set: "Some events could not be projected, so alerts may be missing.",
  unchecked: "Messages are not being checked.",
};

/** Null while it cannot be read. @type {Row[] | null} */
let lines = null;
let failure = "";
let markRead = () => {};
/** @type {Promise<void>} */
export const firstReading = new Promise((resolve) => {
  markRead = resolve;
});

export function healthLines() {
  return lines;
}

/** One warning for each meaning, from its first line, which is the most specific. @returns {[string, string][]} */
function warnings() {
  if (!lines) return [["Whether capture works is not known.", failure]];
  /** @type {Map<string, string>} */
  const found = new Map();
  for (const { item, state, detail, healthy } of lines) {
    const meaning = MEANINGS[item.split(" ")[0]];
    if (!meaning || (healthy && item !== "unchecked")) continue;
    const named = item.startsWith("source ") || item === "projector";
    const words = named
      ? `The ${item} is ${state}${detail ? `: ${detail}` : ""}`
      : detail.charAt(0).toUpperCase() + detail.slice(1);
    const sentence = words.replace(/\.?$/, ".");
    if (!found.has(meaning)) found.set(meaning, sentence);
    else if (named) found.set(meaning, `${found.get(meaning)} ${sentence}`);
  }
  return [...found];
}

/** Whether something may be wrong that no alert shows. */
export function isBlind() {
  return warnings().length > 0;
}

/** @param {HTMLElement} banner */
export function watchHealth(banner) {
  let [shown, timer] = ["", 0];
  async function read() {
    const wasBlind = shown && isBlind();
    try {
      lines = await getJson("api/status");
    } catch (error) {
      [lines, failure] = [null, /** @type {Error} */ (error).message];
    }
    const found = warnings();
    if (JSON.stringify(found) !== shown) {
      fill(
        banner,
        found.map(([meaning, words]) => h("p", {}, h("b", {}, meaning), " ", withCode(words))),
      );
    }
    shown = JSON.stringify(found);
    banner.hidden = !found.length;
    banner.dataset.read = "";
    markRead();
    dispatchEvent(new Event("health"));
    if (wasBlind === !isBlind()) dispatchEvent(new Event("blindness"));
    clearTimeout(timer);
    if (!document.hidden) timer = setTimeout(read, PAUSE_MS);
  }
  document.addEventListener("visibilitychange", read);
  read();
}
