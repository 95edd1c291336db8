// What is drawn within one row. The cost depends on the width in pixels, not on the number of items.

import { parseTime } from "../time.js";
import { box, dot, flagGlyph, lines, tileGlyph, typeColour } from "./glyphs.js";
import { countBy, firstAfter, Lane, timeOf } from "./lanes.js";
import { FAULTS } from "./model.js";

/** @import { Group, Totals } from "./lanes.js" */
/** @import { Pen } from "./glyphs.js" */
/** @import { Slot } from "./layout.js" */
/** @import { Scale } from "./scale.js" */
/** @import { Scene } from "./scene.js" */

/** Marks closer than this many pixels merge into a bar. */
const MIN_MARK_DISTANCE = 5;

/** @param {Scene} scene @param {Slot} slot @param {Lane} lane */
export function drawLifetime(scene, slot, lane) {
  const { pen, scale, colours } = scene;
  const y = Math.round(scene.middle(slot));
  const [appeared, exited] = [scale.clamped(lane.appeared), scale.clamped(Math.min(lane.exited, scene.end))];
  if (slot.height > 20) box(pen, colours.grid, 0, slot.y - scene.top + slot.height - 1, scene.width, 1);
  box(pen, colours.alive, appeared, y - 1, Math.max(0, exited - appeared), 2);
  if (lane.role !== "worker") box(pen, colours.alive, appeared - 1, y - 5, 2, 10);
  if (lane.exited === Infinity) return;
  const x = scale.clamped(lane.exited);
  box(pen, colours.grid, x, y, scene.width - x, 1);
  if (lane.role !== "worker") box(pen, colours.muted, x - 1, y - 6, 2, 12);
}

/** @param {Scene} scene @param {Slot} slot @param {Lane} lane */
export function drawTiles(scene, slot, lane) {
  const { pen, scale } = scene;
  const [y, height] = [scene.middle(slot), Math.min(14, slot.height - 3)];
  for (const tiles of [lane.spans, lane.handling]) {
    let covered = -Infinity;
    const [first, last] = lane.within(tiles, scale.from, scale.to);
    for (let i = first; i < last; i++) {
      const tile = tiles[i];
      const end = Math.min(tile.end, scene.end);
      if (end < scale.from || (end <= covered && tile.outcome !== "failed")) continue;
      const left = scale.clamped(tile.start);
      const width = Math.max(2, scale.clamped(end) - left);
      tileGlyph(pen, tile, left, y, width > 6 ? width - 1 : width, height);
      scene.hits.push({ what: "tile", at: [left, y - height / 2, left + width, y + height / 2], tile });
      covered = tile.phase === "queued" ? covered : scale.time(left + width + 1);
    }
  }
}

/** @param {Scene} scene @param {Slot} slot @param {Lane} lane */
export function drawMarks(scene, slot, lane) {
  const { pen, scale, model } = scene;
  const [{ marks }, y] = [lane, scene.middle(slot)];
  const last = firstAfter(marks, scale.time(scene.width + MIN_MARK_DISTANCE), timeOf);
  let [written, writtenTo] = ["", -Infinity];
  for (let i = firstAfter(marks, scale.time(-MIN_MARK_DISTANCE), timeOf), next = 0; i < last; i = next) {
    const mark = marks[i];
    const x = scale.x(mark.t);
    next = Math.max(i + 1, firstAfter(marks, scale.time(x + MIN_MARK_DISTANCE), timeOf));
    const count = next - i;
    const colour = typeColour(model.types.get(mark.type));
    if (count === 1) {
      dot(pen, colour, x, y, 4);
      scene.hits.push({ what: "mark", at: [x - 4, y - 5, x + 4, y + 5], mark });
    } else {
      const half = Math.min(slot.height / 2 - 1, 11, 4 + Math.log2(count) * 1.2);
      box(pen, colour, x - 2, y - half, 4, 2 * half);
      const period = [mark.t, marks[next - 1].t];
      scene.hits.push({ what: "bar", at: [x - 2, y - half, x + 2, y + half], mark, count, period });
      scene.merged += count;
    }
    if (slot.height > 30 && mark.type !== written && x >= 0 && x > writtenTo) {
      const words = mark.type.slice(0, 32);
      const width = pen.measureText(words).width;
      const left = Math.max(2, Math.min(x - 4, scene.width - width - 2));
      if (left < writtenTo - 4) continue;
      // The outline keeps a label readable where a connector crosses it.
      pen.strokeStyle = scene.colours.panel;
      pen.lineWidth = 3;
      pen.strokeText(words, left, y - 16);
      pen.fillText(words, left, y - 16);
      [written, writtenTo] = [mark.type, left + width + 10];
    }
  }
}

/** @param {Scene} scene @param {Slot} slot */
export function drawFlags(scene, slot) {
  const { pen, scale } = scene;
  const { item } = slot;
  const flags =
    item instanceof Lane ? item.flags : slot.folded ? item.totals(scene.model.revision).flags : [];
  const [y, size] = [scene.middle(slot), slot.height < 20 ? 6 : 8];
  const last = firstAfter(flags, scale.time(scene.width + size), timeOf);
  for (let i = firstAfter(flags, scale.time(-size), timeOf), next = 0; i < last; i = next) {
    next = Math.max(i + 1, firstAfter(flags, scale.time(scale.x(flags[i].t) + size * 1.5), timeOf));
    // Where flags overlap, a fault is drawn rather than a less serious flag.
    let shown = i;
    while (shown < next && !FAULTS.has(flags[shown].kind)) shown++;
    const flag = flags[shown < next ? shown : i];
    const x = scale.x(flag.t);
    flagGlyph(pen, flag.kind, x, y, size);
    scene.hits.push({ what: "flag", at: [x - size, y - size, x + size, y + size], flag, count: next - i });
  }
}

/** @param {Scene} scene @param {Slot} slot @param {Group} group */
export function drawGroup(scene, slot, group) {
  const { pen, scale, colours } = scene;
  const [top, y] = [slot.y - scene.top, scene.middle(slot)];
  pen.globalAlpha = 0.75;
  box(pen, colours.page, 0, top, scene.width, slot.height);
  pen.globalAlpha = 1;
  box(pen, colours.line, 0, top + slot.height - 1, scene.width, 1);
  if (slot.folded) {
    const totals = group.totals(scene.model.revision);
    drawTotals(pen, scale, totals, scene.end, top + 2, slot.height - 3, colours);
    scene.merged += countBy(totals.marks, scale.to) - countBy(totals.marks, scale.from);
  }
  if (!group.task) return;
  const left = scale.clamped(parseTime(group.task.created_at, Infinity));
  const right = scale.clamped(parseTime(group.task.ended_at, scene.end));
  if (right < left) return;
  scene.hits.push({ what: "task", at: [left, top + 4, right, top + slot.height - 4], row: group.task });
  if (slot.folded) return;
  const bracket = (group.task.ended_at ? [left, right] : [left]).map((x) => [x, y - 5, x, y + 5]);
  lines(pen, colours.muted, [[left, y, right, y], ...bracket], 1.5);
  const words = `task ${group.task.status}`;
  const [x, width] = [Math.max(left, 0) + 10, pen.measureText(words).width + 10];
  if (right < x + width + 4) return;
  box(pen, colours.page, x, y - 7, width, 14);
  pen.fillStyle = colours.ink;
  pen.fillText(words, x + 5, y);
}

/**
 * Many lanes in one strip: running and queued work stacked, and the rate of messages over it.
 * @param {Pen} pen @param {Scale} scale @param {Totals} totals @param {number} end
 * @param {number} top @param {number} height @param {Scene["colours"]} colours
 */
export function drawTotals(pen, scale, totals, end, top, height, colours) {
  const step = 4;
  const columns = Math.min(Math.ceil(scale.width / step), Math.ceil(scale.x(end) / step));
  const edges = Array.from({ length: Math.max(0, columns) + 1 }, (_, i) => scale.time(i * step));
  const [sent, queued, unqueued, begun, ended] = [totals.marks, ...totals.queued, ...totals.running].map(
    (times) => edges.map((t) => countBy(times, t)),
  );
  const starts = edges.slice(1);
  const marks = starts.map((_, i) => sent[i + 1] - sent[i]);
  // Work that is shorter than a column still shows in it.
  const running = starts.map((_, i) => begun[i] - ended[i] || Math.min(1, begun[i + 1] - begun[i]));
  const work = running.map((count, i) => count + queued[i] - unqueued[i]);
  const [maxWork, maxMarks] = [Math.max(1, ...work), Math.max(1, ...marks)];
  /** @param {string} colour @param {number} width @param {number[]} shares */
  const chart = (colour, width, shares) => {
    pen.fillStyle = colour;
    shares.forEach((share, i) => {
      const tall = Math.ceil(share * height);
      if (tall) pen.fillRect(i * step, top + height - tall, width, tall);
    });
  };
  const shareOf = (/** @type {number} */ count) => count / maxWork;
  chart(colours.queued, step, work.map(shareOf));
  chart(colours.running, step, running.map(shareOf));
  chart(
    colours.accent,
    step - 1,
    marks.map((count) => count && 0.15 + (0.85 * count) / maxMarks),
  );
}
