// The overview, the axis and the lanes as one element, drawn at most once a frame.

import { counted, h, setText } from "../dom.js";
import { day, duration, zoneName } from "../time.js";
import { drawAxis, drawOverview } from "./axis.js";
import { freshPen } from "./glyphs.js";
import { Labels } from "./labels.js";
import { Scene } from "./scene.js";

/** @import { Layout } from "./layout.js" */
/** @import { View } from "./view.js" */

/** How often a running episode is drawn again when only the clock has moved. */
const TICK_MS = 250;
const ROOM_FOR_STATUS = 28;

/** Fires `drawn` after each frame. */
export class Plot extends EventTarget {
  /** @type {Scene | null} */ scene = null;
  /** Where the pointer is, from 0 at the left to 1. @type {number | undefined} */ pointer;
  overview = h("canvas", { class: "overview", title: "Drag to choose a window; click to move it" });
  axis = h("canvas", { class: "axis", title: "Click to see what each lane was doing" });
  canvas = h("canvas", { class: "lanes", role: "img", "aria-label": "The lanes. Press ? for the keys." });
  status = h("p", { class: "status" });
  #length = h("span");
  #date = h("span");
  #frame = 0;
  #tick = 0;
  #playedAt = 0;

  /** @param {View} view */
  constructor(view) {
    super();
    this.view = view;
    this.labels = new Labels(view);
    this.scroller = h("div", { class: "scroller" }, this.canvas, this.labels.element);
    this.corner = h("div", { class: "corner" }, h("b", {}, "Overview"), this.#length);
    this.element = h(
      "div",
      { class: "plot" },
      h("div", { class: "strip" }, this.corner, this.overview),
      h("div", { class: "strip" }, h("div", { class: "corner" }, this.#date), this.axis),
      this.scroller,
    );
    const redraw = () => this.redraw();
    view.addEventListener("change", redraw);
    view.addEventListener("reveal", (event) => this.#reveal(/** @type {CustomEvent} */ (event).detail));
    this.scroller.addEventListener("scroll", redraw);
    addEventListener("preferences", redraw);
    new ResizeObserver(redraw).observe(this.scroller);
  }

  redraw() {
    this.#frame ||= requestAnimationFrame((now) => {
      const { view } = this;
      // A hidden tab gets no frames, and its replay should not leap ahead.
      if (view.playing && this.#playedAt) view.advance(Math.min(now - this.#playedAt, 250));
      this.#playedAt = view.playing ? now : 0;
      this.#frame = 0;
      this.#draw();
      clearTimeout(this.#tick);
      if (view.playing) this.redraw();
      else if (view.model.running) this.#tick = setTimeout(() => this.redraw(), TICK_MS);
    });
  }

  #draw() {
    const { view, scroller } = this;
    const [width, height] = [scroller.clientWidth - this.corner.offsetWidth, scroller.clientHeight];
    if (width <= 0 || height <= 0) return;
    this.#fit(view.layout);
    // A card takes room from the plot on a narrow screen, and must not push its own subject out of sight.
    if (this.scene && height < this.scene.height && view.subjectLane) this.#reveal(view.subjectLane);
    const scene = new Scene(
      freshPen(this.canvas, width, height),
      view,
      width,
      height,
      scroller.scrollTop,
    ).draw();
    this.scene = scene;
    this.labels.update(scene);
    drawAxis(this.axis, view, scene.scale);
    drawOverview(this.overview, view, width);
    setText(this.#length, duration(scene.end - view.model.extent[0]));
    setText(this.#date, `${day(scene.scale.from)} ${zoneName()}`);
    const merged = scene.merged > 0 && `${counted(scene.merged, "message")} merged into bars`;
    const { drawn, all } = scene.connectors;
    const sampled = drawn < all && `${counted(drawn)} of ${counted(all)} connectors drawn`;
    const folded = scene.slots.reduce(
      (sum, { item, folded }) => sum + (folded && "lanes" in item ? item.lanes.length : 0),
      0,
    );
    const summed = folded > 0 && `${counted(folded, "lane")} summed in folded groups`;
    const omissions = [summed, merged, sampled].filter(Boolean);
    const loading = !("links" in view.model.digests && "verdicts" in view.model.digests);
    const zoomedOut = omissions.length ? `At this zoom: ${omissions.join("; ")}` : "";
    setText(this.status, loading ? "Loading verdicts and connectors…" : zoomedOut);
    this.dispatchEvent(new Event("drawn"));
  }

  /** Adjusts the scroll position, so that rows added above do not move the visible ones. @param {Layout} layout */
  #fit(layout) {
    const { scene, scroller } = this;
    if (scene?.layout === layout) return;
    this.labels.element.style.height = `${layout.height + ROOM_FOR_STATUS}px`;
    const first = scene?.slots[0];
    if (first && scene.top > 0 && scene.top === scroller.scrollTop) {
      scroller.scrollTop += layout.slot(first.item).y - first.y;
    }
  }

  /** @param {import("./lanes.js").Lane} lane */
  #reveal(lane) {
    const { scroller } = this;
    const { layout } = this.view;
    this.#fit(layout);
    if (this.scene) this.scene.layout = layout;
    const { y, height } = layout.slot(lane);
    if (y < scroller.scrollTop || y + height > scroller.scrollTop + scroller.clientHeight) {
      scroller.scrollTop = y - scroller.clientHeight / 2;
    }
  }
}
