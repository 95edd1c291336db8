// The time axis, and above it the overview of the whole episode.

import { clock, day, parseTime } from "../time.js";
import { box, FONT, flagGlyph, freshPen, gapShade, palette } from "./glyphs.js";
import { firstAfter, timeOf } from "./lanes.js";
import { drawTotals } from "./rows.js";
import { Scale } from "./scale.js";

/** @import { Pen } from "./glyphs.js" */
/** @import { View } from "./view.js" */

const AXIS_HEIGHT = 34;
const OVERVIEW_HEIGHT = 34;
const DAY = 86_400_000;

/** @param {HTMLCanvasElement} canvas @param {View} view @param {Scale} scale */
export function drawAxis(canvas, view, scale) {
  const pen = freshPen(canvas, scale.width, AXIS_HEIGHT);
  const { colours } = palette();
  if (scale.stretch) {
    const [left, right] = [Math.max(0, scale.x(scale.stretch.from)), scale.clamped(scale.stretch.to)];
    box(pen, colours.stretch, left, 0, right - left, AXIS_HEIGHT);
    pen.fillStyle = colours.accent;
    const factor = `stretched ×${scale.stretch.factor.toFixed(scale.stretch.factor < 10 ? 1 : 0)}`;
    const words = [`messages, ${factor}`, factor].find(
      (one) => pen.measureText(one).width + 12 < right - left,
    );
    if (words && (left > 0 || right < scale.width)) pen.fillText(words, left + 6, 9);
    for (const x of [left, right]) if (x > 0) box(pen, colours.accent, x, 0, 1, AXIS_HEIGHT);
  }
  let [shownDay, labelledTo] = [day(scale.from), -Infinity];
  for (const { t, x, step } of scale.ticks()) {
    if (x < labelledTo) continue;
    box(pen, colours.muted, Math.round(x), AXIS_HEIGHT - 14, 1, 14);
    const words = step >= DAY || day(t) !== shownDay ? day(t) : clock(t, step);
    const right = x + pen.measureText(words).width + 4;
    if (right < scale.width) pen.fillText(words, x + 4, AXIS_HEIGHT - 9);
    [shownDay, labelledTo] = [day(t), right];
  }
  if (view.model.running) tag(pen, scale, view.model.extent[1], "now", colours.running);
  if (view.cut !== null) tag(pen, scale, view.cut, clock(view.cut), colours.accent);
}

/** @param {Pen} pen @param {Scale} scale @param {number} t @param {string} words @param {string} colour */
function tag(pen, scale, t, words, colour) {
  const x = scale.x(t);
  if (x < 0 || x > scale.width) return;
  pen.font = `bold 11px ${FONT}`;
  const width = pen.measureText(words).width + 12;
  const left = Math.max(0, Math.min(scale.width - width, x - width / 2));
  box(pen, colour, x - 1, 0, 2, AXIS_HEIGHT);
  box(pen, colour, left, 0, width, 17);
  pen.fillStyle = palette().colours.panel;
  pen.fillText(words, left + 6, 9);
}

/** The overview's scale is never stretched, so that it shows the true proportions. @param {View} view @param {number} width */
export function overviewScale(view, width) {
  const [start, end] = view.model.extent;
  const margin = (end - start) * 0.02;
  return new Scale([start - margin, end + margin], width, null);
}

/** @param {HTMLCanvasElement} canvas @param {View} view @param {number} width */
export function drawOverview(canvas, view, width) {
  const pen = freshPen(canvas, width, OVERVIEW_HEIGHT);
  const [{ colours }, { model }, scale] = [palette(), view, overviewScale(view, width)];
  const end = model.extent[1];
  const { stretch } = view;
  if (stretch) {
    const [left, right] = [scale.x(stretch.from), scale.x(stretch.to)];
    box(pen, colours.stretch, left, 0, right - left, OVERVIEW_HEIGHT);
    for (const x of [left, right]) box(pen, colours.alive, x, 0, 1, OVERVIEW_HEIGHT);
  }
  drawTotals(pen, scale, model.root.totals(model.revision), end, 12, OVERVIEW_HEIGHT - 12, colours);
  for (const gap of model.head.gaps) {
    const left = scale.clamped(parseTime(gap.started_at, -Infinity));
    gapShade(pen, left, Math.max(left + 2, scale.clamped(parseTime(gap.ended_at, end))), OVERVIEW_HEIGHT);
  }
  if (view.chosenWindow) {
    const [left, right] = view.window.map((t) => scale.clamped(t));
    pen.globalAlpha = 0.65;
    box(pen, colours.page, 0, 0, left, OVERVIEW_HEIGHT);
    box(pen, colours.page, right, 0, width - right, OVERVIEW_HEIGHT);
    pen.globalAlpha = 1;
    pen.strokeStyle = colours.accent;
    pen.lineWidth = 2;
    pen.strokeRect(left, 1, Math.max(1, right - left), OVERVIEW_HEIGHT - 2);
  }
  const { faults } = model;
  for (let i = 0; i < faults.length; ) {
    const x = scale.x(faults[i].t);
    flagGlyph(pen, faults[i].kind, x, 7, 5);
    i = Math.max(i + 1, firstAfter(faults, scale.time(x + 12), timeOf));
  }
  if (view.cut !== null) box(pen, colours.accent, scale.x(view.cut) - 1, 0, 2, OVERVIEW_HEIGHT);
}
