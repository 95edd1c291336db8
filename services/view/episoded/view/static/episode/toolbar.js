// Above the plot: the episode's name and the controls. Below it: the legend.

import { alertsBadge, archivedBadge, integrityBadge, simulatedBadge } from "../badges.js";
import { badge, choice, counted, fill, h, setText } from "../dom.js";
import { episodeLink } from "../url.js";
import { DASHES } from "./connectors.js";
import { box, dot, flagGlyph, freshPen, gapShade, lines, palette, tileGlyph } from "./glyphs.js";
import { SPEEDS } from "./view.js";

/** @import { Row } from "../source.js" */
/** @import { Pen } from "./glyphs.js" */
/** @import { Plot } from "./plot.js" */

/** @param {HTMLElement} element @param {{ head: Row }} model @param {boolean} served */
export function showTitle(element, { head }, served) {
  const { episode } = head;
  const facts = [
    episode.variant,
    episode.run_id && `run ${episode.run_id}`,
    episode.namespace && `namespace ${episode.namespace}`,
    counted(episode.message_count, "message"),
  ];
  /** @param {string} words @param {string | null} id */
  const neighbour = (words, id) =>
    h(
      "a",
      { class: "button", href: id && episodeLink(id), title: id, "aria-disabled": !id && "true" },
      words,
    );
  document.title = `${episode.open_alerts ? "▲ " : ""}${episode.episode_id} · episoded`;
  fill(
    element,
    h("h1", {}, episode.episode_id),
    badge(episode.status),
    integrityBadge(episode),
    archivedBadge(episode),
    simulatedBadge(episode),
    alertsBadge(episode),
    h("span", { class: "facts" }, facts.filter(Boolean).join(" · ")),
    served &&
      h(
        "span",
        { class: "set" },
        neighbour("‹ Earlier run", head.earlier),
        neighbour("Later run ›", head.later),
      ),
  );
}

/** Some faults have no place on a lane, such as a missing message or an absent agent. @param {Row} episode */
function withoutMarkedFaults({ open_alerts, integrity }) {
  if (open_alerts) return `▲ ${counted(open_alerts, "open alert")}`;
  if (integrity === "intact") return "No faults";
  if (integrity === "pending") return "No fault so far";
  return integrity === "lossy" ? "Messages lost" : "Not verified";
}

/** @param {Plot} plot @param {() => void} openHelp */
export function toolbar(plot, openHelp) {
  const { view } = plot;
  /** @param {string} words @param {string} title @param {() => void} click */
  const button = (words, title, click) =>
    h("button", { title, "aria-label": words.length > 1 ? null : title, click }, words);
  /** @param {HTMLElement[]} controls */
  const set = (...controls) => h("span", { class: "set" }, controls);
  const play = button("Play", "Replay from the cut (Space)", () => view.togglePlay());
  const speeds = SPEEDS.map((speed) => /** @type {[string, string]} */ ([String(speed), `${speed}×`]));
  const speed = choice("Speed", speeds, String(view.speed), (value) => view.setSpeed(Number(value)));
  const removeCut = button("Remove cut", "Remove the cut (Escape)", () => view.setCut(null));
  const messages = button("Messages", "Show the period of the messages", () => view.show(view.busyPeriod));
  const stretch = button("Stretch", "Give the period of the messages half the width", () =>
    view.toggleStretch(),
  );
  const live = button("● Live", "Follow the present (L)", () =>
    view.following ? view.show(view.window) : view.follow(),
  );
  const fault = button("Next fault", "Jump to the next fault (N)", () => {
    const [alert] = view.model.head.alerts;
    if (view.model.faults.length) view.nextFault(1);
    else view.select({ kind: "alert", id: alert.alert_id });
  });
  play.className = "play";
  live.className = "live";
  fault.className = "fault";

  plot.addEventListener("drawn", () => {
    const [{ faults, running, digests, head }, index] = [view.model, view.faultIndex];
    setText(play, view.playing ? "❚❚ Pause" : "► Play");
    if (speed.value !== String(view.speed)) speed.value = String(view.speed);
    removeCut.hidden = view.cut === null;
    messages.hidden = stretch.hidden = !view.possibleStretch;
    stretch.setAttribute("aria-pressed", String(view.stretched));
    live.hidden = !running;
    live.setAttribute("aria-pressed", String(view.following));
    fault.disabled = !faults.length && !head.episode.open_alerts;
    fault.hidden = !("verdicts" in digests);
    const place = index < 0 ? counted(faults.length) : `${counted(index + 1)} of ${counted(faults.length)}`;
    // The button has its greatest width from the start, so that a click does not move it or its neighbours.
    fault.style.minWidth = faults.length ? `${16 + 2 * counted(faults.length).length}ch` : "";
    setText(fault, faults.length ? `▲ Next fault (${place})` : withoutMarkedFaults(head.episode));
  });
  const element = h(
    "div",
    { class: "toolbar" },
    set(play, speed),
    set(
      button("←", "Step the window back (←)", () => view.step(-1)),
      button("−", "Zoom out (S)", () => view.zoom(1 / 2)),
      button("+", "Zoom in (W)", () => view.zoom(2)),
      button("→", "Step the window on (→)", () => view.step(1)),
    ),
    set(
      button("Whole run", "Show the whole episode (0)", () => view.show(null)),
      messages,
      stretch,
    ),
    live,
    fault,
    removeCut,
    h("button", { class: "help", title: "Keys and mouse (?)", click: openHelp }, "Keys"),
  );
  new ResizeObserver(() => document.body.style.setProperty("--toolbar", `${element.offsetHeight}px`)).observe(
    element,
  );
  return element;
}

export function legend() {
  const element = h("ul", { class: "legend", "aria-label": "Legend" });
  const show = () => {
    const { colours, types } = palette();
    /** @param {string} phase @returns {[string, (pen: Pen) => void]} */
    const tile = (phase) => [phase, (pen) => tileGlyph(pen, { phase, outcome: null }, 1, 9, 18, 10)];
    /** @param {string} kind @param {string} [words] @returns {[string, (pen: Pen) => void]} */
    const flag = (kind, words = kind) => [words, (pen) => flagGlyph(pen, kind, 10, 9, 7)];
    /** @type {[string, (pen: Pen) => void][]} */
    const entries = [
      ["message", (pen) => dot(pen, types[0], 10, 9, 4)],
      ["several", (pen) => box(pen, types[0], 8, 2, 4, 14)],
      ["taken (recorded)", (pen) => lines(pen, colours.link, [[0, 9, 20, 9]], 1.5)],
      ["taken (inferred)", (pen) => lines(pen, colours.link, [[0, 9, 20, 9]], 1.5, DASHES)],
      ...["handling", "queued", "running"].map(tile),
      ...["unconsumed", "unexpected", "failed"].map((kind) => flag(kind)),
      flag("lost", "agent lost"),
      flag("late"),
      flag("unknown"),
      ["capture gap", (pen) => gapShade(pen, 1, 19, 18)],
    ];
    const items = entries.map(([words, draw]) => {
      const canvas = h("canvas", { "aria-hidden": "true" });
      draw(freshPen(canvas, 20, 18));
      return h("li", {}, canvas, words);
    });
    fill(element, items);
  };
  addEventListener("preferences", show);
  show();
  return element;
}
