// The keyboard, and the page that explains it. W, A, S, D, F, Escape and ? are as in Perfetto.

import { h } from "../dom.js";
import { episodeLink } from "../url.js";
import { SPEEDS } from "./view.js";

/** @import { Plot } from "./plot.js" */

/**
 * Returns the function that opens the help.
 * @param {Plot} plot @param {boolean} served @param {() => void} findFile
 */
export function useKeys(plot, served, findFile) {
  const { view } = plot;
  /** @param {number} way */
  const visit = (way) => {
    const id = view.model.head[way < 0 ? "earlier" : "later"];
    if (id && served) location.assign(episodeLink(id));
  };
  const back = () => (view.selection ? view.select(null) : view.setCut(null));
  const anchor = () => plot.pointer ?? (view.selectedMark ? view.scale(1).x(view.selectedMark.t) : 0.5);
  /** A pair of keys goes one way and the other. @type {[string[], string, (way: number) => void][]} */
  const bindings = [
    [["Shift+N", "N"], "Previous or next fault", (way) => view.nextFault(way)],
    [["S", "W"], "Zoom out or in", (way) => view.zoom(1.3 ** way, Math.max(0, Math.min(1, anchor())))],
    [["A", "D"], "Pan", (way) => view.pan(way / 10)],
    [["←", "→"], "Step the window", (way) => view.step(way)],
    [["Shift+←", "Shift+→"], "Step between executions", visit],
    [["↑", "↓"], "Select a lane", (way) => view.nextLane(way)],
    [[",", "."], "Select a message on the lane", (way) => view.nextMark(way)],
    [["F"], "Fit the window to the selection", () => view.focus()],
    [["0"], "Show the whole episode", () => view.show(null)],
    [
      ["C"],
      "Cut at the selection, or mid-window",
      () => view.setCut(view.selectedMark?.t ?? view.scale(1).time(0.5)),
    ],
    [["Space"], "Play or pause", () => view.togglePlay()],
    [
      ["[", "]"],
      "Slower or faster",
      (way) => view.setSpeed(SPEEDS[SPEEDS.indexOf(view.speed) + way] ?? view.speed),
    ],
    [["L"], "Follow a running episode", () => view.follow()],
    [["/"], "Find a file", findFile],
    [["Escape"], "Close the card, then remove the cut", back],
    [["?"], "This help", () => help.showModal()],
  ];
  const mouse = [
    ["Click", "Open a card; on the axis, cut there"],
    ["Drag", "Pan; on the overview, choose a window"],
    ["Ctrl+wheel", "Zoom; on the axis the wheel alone does"],
  ];
  const help = h(
    "dialog",
    { "aria-label": "Keys", click: () => help.close() },
    h("h2", {}, "Keys and mouse"),
    h(
      "dl",
      {},
      bindings.flatMap(([keys, words]) => [
        h(
          "dt",
          {},
          keys.map((key) => h("kbd", {}, key)),
        ),
        h("dd", {}, words),
      ]),
      mouse.flatMap(([gesture, words]) => [h("dt", {}, gesture), h("dd", {}, words)]),
    ),
    h("button", {}, "Close"),
  );
  document.body.append(help);

  addEventListener("keydown", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (target.matches("input, select")) return event.key === "Escape" ? target.blur() : undefined;
    // Space presses a button that was focused with the keyboard, but not one that was only clicked.
    if (event.key === " " && target.matches("button, summary") && target !== clicked) return;
    const name = nameOf(event);
    if ("↑↓".includes(name) && target.closest("aside")) return;
    const binding = bindings.find(([keys]) => keys.includes(name));
    if (!binding) return;
    event.preventDefault();
    binding[2](binding[0].indexOf(name) ? 1 : -1);
  });
  /** @type {Element | null} */
  let clicked = null;
  addEventListener("pointerdown", (event) => {
    clicked = /** @type {Element} */ (event.target).closest("button, summary");
  });
  return () => help.showModal();
}

/** @param {KeyboardEvent} event */
function nameOf({ key, shiftKey }) {
  const named = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" }[key];
  const name = named ?? (key.length === 1 ? key.toUpperCase() : key);
  return shiftKey && /^[A-Z←→]$/.test(name) ? `Shift+${name}` : name;
}
