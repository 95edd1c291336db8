// One episode in memory, built from the parts that the daemon sends.

import { parseTime } from "../time.js";
import { Group, Lane, NONE } from "./lanes.js";

/** @import { Row } from "../source.js" */
/** @import { Flag, Mark, Tile } from "./lanes.js" */

export const FAULTS = new Set(["unconsumed", "unexpected", "failed", "lost"]);

/** @param {number | null} microseconds @param {number} absent */
function ms(microseconds, absent) {
  return microseconds === null ? absent : microseconds / 1000;
}

/** @template T @param {T[]} list @param {T} item */
function added(list, item) {
  // push() would reserve spare capacity, which adds up over the many lanes of a campaign.
  if (list.length < 2) return list.length ? [list[0], item] : [item];
  list.push(item);
  return list;
}

export class Model {
  revision = 0;
  /** The log position of the newest message in the model. */
  position = 0;
  /** The daemon's clock minus this browser's. */
  skew = 0;
  /** While the daemon is out of reach, the present stops here. @type {number | null} */ lostAt = null;
  /** The latest time in any mark or span. */
  last = -Infinity;
  /** Whether it was first shown with only a few agents. @type {boolean | undefined} */
  hasOnlyAgents;
  root = new Group("", "", null);
  agents = this.root.child("agents", "Agents");
  /** @type {Map<string, Lane>} */ lanes = new Map();
  /** @type {Map<number, Mark>} */ marks = new Map();
  /** In order of appearance, which fixes their colours. @type {Map<string, { index: number, count: number }>} */
  types = new Map();
  /** @type {Tile[]} */ links = [];
  /** Each link's first and last time and two lanes, packed, because every frame runs through them all. */
  reach = new Float64Array();
  /** In order of time. @type {Flag[]} */ faults = [];
  /** @type {Record<string, any>} */ parts = {
    lanes: [],
    spans: [],
    links: [],
    verdicts: [],
    account: { stages: [], missing: [], lost: [], counts: [], unknown: [], gaps: [] },
  };
  /** The parts held. @type {Record<string, string>} */ digests = {};
  /** Parts that name messages which have not come yet. @type {Set<string>} */ #early = new Set();
  /** @type {Flag[]} */ #failedSpans = [];

  /** @param {Row} head */
  constructor(head) {
    this.head = head;
    this.#takeHead(head);
  }

  get running() {
    return this.head.episode.live && ["running", "draining"].includes(this.head.episode.status);
  }

  /** @returns {[number, number]} */
  get extent() {
    const start = parseTime(this.head.episode.started_at, 0);
    const end = Math.max(this.last, parseTime(this.head.episode.last_activity_at, start));
    return [start, Math.max(end, start + 1000, this.running ? (this.lostAt ?? Date.now()) + this.skew : end)];
  }

  /** @param {string} name @param {any} content @param {string} digest */
  take(name, content, digest) {
    if (!content) return;
    this.parts[name] = content;
    this.digests[name] = digest;
    if (name === "head") this.#takeHead(content);
    if (name === "lanes") this.#takeLanes(content);
    if (name === "lanes" || name === "spans") this.#takeSpans(this.parts.spans);
    if (name === "lanes" && this.#early.has("consumers")) this.#takeLinks(this.parts.links);
    if (name === "links") this.#takeLinks(content);
    else if (name !== "account") this.#flag();
    this.revision++;
  }

  /** @param {Row} content @param {boolean} whole Whether it replaces all marks, instead of adding to them. */
  takeMarks({ groups, through }, whole) {
    if (whole) {
      this.marks.clear();
      for (const lane of this.lanes.values()) lane.marks = NONE;
      for (const type of this.types.values()) type.count = 0;
    }
    /** @type {Set<Lane>} */
    const touched = new Set();
    /** @param {Row} group */
    const earliest = (group) =>
      group.sent_at.reduce((/** @type {number} */ a, /** @type {number} */ b) => Math.min(a, b));
    for (const group of groups) group.earliest = earliest(group);
    for (const group of groups.sort(
      (/** @type {Row} */ a, /** @type {Row} */ b) => a.earliest - b.earliest,
    )) {
      const lane = this.#lane(group.sender ?? "", { role: "agent" });
      const type = group.msg_type ?? "(no type)";
      const tally = this.types.get(type) ?? { index: this.types.size, count: 0 };
      this.types.set(type, tally);
      touched.add(lane);
      lane.appeared = Math.min(lane.appeared, group.earliest / 1000);
      for (let i = 0; i < group.position.length; i++) {
        const mark = { position: group.position[i], t: group.sent_at[i] / 1000, lane, type };
        if (!whole && this.marks.has(mark.position)) continue;
        this.marks.set(mark.position, mark);
        lane.marks = added(lane.marks, mark);
        this.last = Math.max(this.last, mark.t);
        tally.count++;
      }
    }
    for (const lane of touched) lane.marks.sort((a, b) => a.t - b.t || a.position - b.position);
    this.position = whole ? through : Math.max(this.position, through);
    if (whole || this.#early.has("links")) this.#takeLinks(this.parts.links);
    if (whole || this.#early.has("verdicts")) this.#flag();
    this.revision++;
  }

  /** @param {string} id @param {Row} about Used only if the lane is new. */
  #lane(id, about) {
    let lane = this.lanes.get(id);
    if (!lane) {
      about.group ??= about.role === "worker" ? this.#workersOf(about) : this.agents;
      lane = new Lane(id, about.role, about.group, this.lanes.size);
      lane.group.add(lane);
      this.lanes.set(id, lane);
    }
    return lane;
  }

  /** @param {string | null} id */
  taskGroup(id) {
    return id === null ? this.root.child("workers", "Workers") : this.root.child(`task ${id}`, `Task ${id}`);
  }

  /** @param {Row} about */
  #workersOf({ task_id, site }) {
    const group = this.taskGroup(task_id);
    const place = site ?? group.task?.site ?? "";
    return group.child(place, place);
  }

  /** @param {Row} head */
  #takeHead(head) {
    this.head = head;
    for (const task of head.tasks) this.taskGroup(task.task_id).task = task;
  }

  /** @param {Row[]} groups */
  #takeLanes(groups) {
    /** By the lanes' numbers, which run from 1. @type {[Row, number][]} */
    const ordered = new Array(groups.reduce((sum, group) => sum + group.lane.length, 1));
    for (const group of groups) {
      for (let i = 0; i < group.lane.length; i++) ordered[group.lane[i]] = [group, i];
    }
    ordered.forEach(([group, i]) => {
      const lane = this.#lane(group.participant_id[i], group);
      if (lane.role !== "worker" && group.role !== "worker") lane.role = group.role;
      lane.kind = group.kind;
      lane.appeared = ms(group.born_at[i], -Infinity);
      lane.exited = ms(group.exited_at[i], Infinity);
      lane.exitEvidence = group.exit_evidence;
    });
  }

  /** @param {Row[]} groups */
  #takeSpans(groups) {
    for (const lane of this.lanes.values()) lane.spans = NONE;
    this.#failedSpans = [];
    for (const { phase, outcome, participant_id, started_at, ended_at } of groups) {
      for (let i = 0; i < started_at.length; i++) {
        const lane = this.lanes.get(participant_id[i]);
        if (!lane) continue;
        const start = started_at[i] / 1000;
        const end = Math.max(start, ms(ended_at[i], Infinity));
        lane.spans = added(lane.spans, { lane, start, end, phase, outcome, mark: null, inferred: false });
        lane.longest = Math.max(lane.longest, end - start);
        const t = end < Infinity ? end : start;
        this.last = Math.max(this.last, t);
        if (outcome === "failed") {
          this.#failedSpans.push({ t, kind: "failed", lane, mark: null, consumer: null, alert: null });
        }
      }
    }
    for (const lane of this.lanes.values()) sortTiles(lane.spans);
  }

  /** @param {Row[]} groups */
  #takeLinks(groups) {
    this.#early.delete("links");
    this.#early.delete("consumers");
    for (const lane of this.lanes.values()) lane.handling = lane.receipts = NONE;
    this.links = [];
    for (const { consumer, evidence, outcome, position, consumed_at, finished_at } of groups) {
      const lane = this.lanes.get(consumer);
      if (!lane) {
        this.#early.add("consumers");
        continue;
      }
      const inferred = evidence !== "recorded";
      for (let i = 0; i < position.length; i++) {
        const mark = this.marks.get(position[i]);
        if (!mark) {
          this.#early.add("links");
          continue;
        }
        const start = consumed_at[i] / 1000;
        const end = Math.max(start, ms(finished_at[i], start));
        const tile = { lane, start, end, phase: "handling", outcome, mark, inferred };
        this.links.push(tile);
        if (outcome === "received") {
          lane.receipts = added(lane.receipts, tile);
          continue;
        }
        lane.handling = added(lane.handling, tile);
        lane.longest = Math.max(lane.longest, end - start);
        this.last = Math.max(this.last, end);
      }
    }
    for (const lane of this.lanes.values()) {
      sortTiles(lane.handling);
      sortTiles(lane.receipts);
    }
    this.reach = new Float64Array(4 * this.links.length);
    this.links.forEach(({ mark, lane, start }, i) => {
      const { t, lane: sender } = /** @type {Mark} */ (mark);
      this.reach.set([Math.min(t, start), Math.max(t, start), sender.index, lane.index], 4 * i);
    });
  }

  #flag() {
    this.#early.delete("verdicts");
    const flags = [...this.#failedSpans, ...this.#losses()];
    for (const { verdict, consumer, alert_id, position } of this.parts.verdicts) {
      for (const one of verdict === "pending" ? [] : position) {
        const mark = this.marks.get(one);
        if (mark) flags.push({ t: mark.t, kind: verdict, lane: mark.lane, mark, consumer, alert: alert_id });
        else this.#early.add("verdicts");
      }
    }
    flags.sort((a, b) => a.t - b.t || (a.mark?.position ?? 0) - (b.mark?.position ?? 0));
    for (const lane of this.lanes.values()) lane.flags = NONE;
    for (const flag of flags) flag.lane.flags = added(flag.lane.flags, flag);
    this.faults = flags.filter((flag) => FAULTS.has(flag.kind));
  }

  /** @returns {Flag[]} */
  #losses() {
    const open = this.head.alerts.filter(
      (/** @type {Row} */ one) => one.kind === "agent_lost" && one.state === "open",
    );
    return open.flatMap((/** @type {Row} */ alert) =>
      this.agents.lanes
        // The summary of an agent_lost alert is "NAME how; NAME how".
        .filter((lane) => lane.kind === alert.consumer && `; ${alert.summary}`.includes(`; ${lane.id} `))
        .map((lane) => {
          const t = lane.exited < Infinity ? lane.exited : parseTime(alert.raised_at);
          return { t, kind: "lost", lane, mark: null, consumer: null, alert: alert.alert_id };
        }),
    );
  }
}

/** @param {Tile[]} tiles */
function sortTiles(tiles) {
  if (tiles.length < 2 || (tiles.length === 2 && tiles[0].start < tiles[1].start)) return;
  tiles.sort((a, b) => a.start - b.start || a.end - b.end);
}
