// Draws flows as a graph: agent kinds and message types are boxes, and the figures are on the edges.

import { counted, fill, h } from "../dom.js";
import { duration } from "../time.js";
import { layOut } from "./layout.js";

/** @import { Row } from "../source.js" */
/** @import { Box, Route } from "./layout.js" */
/** @typedef {Box & { element: HTMLElement }} Drawn */

const MOST_TYPES_IN_A_BOX = 8;
const ARROW = 7;

/** @param {Row} flow */
export function senderOf({ sender }) {
  return sender ?? "unnamed sender";
}

/** @param {Row} flow */
export function consumerOf({ consumer }) {
  return consumer === "*" ? "anyone" : consumer;
}

/** @param {Row} flow */
export function typeOf({ msg_type }) {
  return msg_type ?? "untyped";
}

/** @param {HTMLElement} place It must be in the page, so that the boxes can be measured. @param {Row[]} flows */
export function drawGraph(place, flows) {
  const { nodes, edges } = build(flows);
  const boxes = [...nodes, ...edges.flatMap(({ label }) => label ?? [])];
  const picture = h("div", { class: "flow-picture" }, ...boxes.map(({ element }) => element));
  fill(place, picture);
  for (const box of boxes) [box.width, box.height] = [box.element.offsetWidth, box.element.offsetHeight];

  const { width, height, routes } = layOut(nodes, edges);
  Object.assign(picture.style, { width: `${width}px`, height: `${height}px` });
  for (const { element, x, y, width, height } of boxes) {
    Object.assign(element.style, { left: `${x - width / 2}px`, top: `${y - height / 2}px` });
  }
  const lines = svg("svg", { width, height, "aria-hidden": "true" });
  routes.forEach((route, i) => {
    lines.append(svg("path", { d: pathOf(route, routes), class: edges[i].lossy ? "lossy" : "" }));
  });
  picture.prepend(lines);
  // A map that is wider than the window opens at its first loss.
  const middle = edges.find(({ lossy, label }) => lossy && label)?.label?.x ?? width / 2;
  place.scrollLeft = middle - place.clientWidth / 2;
}

/** @param {Row[]} flows */
function build(flows) {
  /** @type {Map<string, Drawn>} */
  const nodes = new Map();
  /** @type {{ from: Drawn, to: Drawn, label?: Drawn, lossy?: boolean }[]} */
  const edges = [];
  /** @param {string[]} key @param {() => HTMLElement} make */
  const node = (key, make) => {
    const id = JSON.stringify(key);
    return nodes.get(id) ?? /** @type {Drawn} */ (nodes.set(id, drawn(make())).get(id));
  };
  /** @param {string} kind */
  const agent = (kind) => node([kind], () => h("div", { class: "flow-agent", title: kind }, kind));
  /** @param {Row} flow */
  const sameType = (flow) =>
    flows.filter((each) => each.sender === flow.sender && each.msg_type === flow.msg_type);
  /** @param {Row} flow */
  const leadsNowhere = (flow) => sameType(flow).every((each) => !each.consumer && !each.missing);

  for (const flow of flows) {
    const from = agent(senderOf(flow));
    // A sender's types that nobody is known to take share one box, which keeps the picture narrow.
    const to = leadsNowhere(flow)
      ? node([senderOf(flow), "", ""], () =>
          untaken(flows.filter((each) => each.sender === flow.sender && leadsNowhere(each))),
        )
      : node([senderOf(flow), typeOf(flow)], () => typeBox(sameType(flow)));
    if (!edges.some((edge) => edge.from === from && edge.to === to)) {
      const missing = sameType(flow).find((each) => each.missing)?.missing;
      const label =
        missing && drawn(h("div", { class: "flow-label" }, loss(missing, "never reached the bus")));
      edges.push({ from, to, label, lossy: Boolean(missing) });
    }
    if (flow.consumer) {
      edges.push({
        from: to,
        to: agent(consumerOf(flow)),
        label: drawn(figures(flow)),
        lossy: flow.lost > 0,
      });
    }
  }
  return { nodes: [...nodes.values()], edges };
}

/** @param {HTMLElement} element @returns {Drawn} */
function drawn(element) {
  return { element, width: 0, height: 0, x: 0, y: 0 };
}

/** @param {Row[]} flows Of one sender and type. */
function typeBox(flows) {
  const unfollowed = flows.find((flow) => !flow.consumer)?.messages;
  return h(
    "div",
    { class: "flow-type", title: typeOf(flows[0]) },
    h("div", {}, typeOf(flows[0])),
    unfollowed > 0 && h("small", {}, `${counted(unfollowed)} with no known consumer`),
  );
}

/** @param {Row[]} flows */
function untaken(flows) {
  const rest = flows.length - MOST_TYPES_IN_A_BOX;
  return h(
    "div",
    { class: "flow-type flow-untaken" },
    flows
      .slice(0, MOST_TYPES_IN_A_BOX)
      .map((flow) => h("div", {}, `${typeOf(flow)} × ${counted(flow.messages)}`)),
    rest > 0 && h("div", {}, `and ${counted(rest, "more type")}`),
    h("small", {}, "no known consumer"),
  );
}

/** @param {Row} flow */
function figures({ messages, lost, unknown, pending, median_wait, p99_wait }) {
  return h(
    "div",
    { class: "flow-label" },
    h("div", {}, counted(messages, "message"), lost > 0 && " · ", lost > 0 && loss(lost, "lost")),
    unknown > 0 && h("div", { class: "flow-unknown" }, `${counted(unknown)} unknown`),
    pending > 0 && h("div", {}, `${counted(pending)} pending`),
    median_wait != null &&
      h("small", {}, `wait ${duration(median_wait * 1000)}, p99 ${duration(p99_wait * 1000)}`),
  );
}

/** @param {number} count @param {string} words */
function loss(count, words) {
  return h("strong", { class: "flow-loss" }, `▲ ${counted(count)} ${words}`);
}

/** @param {Route} route @param {Route[]} routes */
function pathOf(route, routes) {
  const { boxes, upward } = route;
  const last = boxes.length - 1;
  /** Edges that meet one side of a box are spread along it. @param {number} end @param {number} next */
  const port = (end, next) => {
    const meeting = routes.filter((each) => each.boxes.at(end) === boxes.at(end));
    meeting.sort((a, b) => (a.boxes.at(next)?.x ?? 0) - (b.boxes.at(next)?.x ?? 0));
    const { x, width } = /** @type {Box} */ (boxes.at(end));
    return x + width * 0.8 * ((meeting.indexOf(route) + 0.5) / meeting.length - 0.5);
  };
  const xs = boxes.map(({ x }, i) => (i === 0 ? port(0, 1) : i === last ? port(-1, -2) : x));
  const [start, end] = [boxes[0].y + boxes[0].height / 2, boxes[last].y - boxes[last].height / 2];
  let path = `M${xs[0]} ${start}`;
  for (let i = 1; i <= last; i++) {
    const [from, to] = [boxes[i - 1].y + boxes[i - 1].height / 2, boxes[i].y - boxes[i].height / 2];
    const middle = (from + to) / 2;
    path += `V${from}C${xs[i - 1]} ${middle} ${xs[i]} ${middle} ${xs[i]} ${to}`;
  }
  const [x, y, back] = upward ? [xs[0], start, ARROW] : [xs[last], end, -ARROW];
  return `${path}M${x - ARROW / 2} ${y + back}L${x} ${y}L${x + ARROW / 2} ${y + back}`;
}

/** @param {string} tag @param {Record<string, string | number>} attributes */
function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}
