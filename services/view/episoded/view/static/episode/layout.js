// The rows of the picture: each group and lane that is not folded away, with its place.

import { firstPast, Lane } from "./lanes.js";

/** @import { Group } from "./lanes.js" */
/** @import { Model } from "./model.js" */
/** @typedef {{ item: Lane | Group, y: number, height: number, depth: number, folded: boolean }} Slot */

const HEIGHT = { group: 24, agent: 38, loneAgent: 68, crowdedAgent: 22, worker: 13 };
const ROOMY_AGENTS = 12;
const MOST_WORKERS_OPEN = 200;

export class Layout {
  /** @type {Slot[]} */ slots = [];
  /** @type {Map<Lane | Group, Slot>} */ #slotOf = new Map();
  height = 0;

  /** @param {Model} model @param {Map<string, boolean>} folds The reader's own choices, by group. */
  constructor(model, folds) {
    const crowded = model.root.lanes.length - model.agents.lanes.length > MOST_WORKERS_OPEN;
    // Settled once, so that no lane changes its size while somebody watches.
    model.agentsAlone ??= !model.running && model.root.groups.size === 1 && model.agents.lanes.length <= 8;
    const agentHeight = model.agentsAlone ? HEIGHT.loneAgent : HEIGHT.agent;
    /** @param {Group} group @param {number} depth */
    const place = (group, depth) => {
      if (group.lanes.length) {
        group.foldedAtFirst ??= depth
          ? group.lanes.length > MOST_WORKERS_OPEN
          : crowded && group !== model.agents;
      }
      const folded = folds.get(group.key) ?? group.foldedAtFirst ?? false;
      this.#add(group, HEIGHT.group, depth, folded);
      if (folded) return;
      // A task at one site needs no heading for it.
      if (group.groups.size > 1) for (const child of group.groups.values()) place(child, depth + 1);
      else
        for (const [i, lane] of group.lanes.entries())
          this.#add(lane, heightOf(lane, i, agentHeight), depth + 1, false);
    };
    for (const group of model.root.groups.values()) if (group.lanes.length || group.task) place(group, 0);
  }

  /** @param {Lane | Group} item @param {number} height @param {number} depth @param {boolean} folded */
  #add(item, height, depth, folded) {
    const slot = { item, y: this.height, height, depth, folded };
    this.slots.push(slot);
    this.#slotOf.set(item, slot);
    this.height += height;
  }

  /** Its own slot, or that of the group in which it is folded. @param {Lane | Group | null} item @returns {Slot} */
  slot(item) {
    if (!item) return this.slots[0];
    return this.#slotOf.get(item) ?? this.slot(item instanceof Lane ? item.group : item.parent);
  }

  /** @param {number} top @param {number} bottom */
  between(top, bottom) {
    const first = firstPast(this.slots, top, (slot) => slot.y + slot.height);
    const last = firstPast(this.slots, bottom, (slot) => slot.y);
    return this.slots.slice(first, last);
  }
}

/** @param {Lane} lane @param {number} index @param {number} roomy */
function heightOf(lane, index, roomy) {
  if (lane.role === "worker") return HEIGHT.worker;
  return index < ROOMY_AGENTS ? roomy : HEIGHT.crowdedAgent;
}
