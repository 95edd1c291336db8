// Lines from messages to the agents that consumed them, and to those that should have.

import { cross, dot, lines } from "./glyphs.js";
import { firstAfter, Lane, timeOf } from "./lanes.js";

/** @import { Mark, Tile } from "./lanes.js" */
/** @import { Scene } from "./scene.js" */

/** More lines than this would be unreadable, and slow to draw. */
const MAX_CONNECTORS = 300;
const SAMPLE = 100;
const LARGEST_POOL = 8;
const HASH_MULTIPLIER = 0x9e3779b1;
export const DASHES = [4, 3];

/**
 * Clips a line to the picture, because a long dashed line is slow to draw. Null if it is wholly outside.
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
 * How many links touch the picture, and which to draw: all or, if too many, those with both lanes visible.
 * @param {Scene} scene
 */
export function linksInSight({ slots, scale: { from, to }, model }) {
  const inSight = new Uint8Array(model.lanes.size);
  for (const { item } of slots) if (item instanceof Lane) inSight[item.index] = 1;
  /** @type {Tile[][]} */
  const [touching, within] = [[], []];
  const { links, reach } = model;
  let count = 0;
  for (let i = 0, at = 0; i < links.length; i++, at += 4) {
    if (reach[at + 1] < from || reach[at] > to) continue;
    const ends = inSight[reach[at + 2]] + inSight[reach[at + 3]];
    if (ends && ++count <= MAX_CONNECTORS) touching.push(links[i]);
    if (ends === 2) within.push(links[i]);
  }
  return { count, links: count > MAX_CONNECTORS ? within : touching };
}

/**
 * If there are too many links it draws a sample, whose slant still shows a backlog. Returns how many it drew.
 * @param {Scene} scene @param {Tile[]} links @param {boolean} strong
 * @param {number} [among] The total, including links that the caller has left out.
 */
export function drawConnectors(scene, links, strong, among = links.length) {
  const { pen, scale, colours } = scene;
  const bits = among > MAX_CONNECTORS ? Math.max(0, Math.ceil(Math.log2(links.length / SAMPLE))) : 0;
  // Chosen by a hash of the position, so that the sample holds still while the window moves.
  const found = bits
    ? links.filter(({ mark }) => !(Math.imul(mark?.position ?? 0, HASH_MULTIPLIER) >>> (32 - bits)))
    : links;
  for (const tile of found.slice(0, MAX_CONNECTORS)) {
    const mark = /** @type {Mark} */ (tile.mark);
    const [x, y] = [scale.x(tile.start), scene.y(tile.lane)];
    const at = clipped(scene, [scale.x(mark.t), scene.y(mark.lane), x, y]);
    if (!at) continue;
    const colour = tile.outcome === "failed" ? colours.fault : strong ? colours.accent : colours.link;
    // A delivery that was only received is drawn faintly, because any agent may listen.
    pen.globalAlpha = (tile.outcome === "received" ? 0.3 : 1) * (strong || found.length < 150 ? 1 : 0.55);
    lines(pen, colour, [at], strong ? 2 : 1, tile.inferred ? DASHES : []);
    dot(pen, colour, x, y, 2);
    if (!strong) scene.hits.push({ what: "connector", at, tile, mark });
  }
  pen.globalAlpha = 1;
  return Math.min(MAX_CONNECTORS, found.length);
}

/** A dotted line from each unconsumed message, to a cross on the lane that should have consumed it. @param {Scene} scene */
export function drawMisses(scene) {
  const { pen, scale, model, colours } = scene;
  const last = firstAfter(model.faults, scale.to, timeOf);
  const first = firstAfter(model.faults, scale.from, timeOf);
  if (last - first > MAX_CONNECTORS / 2) return;
  /** @type {Map<string | null, Tile["lane"][]>} */
  const ofKind = new Map();
  for (const flag of model.faults.slice(first, last)) {
    if (flag.kind !== "unconsumed" || !flag.mark) continue;
    const candidates =
      ofKind.get(flag.consumer) ?? model.agents.lanes.filter((lane) => lane.kind === flag.consumer);
    ofKind.set(flag.consumer, candidates);
    // In a large pool of consumers, it is not known which member missed the message.
    if (candidates.length > LARGEST_POOL) continue;
    const lane = candidates.findLast((one) => one.appeared <= flag.t) ?? candidates[0];
    const [x, y] = [scale.x(flag.t), scene.y(lane ?? flag.lane)];
    const at = lane && clipped(scene, [x, scene.y(flag.lane), x, y]);
    if (!at || y === scene.y(flag.lane)) continue;
    lines(pen, colours.fault, [at], 1.5, [1.5, 3]);
    cross(pen, colours.fault, x, y, 4);
    scene.hits.push({ what: "miss", at, flag, mark: flag.mark });
  }
}
