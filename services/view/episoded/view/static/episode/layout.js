// The rows of the picture: each group and lane that is not folded away, with its place.

import { firstAfter, Lane } from "./lanes.js";

/** @import { Group } from "./lanes.js" */
/** @import { Model } from "./model.js" */
/** @typedef {{ item: Lane | Group, y: number, height: number, depth: number, folded: boolean }} Slot */

const HEIGHT = { group: 24, agent: 38, agentWithoutWorkers: 68, crowdedAgent: 22, worker: 13 };
const MAX_TALL_AGENT_LANES = 12;
const MAX_UNFOLDED_WORKERS = 200;

export class Layout {
  /** @type {Slot[]} */ slots = [];
  /** @type {Map<Lane | Group, Slot>} */ #slotOf = new Map();
  height = 0;

  /** @param {Model} model @param {Map<string, boolean>} folds The user's choices, by group. */
  constructor(model, folds) {
    const crowded = model.root.lanes.length - model.agents.lanes.length > MAX_UNFOLDED_WORKERS;
    // Decided only once, so that no lane changes its height while somebody watches.
    model.hasOnlyAgents ??= !model.running && model.root.groups.size === 1 && model.agents.lanes.length <= 8;
    const agentHeight = model.hasOnlyAgents ? HEIGHT.agentWithoutWorkers : HEIGHT.agent;
    /** @param {Group} group @param {number} depth */
    const place = (group, depth) => {
      if (group.lanes.length) {
        group.foldedAtFirst ??= depth
          ? group.lanes.length > MAX_UNFOLDED_WORKERS
          : crowded && group !== model.agents;
      }
      const folded = folds.get(group.key) ?? group.foldedAtFirst ?? false;
      this.#add(group, HEIGHT.group, depth, folded);
      if (folded) return;
      // A task with only one site needs no heading for the site.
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

  /** An item's own slot, or the slot of the folded group that holds it. @param {Lane | Group | null} item @returns {Slot} */
  slot(item) {
    if (!item) return this.slots[0];
    return this.#slotOf.get(item) ?? this.slot(item instanceof Lane ? item.group : item.parent);
  }

  /** @param {number} top @param {number} bottom */
  between(top, bottom) {
    const first = firstAfter(this.slots, top, (slot) => slot.y + slot.height);
    const last = firstAfter(this.slots, bottom, (slot) => slot.y);
    return this.slots.slice(first, last);
  }
}

/** @param {Lane} lane @param {number} index @param {number} tallHeight */
function heightOf(lane, index, tallHeight) {
  if (lane.role === "worker") return HEIGHT.worker;
  return index < MAX_TALL_AGENT_LANES ? tallHeight : HEIGHT.crowdedAgent;
}
