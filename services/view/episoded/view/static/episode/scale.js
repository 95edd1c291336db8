// Maps time to pixels. One period may be stretched, so that a minute of messages can be read beside hours of jobs.

import { nextRoundTime } from "../time.js";

/** @typedef {{ from: number, to: number, factor: number }} Stretch */

const BUSY_SHARE = 0.9;
const BUSY_WIDTH = 0.5;
const SECOND = 1000;
const STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map((n) => n * SECOND),
  ...[1, 2, 3, 6, 12, 24, 48, 168, 720, 8760].map((n) => n * 3600 * SECOND),
];

/** The shortest period that holds nearly all the messages, widened to include nearby ones. @param {Float64Array} times Sorted. */
export function busyPeriod(times) {
  if (times.length < 5) return null;
  const held = Math.ceil(times.length * BUSY_SHARE) - 1;
  let first = 0;
  for (let i = 1; i + held < times.length; i++) {
    if (times[i + held] - times[i] < times[first + held] - times[first]) first = i;
  }
  let last = first + held;
  const [from, to] = [times[first], times[last]];
  while (first > 0 && times[first - 1] >= 2 * from - to) first--;
  while (last + 1 < times.length && times[last + 1] <= 2 * to - from) last++;
  const margin = (times[last] - times[first]) * 0.04;
  return margin > 0 ? [times[first] - margin, times[last] + margin] : null;
}

/** @param {number[] | null} busy @param {number[]} extent @returns {Stretch | null} */
export function stretchFor(busy, [start, end]) {
  if (!busy) return null;
  const length = busy[1] - busy[0];
  const factor = ((end - start - length) / length) * (BUSY_WIDTH / (1 - BUSY_WIDTH));
  return factor > 1.5 ? { from: busy[0], to: busy[1], factor } : null;
}

/** A time's place on the axis, allowing for the stretch. @param {Stretch | null} stretch @param {number} t */
export function warp(stretch, t) {
  if (!stretch || t <= stretch.from) return t;
  return t + (Math.min(t, stretch.to) - stretch.from) * (stretch.factor - 1);
}

/** @param {Stretch | null} stretch @param {number} u */
export function unwarp(stretch, u) {
  if (!stretch || u <= stretch.from) return u;
  const extra = (stretch.to - stretch.from) * (stretch.factor - 1);
  return u >= stretch.to + extra ? u - extra : stretch.from + (u - stretch.from) / stretch.factor;
}

export class Scale {
  /** @param {number[]} window @param {number} width @param {Stretch | null} stretch */
  constructor([from, to], width, stretch) {
    this.from = from;
    this.to = to;
    this.width = width;
    this.stretch = stretch;
    this.origin = warp(stretch, from);
    this.density = width / (warp(stretch, to) - this.origin);
  }

  /** @param {number} t */
  x(t) {
    return (warp(this.stretch, t) - this.origin) * this.density;
  }

  /** The x of a time, limited to just outside the picture. @param {number} t */
  clamped(t) {
    return Math.max(-20, Math.min(this.width + 20, this.x(t)));
  }

  /** @param {number} x */
  time(x) {
    return unwarp(this.stretch, this.origin + x / this.density);
  }

  /** The axis ticks: round times in the chosen zone, far enough apart for their labels. */
  ticks() {
    const edges = this.stretch ? [this.stretch.from, this.stretch.to] : [];
    const bounds = [this.from, ...edges.filter((t) => t > this.from && t < this.to), this.to];
    const ticks = [];
    for (let i = 1; i < bounds.length; i++) {
      const [from, to] = [bounds[i - 1], bounds[i]];
      const pixels = this.x(to) - this.x(from);
      if (pixels < 40) continue;
      const least = ((to - from) / pixels) * 84;
      const step = STEPS.find((one) => one >= least) ?? Math.ceil(least);
      for (let t = nextRoundTime(from - 0.5, step); t < to; t = nextRoundTime(t, step)) {
        const x = this.x(t);
        if (x - (ticks.at(-1)?.x ?? -Infinity) >= 64) ticks.push({ t, x, step });
      }
    }
    return /** @type {{ t: number, x: number, step: number }[]} */ (ticks);
  }
}
