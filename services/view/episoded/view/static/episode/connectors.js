// Lines from messages to those who took them, and to those who should have.

import { cross, dot, lines } from "./glyphs.js";
import { firstPast, timeOf } from "./lanes.js";

/** @import { Mark, Tile } from "./lanes.js" */
/** @import { Scene } from "./scene.js" */

/** More than these would be a grey wash, and slow. */
const MOST = 300;
const SAMPLE = 100;
const GOLDEN = 0x9e3779b1;
export const DASHES = [4, 3];

/**
 * Cuts a line down to the picture, since a dashed one costs by its length. Null if it passes by.
 * @param {Scene} scene @param {number[]} line
 */
function clipped({ width, height }, [x0, y0, x1, y1]) {
  let [enter, leave] = [0, 1];
  for (const [from, to, size] of [
    [x0, x1, width],
    [y0, y1, height],
  ]) {
    const [a, b] = [(-8 - from) / (to - from), (size + 8 - from) / (to - from)];
    [enter, leave] = [Math.max(enter, Math.min(a, b)), Math.min(leave, Math.max(a, b))];
  }
  return enter < leave
    ? [enter, leave].flatMap((share) => [x0 + share * (x1 - x0), y0 + share * (y1 - y0)])
    : null;
}

/** The links that touch the picture. @param {Scene} scene */
export function linksInSight({ slots, scale: { from, to }, model }) {
  const inSight = new Set(slots.map((slot) => slot.item));
  /** @type {Tile[]} */
  const found = [];
  /** @type {Tile["lane"] | null} */
  let lane = null;
  let laneInSight = false;
  for (const tile of model.links) {
    const mark = /** @type {Mark} */ (tile.mark);
    if ((mark.t < from && tile.start < from) || (mark.t > to && tile.start > to)) continue;
    // Links come lane by lane.
    if (tile.lane !== lane) {
      lane = tile.lane;
      laneInSight = inSight.has(lane);
    }
    if (laneInSight || inSight.has(mark.lane)) found.push(tile);
  }
  return found;
}

/**
 * Of too many it draws a sample, which still shows a backlog by its slant. Returns how many each line stands for.
 * @param {Scene} scene @param {Tile[]} links @param {boolean} strong
 */
export function drawConnectors(scene, links, strong) {
  const { pen, scale, colours } = scene;
  const bits = links.length > MOST ? Math.ceil(Math.log2(links.length / SAMPLE)) : 0;
  // Chosen by a hash of the position, so that the sample holds still while the window moves.
  const found = bits
    ? links.filter(({ mark }) => !(Math.imul(mark?.position ?? 0, GOLDEN) >>> (32 - bits)))
    : links;
  for (const tile of found.slice(0, MOST)) {
    const mark = /** @type {Mark} */ (tile.mark);
    const [x, y] = [scale.x(tile.start), scene.y(tile.lane)];
    const at = clipped(scene, [scale.x(mark.t), scene.y(mark.lane), x, y]);
    if (!at) continue;
    const colour = tile.outcome === "failed" ? colours.fault : strong ? colours.accent : colours.link;
    // Anyone may listen, so a bare delivery says little.
    pen.globalAlpha = (tile.outcome === "received" ? 0.3 : 1) * (strong || found.length < 150 ? 1 : 0.55);
    lines(pen, colour, [at], strong ? 2 : 1, tile.inferred ? DASHES : []);
    dot(pen, colour, x, y, 2);
    if (!strong) scene.hits.push({ what: "connector", at, tile, mark });
  }
  pen.globalAlpha = 1;
  return 2 ** bits;
}

/** A dotted line from each unconsumed message, to a cross on the lane that should have taken it. @param {Scene} scene */
export function drawMisses(scene) {
  const { pen, scale, model, colours } = scene;
  const last = firstPast(model.faults, scale.to, timeOf);
  const first = firstPast(model.faults, scale.from, timeOf);
  if (last - first > MOST / 2) return;
  for (const flag of model.faults.slice(first, last)) {
    if (flag.kind !== "unconsumed" || !flag.mark) continue;
    const candidates = model.agents.lanes.filter((lane) => lane.kind === flag.consumer);
    const lane = candidates.findLast((one) => one.born <= flag.t) ?? candidates[0];
    const [x, y] = [scale.x(flag.t), scene.y(lane ?? flag.lane)];
    const at = lane && clipped(scene, [x, scene.y(flag.lane), x, y]);
    if (!at || y === scene.y(flag.lane)) continue;
    lines(pen, colours.fault, [at], 1.5, [1.5, 3]);
    cross(pen, colours.fault, x, y, 4);
    scene.hits.push({ what: "miss", at, flag, mark: flag.mark });
  }
}
