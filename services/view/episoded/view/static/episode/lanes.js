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

/** The index of the first item past `t`. @template T @param {ArrayLike<T>} items @param {number} t @param {(item: T) => number} time */
export function firstPast(items, t, time) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (time(items[middle]) > t) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** @param {ArrayLike<number>} times Sorted. @param {number} t */
export function countBy(times, t) {
  return firstPast(times, t, Number);
}

/** @param {{ t: number }} item */
export function timeOf(item) {
  return item.t;
}

/** @param {Tile} tile */
export function startOf(tile) {
  return tile.start;
}

/** Most of a campaign's lanes have nothing in most of their lists. @type {any[]} */
export const NONE = /** @type {any} */ (Object.freeze([]));

export class Lane {
  /** @type {Mark[]} */ marks = NONE;
  /** @type {Tile[]} */ spans = NONE;
  /** @type {Tile[]} */ handling = NONE;
  /** @type {Flag[]} */ flags = NONE;
  /** @type {string | null} */ kind = null;
  /** @type {string | null} */ exitEvidence = null;
  born = Infinity;
  exited = Infinity;
  /** No tile of the lane is longer, which bounds the search for those in a window. */
  longest = 0;

  /** @param {string} id Empty for messages that name no sender. @param {string} role @param {Group} group */
  constructor(id, role, group) {
    this.id = id;
    this.role = role;
    this.group = group;
  }

  get name() {
    return this.id || "(no sender)";
  }

  /** @param {Tile[]} tiles @param {number} from @param {number} to The range of those that may touch a window. */
  within(tiles, from, to) {
    return [firstPast(tiles, from - this.longest - 1, startOf), firstPast(tiles, to, startOf)];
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

  /** @param {number} revision Of the model. */
  totals(revision) {
    if (this.#known?.revision !== revision) this.#known = { revision, totals: new Totals(this.lanes) };
    return this.#known.totals;
  }
}

/** Many lanes as sorted times, from which any count at any instant is a search away. */
export class Totals {
  /** @param {Lane[]} lanes */
  constructor(lanes) {
    /** @type {number[][]} */
    const [marks, born, exited, queued, unqueued, begun, ended] = [[], [], [], [], [], [], []];
    /** @type {Flag[]} */
    this.flags = [];
    for (const lane of lanes) {
      born.push(lane.born);
      exited.push(lane.exited);
      for (const mark of lane.marks) marks.push(mark.t);
      for (const flag of lane.flags) this.flags.push(flag);
      for (const tile of lane.spans) {
        (tile.phase === "queued" ? queued : begun).push(tile.start);
        (tile.phase === "queued" ? unqueued : ended).push(tile.end);
      }
    }
    /** @param {number[]} times */
    const sorted = (times) => new Float64Array(times).sort();
    this.flags.sort((a, b) => a.t - b.t);
    this.marks = sorted(marks);
    this.alive = [sorted(born), sorted(exited)];
    this.queued = [sorted(queued), sorted(unqueued)];
    this.running = [sorted(begun), sorted(ended)];
  }

  /** @param {"alive" | "queued" | "running"} state @param {number} t */
  count(state, t) {
    return countBy(this[state][0], t) - countBy(this[state][1], t);
  }
}
