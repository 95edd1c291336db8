// For a page that asks the daemon one question, and shows the answer.

import { fill, h, notice, sentence } from "./dom.js";
import { get } from "./source.js";

/**
 * Draws the answer again whenever the zone or the theme changes.
 * @param {HTMLElement} place
 * @param {string} address
 * @param {(answer: any) => void} draw
 */
export async function showAnswer(place, address, draw) {
  fill(place, h("p", { role: "status" }, h("small", {}, "Reading…")));
  let answer;
  try {
    answer = await (await get(address)).json();
  } catch (error) {
    const { status, message } = /** @type {any} */ (error);
    const title = status === 404 ? "Not found" : "No answer";
    fill(place, notice(title, h("p", {}, sentence(message))));
    return;
  }
  draw(answer);
  addEventListener("preferences", () => draw(answer));
}

/** Opens another address of this site. @param {string} address */
export function goTo(address) {
  location.assign(new URL(address, document.baseURI));
}
