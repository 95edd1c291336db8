// The mouse and the finger: hovering, clicking, dragging and the wheel.

import { counted, h } from "../dom.js";
import { clock, duration } from "../time.js";
import { overviewScale } from "./axis.js";
import { gapId } from "./cards.js";
import { Lane } from "./lanes.js";
import { selectionOf } from "./view.js";

/** @import { Plot } from "./plot.js" */
/** @import { Hit } from "./scene.js" */
/** @typedef {{ x: number, y: number }} Point */

/** @param {Element} element @param {MouseEvent} event @returns {Point} */
function pointIn(element, event) {
  const { left, top } = element.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

/**
 * @param {HTMLElement} element
 * @param {(point: Point) => void} clicked
 * @param {(start: Point) => (point: Point, previous: Point) => void} dragging Called as a drag begins.
 */
function onGesture(element, clicked, dragging) {
  /** @type {{ previous: Point, move?: (point: Point, previous: Point) => void } | null} */
  let held = null;
  element.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    held = { previous: pointIn(element, event) };
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    const point = pointIn(element, event);
    if (!held || (!held.move && Math.hypot(point.x - held.previous.x, point.y - held.previous.y) < 4)) return;
    held.move ??= dragging(held.previous);
    held.move(point, held.previous);
    held.previous = point;
  });
  element.addEventListener("pointerup", () => {
    if (held && !held.move) clicked(held.previous);
    held = null;
  });
  element.addEventListener("pointercancel", () => {
    held = null;
  });
}

/** @param {Hit} hit */
function tip({ what, mark, tile, flag, row, count = 1 }) {
  if (flag) {
    const subject = flag.mark ? `${flag.mark.type}: ${flag.kind}` : `${flag.lane.name}: ${flag.kind}`;
    return `${subject}${flag.consumer ? ` (${flag.consumer})` : ""}${count > 1 ? `, and ${counted(count - 1)} more here` : ""}`;
  }
  if (tile && what === "connector") {
    return `${mark?.type} → ${tile.lane.name}: ${tile.outcome}, ${tile.inferred ? "inferred" : "recorded"}`;
  }
  if (tile) {
    const length = tile.end < Infinity ? duration(tile.end - tile.start) : `since ${clock(tile.start, 1000)}`;
    return [`${tile.lane.name}: ${tile.phase} ${tile.mark?.type ?? ""}`.trim(), length, tile.outcome]
      .filter(Boolean)
      .join(", ");
  }
  if (mark)
    return count > 1 ? `${counted(count, "message")}: click to zoom in` : `${mark.type} at ${clock(mark.t)}`;
  return what === "gap"
    ? `${row?.source} was not captured: ${row?.reason}`
    : `Task ${row?.task_id}: ${row?.status}`;
}

/** @param {Plot} plot @param {Point} point */
function open({ view, scene }, { x, y }) {
  const hit = scene?.find(x, y);
  const mark = hit?.mark ?? hit?.tile?.mark;
  const item = scene?.layout.between(scene.top + y, scene.top + y)[0]?.item;
  // Zooming cannot separate messages with the same time, so the first is selected. Its card leads to the rest.
  if (hit?.period && hit.period[1] - hit.period[0] > 0.02) view.frame(hit.period[0], hit.period[1]);
  else if (hit?.flag) view.select(selectionOf(hit.flag));
  else if (mark) view.select({ kind: "message", id: String(mark.position) });
  else if (hit?.tile) view.select({ kind: "lane", id: hit.tile.lane.id });
  else if (hit?.row && hit.what === "gap") view.select({ kind: "gap", id: gapId(hit.row) });
  else if (hit?.row) view.select({ kind: "task", id: hit.row.task_id });
  else if (item instanceof Lane && scene && Math.abs(y - scene.y(item)) < 4)
    view.select({ kind: "lane", id: item.id });
  else view.select(null);
}

/** @param {Plot} plot */
export function usePointer(plot) {
  const { view, canvas, axis, overview, scroller } = plot;
  onGesture(
    canvas,
    (point) => open(plot, point),
    () => (point, previous) => {
      if (point.x !== previous.x) view.pan((previous.x - point.x) / canvas.clientWidth);
      scroller.scrollTop += previous.y - point.y;
    },
  );

  /** @param {Point} point */
  const cutAt = ({ x }) =>
    view.setCut(view.scale(axis.clientWidth).time(Math.max(0, Math.min(axis.clientWidth, x))));
  onGesture(axis, cutAt, () => cutAt);

  /** @param {Point} point */
  const timeAt = ({ x }) =>
    overviewScale(view, overview.clientWidth).time(Math.max(0, Math.min(overview.clientWidth, x)));
  onGesture(
    overview,
    (point) => {
      const [from, to] = view.window;
      const half = (to - from) / (view.chosenWindow ? 2 : 10);
      view.show([timeAt(point) - half, timeAt(point) + half]);
    },
    (start) => {
      const [[from, to], anchor] = [view.window, timeAt(start)];
      if (view.chosenWindow && anchor > from && anchor < to) {
        return (point) => view.show([from, to].map((t) => t + timeAt(point) - anchor));
      }
      return (point) => view.show([anchor, timeAt(point)].sort((a, b) => a - b));
    },
  );

  /** @param {WheelEvent} event */
  const wheel = (event) => {
    const unit = event.deltaMode ? 16 : 1;
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    const scrolls = event.target === canvas && scroller.scrollHeight > scroller.clientHeight + 1;
    if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY))
      view.pan((sideways * unit) / canvas.clientWidth);
    else if (scrolls && !event.ctrlKey && !event.metaKey) return;
    else view.zoom(Math.exp((-event.deltaY * unit) / 300), pointIn(canvas, event).x / canvas.clientWidth);
    event.preventDefault();
  };
  for (const element of [canvas, axis, overview])
    element.addEventListener("wheel", wheel, { passive: false });

  const tooltip = h("div", { class: "tooltip", hidden: true });
  plot.element.append(tooltip);
  canvas.addEventListener("pointermove", (event) => {
    const { x, y } = pointIn(canvas, event);
    const hit = event.buttons ? null : plot.scene?.find(x, y);
    plot.pointer = x / canvas.clientWidth;
    canvas.style.cursor = hit ? "pointer" : "";
    tooltip.hidden = !hit;
    if (!hit) return;
    tooltip.textContent = tip(hit);
    tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 8))}px`;
    tooltip.style.top = `${event.clientY + 16}px`;
  });
  canvas.addEventListener("pointerleave", () => {
    plot.pointer = undefined;
    tooltip.hidden = true;
  });
}
