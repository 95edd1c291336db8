// Files, and the path of each: its ancestors, its descendants, and the workers that processed them.

/** @import { Row } from "../source.js" */
/** @import { Model } from "./model.js" */
/** @import { Highlight } from "./view.js" */
/** @typedef {{ filename: string, kind: string, stage: string, parent: string | null, worker: string | null }} File */

/** @template T @param {Map<string, T[]>} lists @param {string} key @param {T} item */
function append(lists, key, item) {
  const list = lists.get(key);
  if (list) list.push(item);
  else lists.set(key, [item]);
}

export class Files {
  /** @type {Map<string, File>} */ byName = new Map();
  /** @type {Map<string, string[]>} */ #children = new Map();
  /** @type {Map<string, number[]>} */ #mentions = new Map();
  /** @type {Map<string, string[]>} */ #workers = new Map();

  /** @param {Row} part */
  constructor({ files, mentions, readers }) {
    for (const { kind, stage, worker, filename, parent } of files) {
      for (let i = 0; i < filename.length; i++) {
        this.byName.set(filename[i], { filename: filename[i], kind, stage, parent: parent[i], worker });
        if (parent[i]) append(this.#children, parent[i], filename[i]);
        if (worker) append(this.#workers, filename[i], worker);
      }
    }
    for (const { filename, position } of mentions) {
      for (let i = 0; i < filename.length; i++) append(this.#mentions, filename[i], position[i]);
    }
    for (const { filename, participant_id } of readers) {
      for (let i = 0; i < filename.length; i++) append(this.#workers, filename[i], participant_id[i]);
    }
  }

  /** With no search text, the files that have no parent. @param {string} words */
  search(words) {
    const wanted = words.trim().toLowerCase();
    const found = [...this.byName.values()].filter((file) =>
      wanted ? file.filename.toLowerCase().includes(wanted) : !this.byName.has(file.parent ?? ""),
    );
    return found.sort((a, b) => (a.filename < b.filename ? -1 : 1));
  }

  /** The files that these messages are about, by position. @param {Iterable<{ position: number }>} marks */
  namesOf(marks) {
    const wanted = new Set([...marks].map((mark) => mark.position));
    /** @type {Map<number, string>} */
    const names = new Map();
    for (const [name, positions] of this.#mentions) {
      for (const position of positions) if (wanted.has(position)) names.set(position, name);
    }
    return names;
  }

  /** @param {string} lane */
  workedOnBy(lane) {
    return [...this.#workers].filter(([, workers]) => workers.includes(lane)).map(([name]) => name);
  }

  /** A file's ancestors, oldest first, then the file, then its descendants by generation. @param {string} name */
  path(name) {
    const [above, below] = [new Set([name]), new Set([name])];
    // The set grows while it is iterated. Being a set, it also stops at a cycle of parents.
    for (const one of above) above.add(this.byName.get(one)?.parent ?? name);
    for (const one of below) for (const child of this.#children.get(one)?.sort() ?? []) below.add(child);
    return [...new Set([...[...above].reverse(), ...below])];
  }

  /** @param {string[]} path @param {Model} model @returns {Highlight} */
  highlight(path, model) {
    return {
      marks: new Set(
        path.flatMap((name) => this.#mentions.get(name) ?? []).flatMap((one) => model.marks.get(one) ?? []),
      ),
      lanes: new Set(
        path.flatMap((name) => this.#workers.get(name) ?? []).flatMap((id) => model.lanes.get(id) ?? []),
      ),
    };
  }
}
