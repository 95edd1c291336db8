// What the user has chosen to see, and every way of changing it. It touches no element.

import { parseTime } from "../time.js";
import { advance, params, remember } from "../url.js";
import { firstAfter, Lane, timeOf } from "./lanes.js";
import { Layout } from "./layout.js";
import { busyPeriod, Scale, stretchFor, unwarp, warp } from "./scale.js";

/** @import { Flag, Group, Mark, Tile } from "./lanes.js" */
/** @import { Model } from "./model.js" */
/** @typedef {{ kind: string, id: string }} Selection */
/** @typedef {{ marks: Set<Mark>, lanes: Set<Lane> }} Highlight What stands out while the rest fades. */

export const SPEEDS = [0.25, 1, 2, 5, 10, 30, 100, 1000];
const SHORTEST_MS = 2;

/** @param {number | null | undefined} t */
function iso(t) {
  return t == null ? null : new Date(Math.ceil(t)).toISOString();
}

/** @param {Flag} flag @returns {Selection} */
export function selectionOf({ mark, lane }) {
  return mark ? { kind: "message", id: String(mark.position) } : { kind: "lane", id: lane.id };
}

/** Fires `change` when the picture must be drawn again, `select` for another card, and `reveal` to scroll. */
export class View extends EventTarget {
  /** Null for the whole episode, however it grows. @type {number[] | null} */ chosenWindow = null;
  /** Whether a chosen window slides along with the present. */ sliding = false;
  stretched = true;
  playing = false;
  speed = 1;
  /** @type {number | null} */ cut = null;
  /** @type {Selection | null} */ selection = null;
  /** @type {Highlight | null} */ highlight = null;
  /** @type {Map<string, boolean>} */ folds = new Map();
  /** @type {{ key: string, layout: Layout } | null} */ #laidOut = null;
  /** @type {{ revision: number, period: number[] | null } | null} */ #busy = null;
  /** @type {{ links: Tile[], subject: unknown, found: Tile[] } | null} */ #chosen = null;
  /** The selected fault's index, since several can share one message or lane. */ #faultIndex = -1;

  /** @param {Model} model */
  constructor(model) {
    super();
    this.model = model;
    this.#readAddress();
    addEventListener("navigated", () => {
      this.#readAddress();
      this.dispatchEvent(new Event("select"));
      this.changed();
    });
  }

  #readAddress() {
    const [from, to, cut] = ["from", "to", "cut"].map((name) => parseTime(params.get(name)));
    this.chosenWindow = from < to ? [from, Math.max(to, from + SHORTEST_MS)] : null;
    this.sliding = params.has("follow");
    this.stretched = params.get("axis") !== "even";
    this.speed = SPEEDS.find((speed) => speed === Number(params.get("speed"))) ?? 1;
    this.cut = Number.isNaN(cut) ? null : cut;
    this.playing = false;
    const selected = /^(\w+):(.*)$/s.exec(params.get("select") ?? "");
    this.selection = selected && { kind: selected[1], id: selected[2] };
    this.highlight = null;
    this.folds.clear();
    for (const key of params.getAll("open")) this.folds.set(key, false);
    for (const key of params.getAll("fold")) this.folds.set(key, true);
  }

  changed() {
    /** @param {boolean} wanted */
    const groups = (wanted) => [...this.folds].filter(([, folded]) => folded === wanted).map(([key]) => key);
    remember({
      from: iso(this.chosenWindow?.[0]),
      to: iso(this.chosenWindow?.[1]),
      follow: this.sliding ? "1" : null,
      axis: this.stretched ? null : "even",
      cut: iso(this.cut),
      speed: this.speed === 1 ? null : String(this.speed),
      open: groups(false),
      fold: groups(true),
    });
    this.dispatchEvent(new Event("change"));
  }

  get layout() {
    const { root } = this.model;
    const key = JSON.stringify([root.lanes.length, root.groups.size, [...this.folds]]);
    if (this.#laidOut?.key !== key) this.#laidOut = { key, layout: new Layout(this.model, this.folds) };
    return this.#laidOut.layout;
  }

  get busyPeriod() {
    const { revision, root } = this.model;
    if (this.#busy?.revision !== revision)
      this.#busy = { revision, period: busyPeriod(root.totals(revision).marks) };
    return this.#busy.period;
  }

  /** The stretch that suits this episode, whether or not it is turned on. */
  get possibleStretch() {
    return stretchFor(this.busyPeriod, this.model.extent);
  }

  get stretch() {
    return this.stretched ? this.possibleStretch : null;
  }

  get following() {
    return this.model.running && (this.sliding || !this.chosenWindow);
  }

  /** The extent with a margin. */
  get whole() {
    const { stretch } = this;
    const [start, end] = this.model.extent.map((t) => warp(stretch, t));
    const margin = (end - start) * 0.02;
    return [start - margin, end + margin].map((u) => unwarp(stretch, u));
  }

  get window() {
    if (!this.chosenWindow) return this.whole;
    if (!this.following) return this.chosenWindow;
    const [length, now] = [this.chosenWindow[1] - this.chosenWindow[0], this.model.extent[1]];
    return [now - length * 0.95, now + length * 0.05];
  }

  /** @param {number} width */
  scale(width) {
    return new Scale(this.window, width, this.stretch);
  }

  /** @param {number[] | null} window */
  show(window) {
    const middle = window && (window[0] + window[1]) / 2;
    const narrow = window && middle && window[1] - window[0] < SHORTEST_MS;
    this.chosenWindow = narrow ? [middle - SHORTEST_MS / 2, middle + SHORTEST_MS / 2] : window;
    this.sliding = false;
    this.changed();
  }

  /** Shows a part of the present picture, whose edges are 0 and 1. @param {number} left @param {number} right */
  #reframe(left, right) {
    const scale = this.scale(1);
    const [start, end] = this.whole.map((t) => scale.x(t));
    if (right - left >= (end - start) * 0.999) return this.show(null);
    const shift = Math.max(0, start - left) + Math.min(0, end - right);
    this.show([scale.time(left + shift), scale.time(right + shift)]);
  }

  /** @param {number} factor Above 1 zooms in. @param {number} [anchor] From 0 at the left to 1. */
  zoom(factor, anchor = 0.5) {
    const following = this.following && this.sliding;
    this.#reframe(anchor - anchor / factor, anchor + (1 - anchor) / factor);
    if (following) this.follow();
  }

  /** @param {number} widths */
  pan(widths) {
    this.#reframe(widths, 1 + widths);
  }

  /** Steps the window. If the whole episode is shown, it starts from one end. @param {number} way */
  step(way) {
    if (this.chosenWindow) this.pan(way);
    else this.zoom(4, way > 0 ? 0 : 1);
  }

  /** @param {number} from @param {number} to */
  frame(from, to) {
    const margin = (to - from) * 0.15 || 250;
    this.show([from - margin, to + margin]);
  }

  follow() {
    this.sliding = Boolean(this.chosenWindow);
    this.setCut(null);
  }

  toggleStretch() {
    this.stretched = !this.stretched;
    this.changed();
  }

  /** @param {number | null} t */
  setCut(t) {
    this.cut = t;
    this.playing &&= t !== null;
    this.changed();
  }

  /** @param {number} speed */
  setSpeed(speed) {
    this.speed = speed;
    this.changed();
  }

  togglePlay() {
    const [start, end] = this.model.extent;
    this.playing = !this.playing;
    if (this.cut === null) this.cut = Math.max(start, this.window[0]);
    else if (this.playing && this.cut >= end) this.cut = start;
    this.sliding = false;
    this.changed();
  }

  /** @param {number} elapsed Milliseconds of real time. */
  advance(elapsed) {
    const end = this.model.extent[1];
    this.cut = Math.min(end, (this.cut ?? 0) + elapsed * this.speed);
    this.playing = this.cut < end;
    if (!this.playing && this.model.running) return this.follow();
    const x = this.scale(1).x(this.cut);
    if (this.chosenWindow && (x > 0.9 || x < 0)) this.pan(x - (x < 0 ? 0.1 : 0.9));
    this.changed();
  }

  /** @param {Group} group */
  toggleFold(group) {
    this.folds.set(group.key, !this.layout.slot(group).folded);
    this.changed();
  }

  /** @param {Selection | null} selection */
  select(selection) {
    const select = selection && `${selection.kind}:${selection.id}`;
    if (select !== params.get("select")) advance({ select });
    this.selection = selection;
    this.highlight = null;
    this.dispatchEvent(new Event("select"));
    this.changed();
  }

  get selectedMark() {
    return this.selection?.kind === "message" ? this.model.marks.get(Number(this.selection.id)) : undefined;
  }

  /** The links of the selected message, or of the highlighted messages. */
  get chosenLinks() {
    const { links } = this.model;
    const [highlight, selected] = [this.highlight, this.selectedMark];
    const subject = highlight ?? selected;
    if (this.#chosen?.links !== links || this.#chosen.subject !== subject) {
      const found = links.filter(
        ({ mark }) => mark && (highlight ? highlight.marks.has(mark) : mark === selected),
      );
      this.#chosen = { links, subject, found };
    }
    return this.#chosen.found;
  }

  get selectedLane() {
    return this.selection?.kind === "lane" ? this.model.lanes.get(this.selection.id) : undefined;
  }

  /** The lane that the open card is about, or the first of several. */
  get subjectLane() {
    const [[mark], [lane]] = [this.highlight?.marks ?? [], this.highlight?.lanes ?? []];
    return this.selectedMark?.lane ?? this.selectedLane ?? mark?.lane ?? lane;
  }

  /** Selects, then unfolds, scrolls and pans as far as needed. @param {Selection} selection @param {number} [t] */
  goTo(selection, t) {
    this.select(selection);
    const mark = this.selectedMark;
    this.reveal(mark?.lane ?? this.selectedLane, t ?? mark?.t);
  }

  /** @param {Lane | undefined} lane @param {number} [t] */
  reveal(lane, t) {
    if (!lane) return;
    for (let slot = this.layout.slot(lane); slot.folded; slot = this.layout.slot(lane)) {
      this.folds.set(/** @type {Group} */ (slot.item).key, false);
    }
    const x = t === undefined ? 0.5 : this.scale(1).x(t);
    if (x < 0.02 || x > 0.98) this.pan(x - 0.5);
    this.dispatchEvent(new CustomEvent("reveal", { detail: lane }));
    this.changed();
  }

  /** The index of the selection among the faults, or -1. */
  get faultIndex() {
    const [mark, lane, { faults }] = [this.selectedMark, this.selectedLane, this.model];
    if (!mark && !lane) return -1;
    /** @param {Flag | undefined} flag */
    const chosen = (flag) => flag && (flag.mark ? flag.mark === mark : flag.lane === lane);
    return chosen(faults[this.#faultIndex]) ? this.#faultIndex : faults.findIndex(chosen);
  }

  /** @param {number} way */
  nextFault(way) {
    const { faults } = this.model;
    if (!faults.length) return;
    let index = this.faultIndex + way;
    if (this.faultIndex < 0) {
      index = firstAfter(faults, this.selectedMark?.t ?? this.cut ?? -Infinity, timeOf) - (way < 0 ? 1 : 0);
    }
    this.#faultIndex = (index + faults.length) % faults.length;
    this.goTo(selectionOf(faults[this.#faultIndex]), faults[this.#faultIndex].t);
  }

  /** @param {number} way */
  nextLane(way) {
    const lanes = this.layout.slots.map((slot) => slot.item).filter((item) => item instanceof Lane);
    const here = this.selectedMark?.lane ?? this.selectedLane;
    const lane = lanes[here ? lanes.indexOf(here) + way : 0];
    if (lane) this.goTo({ kind: "lane", id: lane.id });
  }

  /** Selects the next or previous message on the selected lane, or else on the first lane. @param {number} way */
  nextMark(way) {
    const here = this.selectedMark;
    const marks = (here?.lane ?? this.selectedLane ?? this.model.agents.lanes[0])?.marks ?? [];
    const index = here ? marks.indexOf(here) + way : firstAfter(marks, this.cut ?? this.window[0], timeOf);
    if (marks[index]) this.goTo({ kind: "message", id: String(marks[index].position) });
  }

  /** Fits the window to whatever is selected. */
  focus() {
    const [start, end] = this.model.extent;
    const marks = this.highlight?.marks ?? new Set(this.selectedMark ? [this.selectedMark] : []);
    const lanes = [...(this.highlight?.lanes ?? (this.selectedLane ? [this.selectedLane] : []))];
    const times = [
      ...[...marks].map(timeOf),
      ...this.chosenLinks.map((link) => link.end),
      ...lanes.flatMap((lane) => [Math.max(start, lane.appeared), Math.min(end, lane.exited)]),
    ].sort((a, b) => a - b);
    if (times.length) this.frame(times[0], times[times.length - 1]);
  }
}
