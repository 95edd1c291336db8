// Beside the plot: the card of whatever is selected, or else a summary of the episode.

import { counted, fill, h } from "../dom.js";
import { clock, parseTime, zoneName } from "../time.js";
import { pageLink } from "../url.js";
import { alertLink, CARDS, findingLink, gapId } from "./cards.js";
import { fields, link, listSection, payloadFields, rawJson, remark, section } from "./fields.js";
import { typeColour } from "./glyphs.js";
import { Files } from "./paths.js";

/** @import { Row, Source } from "../source.js" */
/** @import { Card } from "./cards.js" */
/** @import { View } from "./view.js" */

const MIN_REFRESH_PAUSE_MS = 1000;

export class Panel {
  #card = h("article", { class: "card", hidden: true, tabindex: -1 });
  #alerts = h("div", { "aria-live": "polite" });
  #types = h("div");
  #facts = h("div");
  #search = h("input", { type: "search", placeholder: "Part of a file name", "aria-label": "Find a file" });
  #found = h("div");
  #finder = h("details", { class: "finder" }, h("summary", {}, "Follow a file"), this.#search, this.#found);
  #summary = h("div", { class: "summary" }, this.#alerts, this.#types, this.#finder, this.#facts);
  element = h("aside", { "aria-label": "Details" }, this.#card, this.#summary);
  /** What each element was last filled from. @type {Map<Element, string>} */ #shown = new Map();
  /** @type {{ revision: number, files: Promise<Files> } | null} */ #files = null;
  #turn = 0;
  #refreshPaused = false;
  #revisionShown = -1;

  /** @param {View} view @param {Source} source */
  constructor(view, source) {
    this.view = view;
    this.source = source;
    view.addEventListener("select", () => this.#open(true));
    addEventListener("preferences", () => {
      this.#summarise();
      this.#open(false);
    });
    this.#finder.addEventListener("toggle", () => this.#find());
    this.#search.addEventListener("input", () => this.#find());
    this.#summarise();
    this.#open(true);
  }

  /** Call this after the model has changed. */
  update() {
    this.#summarise();
    if (this.view.selection && !this.#refreshPaused && this.#revisionShown !== this.view.model.revision)
      this.#open(false);
  }

  findFile() {
    this.view.select(null);
    this.#finder.open = true;
    this.#search.focus();
  }

  #loadFiles() {
    const { revision } = this.view.model;
    if (this.#files?.revision !== revision) {
      const files = this.source.part("files").then(({ content }) => new Files(content));
      this.#files = { revision, files };
      files.catch(() => {
        this.#files = null;
      });
    }
    return this.#files.files;
  }

  async #find() {
    if (!this.#finder.open) return;
    try {
      const found = (await this.#loadFiles()).search(this.#search.value);
      const list = listSection(counted(found.length, "file"), found, (file) => [
        link(this.view, "file", file.filename),
        h("small", {}, ` ${file.stage}`),
      ]);
      fill(this.#found, list ?? remark("No such file in this episode."));
    } catch (error) {
      fill(this.#found, remark(`Cannot load the files: ${/** @type {Error} */ (error).message}`));
    }
  }

  /** Keeps what the user has opened or focused, unless its content has changed. @param {Element} element @param {unknown} from @param {() => Card["body"]} content */
  #refill(element, from, content) {
    const picture = JSON.stringify([from, zoneName(), document.documentElement.dataset.theme]);
    if (this.#shown.get(element) !== picture) fill(element, ...content());
    this.#shown.set(element, picture);
  }

  #summarise() {
    const { view } = this;
    const { head, types } = view.model;
    this.#refill(this.#alerts, [head.alerts, head.findings, head.gaps], () => [
      listSection("Alerts", head.alerts, (/** @type {Row} */ alert) => alertLink(view, alert)) ??
        section("Alerts", remark("None.")),
      listSection("Findings", head.findings, (/** @type {Row} */ finding) => findingLink(view, finding)),
      listSection("Capture gaps", head.gaps, (/** @type {Row} */ gap) =>
        link(view, "gap", gapId(gap), `${gap.source}, from ${clock(parseTime(gap.started_at, 0), 1000)}`),
      ),
    ]);
    this.#refill(this.#types, [...types], () => [
      listSection("Messages", [...types], ([name, type]) => {
        const swatch = h("span", { class: "swatch" });
        swatch.style.background = typeColour(type);
        return h("div", { class: "tally" }, swatch, link(view, "type", name), counted(type.count));
      }),
    ]);
    const {
      episode_id: episode,
      workflow,
      variant,
      started_at,
      ended_at,
      executed_by,
      parameters,
    } = head.episode;
    const facts = { workflow, variant, started_at, ended_at, executed_by };
    this.#refill(this.#facts, [facts, parameters], () => [
      section("Episode", fields(facts)),
      this.source.served &&
        h(
          "p",
          {},
          h("a", { href: pageLink("compare", { episode }) }, "Compare with others"),
          " · ",
          h("a", { href: pageLink("flows", { episode }) }, "Flow map"),
        ),
      parameters &&
        h("details", {}, h("summary", {}, "Parameters"), payloadFields(parameters), rawJson(parameters)),
      remark("Click anything for its card, or the axis to see one instant."),
    ]);
  }

  /** @param {boolean} another True for a new selection, false for a refresh of the same one. */
  async #open(another) {
    const { view, source } = this;
    const { selection } = view;
    const [turn, began, hadFocus] = [
      ++this.#turn,
      performance.now(),
      this.element.contains(document.activeElement),
    ];
    this.#card.hidden = !selection;
    this.#summary.hidden = Boolean(selection);
    this.#refreshPaused = Boolean(selection);
    if (!selection) return;
    if (another) {
      this.#shown.delete(this.#card);
      fill(this.#card, remark("Loading…"));
      this.element.scrollTop = 0;
      if (hadFocus) this.#card.focus({ preventScroll: true });
    }
    this.#revisionShown = view.model.revision;
    /** @type {Card} */
    let card = { kind: "Not found", title: selection.id, body: [remark("This episode has no such thing.")] };
    try {
      card =
        (await CARDS.get(selection.kind)?.({ view, source, files: () => this.#loadFiles() }, selection.id)) ??
        card;
    } catch (error) {
      card = {
        kind: "Cannot load",
        title: selection.id,
        body: [remark(/** @type {Error} */ (error).message)],
      };
      this.#revisionShown = -1;
    }
    if (turn !== this.#turn) return;
    const close = h("button", { "aria-label": "Close the card", click: () => view.select(null) }, "×");
    const body = h("div", {}, ...card.body);
    this.#refill(this.#card, body.textContent, () => [
      h("header", {}, h("small", {}, card.kind), h("h2", {}, card.title), close),
      body,
    ]);
    view.highlight = card.highlight ?? null;
    if (another && card.highlight) view.reveal(view.subjectLane);
    view.changed();
    // An open card is refreshed in a live episode. The slower it is to build, the longer the pause.
    await new Promise((resolve) =>
      setTimeout(resolve, Math.max(MIN_REFRESH_PAUSE_MS, 10 * (performance.now() - began))),
    );
    if (turn !== this.#turn) return;
    this.#refreshPaused = false;
    this.update();
  }
}
