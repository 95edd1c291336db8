// The names beside the lanes, and what each lane was doing at the cut. Only visible rows have elements.

import { counted, h, setText } from "../dom.js";
import { duration } from "../time.js";
import { countBy, firstAfter, Lane, startOf, timeOf } from "./lanes.js";

/** @import { Group, Tile } from "./lanes.js" */
/** @import { Slot } from "./layout.js" */
/** @import { Scene } from "./scene.js" */
/** @import { View } from "./view.js" */

/** @param {Lane} lane @param {number} t */
function laneAt(lane, t) {
  const tiles = lane.tilesAt(t);
  const tile = tiles.at(-1);
  if (tile) {
    const more = tiles.length > 1 ? ` and ${tiles.length - 1} more` : "";
    const doing = tile.mark ? `handling ${tile.mark.type}` : tile.phase;
    return `${doing}${more} for ${duration(t - tile.start)}${tile.inferred ? " (inferred)" : ""}`;
  }
  if (t < lane.appeared) return lane.role === "worker" ? "not created yet" : "not seen yet";
  const lost = lane.flags.find((flag) => flag.kind === "lost" && flag.t <= t);
  if (lost) return `lost ${duration(t - lost.t)} ago`;
  if (t >= lane.exited) return `${lane.spans.at(-1)?.outcome ?? "exited"} ${duration(t - lane.exited)} ago`;
  const sent = lane.marks[firstAfter(lane.marks, t, timeOf) - 1];
  /** @param {Tile[]} tiles */
  const last = (tiles) => tiles[firstAfter(tiles, t, startOf) - 1];
  const acts = [lane.handling, lane.receipts, lane.spans].flatMap((tiles) => last(tiles) ?? []);
  const [done] = acts.sort((a, b) => b.end - a.end);
  if (done && (!sent || done.end > sent.t)) {
    const verb = done.outcome === "failed" && done.mark ? "failed on" : (done.outcome ?? "ended");
    return `${[verb, done.mark?.type].filter(Boolean).join(" ")} ${duration(Math.max(0, t - done.end))} ago`;
  }
  return sent ? `sent ${sent.type} ${duration(t - sent.t)} ago` : "no activity seen";
}

/** @param {Group} group @param {number} revision @param {number} t */
function groupAt(group, revision, t) {
  const totals = group.totals(revision);
  if (group.key === "agents")
    return `${counted(totals.count("alive", t))} of ${counted(group.lanes.length)} active`;
  const counts = [totals.count("queued", t), totals.count("running", t), countBy(totals.alive[1], t)];
  return counts.map((count, i) => `${counted(count)} ${["queued", "running", "ended"][i]}`).join(", ");
}

/** @param {Lane} lane */
function isLost(lane) {
  return lane.flags.some((flag) => flag.kind === "lost");
}

/** @param {Lane | Group} item */
function describe(item) {
  if (item instanceof Lane) {
    // A narrow window cuts the name, and then only the kind says who was lost.
    if (isLost(item)) return [item.name, item.kind ? `lost · ${item.kind}` : "lost"];
    return [item.name, item.role === "worker" ? "" : item.role === "runner" ? "runner" : (item.kind ?? "")];
  }
  const sites = [...item.groups.keys()];
  const where = sites.length > 1 ? counted(sites.length, "site") : sites[0] || item.task?.site;
  return [[item.name || "no site", where].filter(Boolean).join(" · "), counted(item.lanes.length)];
}

export class Labels {
  /** @type {Map<Lane | Group, { row: HTMLElement, name: HTMLElement, note: HTMLElement, floater: HTMLElement }>} */
  #shown = new Map();
  element = h("div", { class: "labels", role: "list", "aria-label": "Lanes" });

  /** @param {View} view */
  constructor(view) {
    this.view = view;
  }

  /** @param {Scene} scene */
  update({ slots, scale, model, end }) {
    const { cut, highlight } = this.view;
    const selected = this.view.selectedLane ?? this.view.selectedMark?.lane;
    const inSight = new Set(slots.map((slot) => slot.item));
    for (const [item, { row }] of this.#shown) {
      if (inSight.has(item)) continue;
      row.remove();
      this.#shown.delete(item);
    }
    const x = cut === null ? -1 : scale.x(cut);
    const floating = cut !== null && x >= 0 && x <= scale.width;
    this.element.style.setProperty("--cut", floating ? `${x}px` : "0px");
    this.element.classList.toggle("leftward", x > scale.width - 220);
    /** @type {Element | null} */
    let previous = null;
    for (const slot of slots) {
      const { item } = slot;
      const { row, name, note, floater } = this.#shown.get(item) ?? this.#create(slot);
      if (!row.isConnected) previous ? previous.after(row) : this.element.prepend(row);
      previous = row;
      row.style.top = `${slot.y}px`;
      row.style.setProperty("--depth", String(slot.depth));
      const [title, noteText] = describe(item);
      setText(name, title);
      setText(note, noteText);
      name.title = title;
      floater.hidden = !floating;
      if (floating)
        setText(floater, item instanceof Lane ? laneAt(item, cut) : groupAt(item, model.revision, cut));
      if (item instanceof Lane) {
        const t = cut ?? end;
        row.classList.toggle("dim", !highlight?.lanes.has(item) && (t >= item.exited || t < item.appeared));
        row.classList.toggle("lost", isLost(item));
        row.classList.toggle("selected", item === selected || Boolean(highlight?.lanes.has(item)));
      } else row.firstElementChild?.setAttribute("aria-expanded", String(!slot.folded));
    }
  }

  /** @param {Slot} slot */
  #create({ item, height }) {
    const { view } = this;
    const name = h("bdi", {});
    const [note, floater] = ["note", "floater"].map((style) => h("span", { class: style }));
    const click = () =>
      item instanceof Lane ? view.select({ kind: "lane", id: item.id }) : view.toggleFold(item);
    const style = item instanceof Lane ? `lane ${height > 30 ? "tall" : height < 20 ? "thin" : ""}` : "group";
    const row = h(
      "div",
      { class: `row ${style}`, role: "listitem" },
      h("button", { click }, h("span", { class: "name" }, name), note),
      floater,
    );
    row.style.height = `${height}px`;
    const parts = { row, name, note, floater };
    this.#shown.set(item, parts);
    return parts;
  }
}
