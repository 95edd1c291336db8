// Draws one frame of the lanes, and records where each thing was drawn, for hit testing.

import { parseTime } from "../time.js";
import { drawConnectors, drawMisses, linksInSight } from "./connectors.js";
import { box, dot, gapShade, lines, palette, tileGlyph, typeColour } from "./glyphs.js";
import { Lane } from "./lanes.js";
import { drawFlags, drawGroup, drawLifetime, drawMarks, drawTiles } from "./rows.js";

/** @import { Row } from "../source.js" */
/** @import { Pen } from "./glyphs.js" */
/** @import { Flag, Group, Mark, Tile } from "./lanes.js" */
/** @import { Slot } from "./layout.js" */
/** @import { View } from "./view.js" */
/**
 * @typedef {object} Hit Something that can be pointed at: a box, or for a connector a line.
 * @property {"mark" | "bar" | "tile" | "flag" | "connector" | "miss" | "task" | "gap"} what
 * @property {number[]} at Left, top, right, bottom.
 * @property {Mark} [mark]
 * @property {Tile} [tile]
 * @property {Flag} [flag]
 * @property {Row} [row]
 * @property {number} [count]
 * @property {number[]} [period]
 */

export class Scene {
  /** In the order drawn. @type {Hit[]} */ hits = [];
  /** How many messages are in bars rather than on their own. */ merged = 0;
  connectors = { drawn: 0, all: 0 };

  /** @param {Pen} pen @param {View} view @param {number} width @param {number} height @param {number} top How far it is scrolled. */
  constructor(pen, view, width, height, top) {
    this.pen = pen;
    this.view = view;
    this.model = view.model;
    this.width = width;
    this.height = height;
    this.top = top;
    this.scale = view.scale(width);
    this.layout = view.layout;
    this.slots = this.layout.between(top, top + height);
    this.colours = palette().colours;
    /** Whatever has not ended is drawn up to here. */
    this.end = view.model.extent[1];
  }

  /** The y of a slot's marks. A tall slot leaves room for labels above them. @param {Slot} slot */
  middle(slot) {
    return slot.y - this.top + slot.height / 2 + (slot.height > 30 ? 5 : 0);
  }

  /** @param {Lane | Group} item */
  y(item) {
    return this.middle(this.layout.slot(item));
  }

  draw() {
    this.#background();
    for (const slot of this.slots) {
      if (slot.item instanceof Lane) drawLifetime(this, slot, slot.item);
      else drawGroup(this, slot, slot.item);
    }
    this.#gaps();
    const lanes = this.slots.flatMap((slot) =>
      slot.item instanceof Lane ? [{ slot, lane: slot.item }] : [],
    );
    for (const { slot, lane } of lanes) drawTiles(this, slot, lane);
    const { count, links } = linksInSight(this);
    this.connectors = { drawn: drawConnectors(this, links, false, count), all: count };
    drawMisses(this);
    for (const { slot, lane } of lanes) drawMarks(this, slot, lane);
    this.#highlight(lanes);
    for (const slot of this.slots) drawFlags(this, slot);
    this.#selection();
    this.#cut();
    return this;
  }

  #background() {
    const { pen, scale, colours, width, height } = this;
    box(pen, colours.panel, 0, 0, width, height);
    if (scale.stretch) {
      const [left, right] = [scale.clamped(scale.stretch.from), scale.clamped(scale.stretch.to)];
      box(pen, colours.stretch, left, 0, right - left, height);
    }
    for (const { x } of scale.ticks()) box(pen, colours.grid, Math.round(x), 0, 1, height);
  }

  #gaps() {
    const { pen, scale } = this;
    for (const row of this.model.head.gaps) {
      const left = scale.clamped(parseTime(row.started_at, -Infinity));
      const right = Math.max(left + 3, scale.clamped(parseTime(row.ended_at, this.end)));
      if (right < 0 || left > this.width) continue;
      gapShade(pen, left, right, this.height);
      pen.fillStyle = this.colours.ink;
      if (right - left > 76) pen.fillText("capture gap", Math.max(left, 0) + 8, 12);
      this.hits.push({ what: "gap", at: [left, 0, right, this.height], row });
    }
  }

  /** @param {{ slot: Slot, lane: Lane }[]} lanes */
  #highlight(lanes) {
    const { pen, scale, view } = this;
    const { highlight } = view;
    if (!highlight) return;
    pen.globalAlpha = 0.78;
    box(pen, this.colours.panel, 0, 0, this.width, this.height);
    pen.globalAlpha = 1;
    for (const { slot, lane } of lanes) {
      for (const tile of highlight.lanes.has(lane)
        ? lane.spans.slice(...lane.within(lane.spans, scale.from, scale.to))
        : []) {
        const [left, right] = [scale.clamped(tile.start), scale.clamped(Math.min(tile.end, this.end))];
        tileGlyph(
          pen,
          tile,
          left,
          this.middle(slot),
          Math.max(2, right - left),
          Math.min(14, slot.height - 3),
        );
      }
    }
    drawConnectors(this, view.chosenLinks, true);
    for (const { slot, lane } of lanes) {
      let previous = -Infinity;
      for (const mark of lane.marks) {
        const x = scale.x(mark.t);
        if (x < -5 || x > this.width + 5 || x - previous < 2 || !highlight.marks.has(mark)) continue;
        dot(pen, typeColour(this.model.types.get(mark.type)), x, this.middle(slot), 5);
        previous = x;
      }
    }
  }

  #selection() {
    const { pen, view, colours } = this;
    const [mark, lane] = [view.selectedMark, view.selectedLane];
    pen.strokeStyle = colours.accent;
    if (mark) {
      drawConnectors(this, view.chosenLinks, true);
      pen.strokeStyle = colours.accent;
      pen.lineWidth = 2;
      pen.beginPath();
      pen.arc(this.scale.clamped(mark.t), this.y(mark.lane), 12, 0, 2 * Math.PI);
      pen.stroke();
    } else if (lane) {
      const slot = this.layout.slot(lane);
      pen.lineWidth = 1;
      pen.strokeRect(-1, slot.y - this.top + 0.5, this.width + 2, slot.height - 1);
    }
  }

  #cut() {
    const { pen, view, colours, width, height } = this;
    if (this.model.running) {
      const x = this.scale.clamped(this.end);
      lines(pen, colours.running, [[x, 0, x, height]], 1.5);
    }
    if (view.cut === null) return;
    const x = this.scale.clamped(view.cut);
    // Everything after the cut is faded, and during a replay almost hidden.
    pen.globalAlpha = view.playing ? 0.88 : 0.5;
    box(pen, colours.panel, x, 0, width - x, height);
    pen.globalAlpha = 1;
    box(pen, colours.accent, x - 1, 0, 2, height);
  }

  /** What is drawn at a point. A flag or mark wins over a tile, and a tile over a line. @param {number} x @param {number} y */
  find(x, y) {
    const rank = { flag: 0, mark: 1, bar: 1, tile: 2, task: 2, miss: 3, connector: 3, gap: 4 };
    /** @param {Hit} hit */
    const score = ({ what, at: [x0, y0, x1, y1] }) => {
      if (what === "connector" || what === "miss") {
        const along = ((x - x0) * (x1 - x0) + (y - y0) * (y1 - y0)) / ((x1 - x0) ** 2 + (y1 - y0) ** 2 || 1);
        const share = Math.max(0, Math.min(1, along));
        const off = Math.hypot(x - x0 - share * (x1 - x0), y - y0 - share * (y1 - y0));
        return off > 4 ? Infinity : rank[what] * 1e4 + off;
      }
      const inside = x >= x0 - 2 && x <= x1 + 2 && y >= y0 - 2 && y <= y1 + 2;
      return inside
        ? rank[what] * 1e4 + Math.hypot(Math.min(5, Math.abs(x - (x0 + x1) / 2)), y - (y0 + y1) / 2)
        : Infinity;
    };
    let [best, least] = [/** @type {Hit | null} */ (null), Infinity];
    for (const hit of this.hits) if (score(hit) < least) [best, least] = [hit, score(hit)];
    return best;
  }
}
