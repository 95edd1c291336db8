// Lanes, and the groups that hold them. Both only ever grow at the end, so nothing reshuffles.

/** @import { Row } from "../source.js" */
/**
 * @typedef {object} Mark A message.
 * @property {number} position
 * @property {number} t
 * @property {Lane} lane
 * @property {string} type
 *
 * @typedef {object} Tile A span. With a mark it is a consumption, and the end of a connector.
 * @property {Lane} lane
 * @property {number} start
 * @property {number} end Infinity while it lasts.
 * @property {string} phase
 * @property {string | null} outcome
 * @property {Mark | null} mark
 * @property {boolean} inferred
 *
 * @typedef {object} Flag A verdict other than consumed, a failed job or a lost agent.
 * @property {number} t
 * @property {string} kind
 * @property {Lane} lane
 * @property {Mark | null} mark
 * @property {string | null} consumer
 * @property {string | null} alert
 */

/** The index of the first item after `t`. @template T @param {ArrayLike<T>} items @param {number} t @param {(item: T) => number} time */
export function firstAfter(items, t, time) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (time(items[middle]) > t) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The same search on an array of times. It is a separate function because it is the hottest loop. @param {Float64Array} times @param {number} t */
export function countBy(times, t) {
  let low = 0;
  let high = times.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (times[middle] > t) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** @param {{ t: number }} item */
export function timeOf(item) {
  return item.t;
}

/** @param {Tile} tile */
export function startOf(tile) {
  return tile.start;
}

/** Most of a campaign's lanes have nothing in most of their lists, and share this one. Never add to it. @type {any[]} */
export const NONE = [];

export class Lane {
  /** @type {Mark[]} */ marks = NONE;
  /** @type {Tile[]} */ spans = NONE;
  /** @type {Tile[]} */ handling = NONE;
  /** Messages that it received, and is not known to have handled. @type {Tile[]} */ receipts = NONE;
  /** @type {Flag[]} */ flags = NONE;
  /** @type {string | null} */ kind = null;
  /** @type {string | null} */ exitEvidence = null;
  appeared = Infinity;
  exited = Infinity;
  /** The length of the longest tile, which bounds the search for the tiles in a window. */
  longest = 0;

  /** @param {string} id Empty for messages that name no sender. @param {string} role @param {Group} group
   * @param {number} index In order of appearance. */
  constructor(id, role, group, index) {
    this.index = index;
    this.id = id;
    this.role = role;
    this.group = group;
  }

  get name() {
    return this.id || "(no sender)";
  }

  /** @param {Tile[]} tiles @param {number} from @param {number} to Returns the index range of the tiles that may touch a window. */
  within(tiles, from, to) {
    return [firstAfter(tiles, from - this.longest - 1, startOf), firstAfter(tiles, to, startOf)];
  }

  /** @param {number} t */
  tilesAt(t) {
    return [this.spans, this.handling].flatMap((tiles) =>
      tiles.slice(...this.within(tiles, t, t)).filter((tile) => tile.end > t),
    );
  }
}

export class Group {
  /** @type {Map<string, Group>} */ groups = new Map();
  /** All below it, at any depth. @type {Lane[]} */ lanes = [];
  /** @type {Row | null} */ task = null;
  /** As it was first shown. @type {boolean | undefined} */ foldedAtFirst;
  /** @type {{ revision: number, totals: Totals } | null} */ #known = null;

  /** @param {string} key @param {string} name @param {Group | null} parent */
  constructor(key, name, parent) {
    this.key = key;
    this.name = name;
    this.parent = parent;
  }

  /** @param {string} key @param {string} name */
  child(key, name) {
    const group = this.groups.get(key) ?? new Group(this.parent ? `${this.key}/${key}` : key, name, this);
    this.groups.set(key, group);
    return group;
  }

  /** @param {Lane} lane */
  add(lane) {
    this.lanes.push(lane);
    this.parent?.add(lane);
  }

  /** @param {number} revision The model's revision. */
  totals(revision) {
    if (this.#known?.revision !== revision) this.#known = { revision, totals: new Totals(this.lanes) };
    return this.#known.totals;
  }
}

/** The times of many lanes, sorted, so that a count at any instant takes one binary search. */
export class Totals {
  /** @type {Float64Array[] | undefined} */ #alive;

  /** @param {Lane[]} lanes */
  constructor(lanes) {
    this.lanes = lanes;
    /** @type {Flag[]} */
    this.flags = [];
    let [markCount, spanCount] = [0, 0];
    for (const lane of lanes) {
      markCount += lane.marks.length;
      spanCount += lane.spans.length;
    }
    // Queued spans fill these from the front, and the others from the back.
    const [marks, starts, ends] = [markCount, spanCount, spanCount].map((count) => new Float64Array(count));
    let queued = 0;
    for (const lane of lanes) {
      for (let i = 0; i < lane.marks.length; i++) marks[--markCount] = lane.marks[i].t;
      for (let i = 0; i < lane.flags.length; i++) this.flags.push(lane.flags[i]);
      for (let i = 0; i < lane.spans.length; i++) {
        const tile = lane.spans[i];
        const at = tile.phase === "queued" ? queued++ : --spanCount;
        starts[at] = tile.start;
        ends[at] = tile.end;
      }
    }
    this.flags.sort((a, b) => a.t - b.t);
    this.marks = marks.sort();
    this.queued = [starts, ends].map((times) => times.subarray(0, queued).sort());
    this.running = [starts, ends].map((times) => times.subarray(queued).sort());
  }

  get alive() {
    this.#alive ??= /** @type {const} */ (["appeared", "exited"]).map((edge) =>
      Float64Array.from(this.lanes, (lane) => lane[edge]).sort(),
    );
    return this.#alive;
  }

  /** @param {"alive" | "queued" | "running"} state @param {number} t */
  count(state, t) {
    return countBy(this[state][0], t) - countBy(this[state][1], t);
  }
}
