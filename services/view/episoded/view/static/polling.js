// Keeps a part of a page up to date by asking again and again.

import { fill } from "./dom.js";
import { firstReading, isBlind } from "./health.js";
import { showBanner } from "./shell.js";
import { describeFailure, RequestError } from "./source.js";
import { zoneName } from "./time.js";

/** @import { Child } from "./dom.js" */

const PAUSE_MS = 2000;
/** The pause is at least this many times as long as the last answer took, to spare a busy database. */
const PAUSE_FACTOR = 5;

/** Replaces the content, and keeps the keyboard focus on the same control. @param {Element} element @param {Child[]} content */
export function refill(element, content) {
  /** @param {Element | null} control */
  const nameOf = (control) =>
    control?.getAttribute("data-key") ?? control?.getAttribute("href") ?? control?.textContent;
  const focused = element.contains(document.activeElement) && nameOf(document.activeElement);
  fill(element, content);
  const controls = /** @type {HTMLElement[]} */ ([...element.querySelectorAll("a, button")]);
  controls.find((control) => nameOf(control) === focused)?.focus({ preventScroll: true });
}

/**
 * Returns the function that refreshes at once. It is first called by the caller.
 * @template T
 * @param {HTMLElement} element
 * @param {() => Promise<T>} read
 * @param {(content: T) => Child[]} show Called only when there is something new to show.
 * @returns {() => Promise<void>}
 */
export function keepShowing(element, read, show) {
  let [shown, asked, timer] = ["", 0, 0];

  async function refresh() {
    clearTimeout(timer);
    const [turn, began] = [++asked, performance.now()];
    // Nothing is shown before the health is known, because an empty list means little while capture is blind.
    const [[answer]] = await Promise.all([Promise.allSettled([read()]), firstReading]);
    if (turn !== asked) return;
    const pause = Math.max(PAUSE_MS, PAUSE_FACTOR * (performance.now() - began));
    if (!document.hidden) timer = setTimeout(refresh, answer.status === "fulfilled" ? pause : PAUSE_MS);
    if (answer.status === "rejected") {
      if (!(answer.reason instanceof RequestError)) console.warn(answer.reason);
      return showBanner(describeFailure(answer.reason), element);
    }
    showBanner(null, element);
    const picture = JSON.stringify([answer.value, zoneName(), isBlind()]);
    if (picture !== shown) refill(element, show(answer.value));
    shown = picture;
  }

  for (const name of ["preferences", "acted", "blindness"]) addEventListener(name, refresh);
  document.addEventListener("visibilitychange", refresh);
  return refresh;
}
