// Lines from messages to those who took them, and to those who should have.

import { cross, dot, lines } from "./glyphs.js";
import { firstPast, timeOf } from "./lanes.js";

/** @import { Mark, Tile } from "./lanes.js" */
/** @import { Scene } from "./scene.js" */

/** More than these would be a grey wash, and slow. */
const MOST = 500;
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

/**
 * Returns false, having drawn nothing, if there are too many.
 * @param {Scene} scene @param {(mark: Mark) => boolean} wanted @param {boolean} strong
 */
export function drawConnectors(scene, wanted, strong) {
  const { pen, scale, colours } = scene;
  const inSight = new Set(scene.slots.map((slot) => slot.item));
  /** @type {{ tile: Tile, mark: Mark }[]} */
  const found = [];
  /** @type {Tile["lane"] | null} */
  let lane = null;
  let laneInSight = false;
  for (const tile of scene.model.links) {
    const mark = /** @type {Mark} */ (tile.mark);
    if ((mark.t < scale.from && tile.start < scale.from) || (mark.t > scale.to && tile.start > scale.to))
      continue;
    // Links come lane by lane.
    if (tile.lane !== lane) [lane, laneInSight] = [tile.lane, inSight.has(tile.lane)];
    if (!wanted(mark) || !(laneInSight || inSight.has(mark.lane))) continue;
    if (found.push({ tile, mark }) > MOST) return false;
  }
  for (const { tile, mark } of found) {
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
  return true;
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
