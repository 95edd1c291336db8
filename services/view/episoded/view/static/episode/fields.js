// The building blocks of cards.

import { counted, h } from "../dom.js";
import { clock, parseTime, stamp } from "../time.js";

/** @import { Child } from "../dom.js" */
/** @import { Row } from "../source.js" */
/** @import { Mark } from "./lanes.js" */
/** @import { View } from "./view.js" */

const MAX_FIELDS = 80;
const FIRST_ITEMS = 15;
const FURTHER_ITEMS = 100;
const LONGEST_VALUE = 600;

/** @param {unknown} value */
function asText(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE)}…` : text;
}

/** @param {[string, Child | Child[]][]} pairs */
function pairList(pairs) {
  const shown = pairs
    .slice(0, MAX_FIELDS)
    .flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  const rest = pairs.length - MAX_FIELDS;
  return h(
    "dl",
    {},
    shown,
    rest > 0 && [h("dt", {}, "…"), h("dd", {}, `${counted(rest)} more in the raw JSON`)],
  );
}

/** The columns of a view's row, without the empty ones. @param {Row} row */
export function fields(row) {
  const present = Object.entries(row).filter(([, value]) => value != null && value.length !== 0);
  return pairList(
    present.map(([name, value]) => {
      const label = name.replace(/_at$/, "").replaceAll("_", " ");
      if (value instanceof Node) return [label, value];
      if (name.endsWith("_at")) return [label, stamp(parseTime(value, 0), 1)];
      if (typeof value === "boolean") return [label, value ? "yes" : "no"];
      return [label, asText(Array.isArray(value) ? value.join(", ") : value)];
    }),
  );
}

/** A message's payload, unchanged, with a path for each nested field. @param {Row} object */
export function payloadFields(object) {
  /** @param {Row} level @param {string} prefix @param {number} depth @returns {[string, string][]} */
  const flat = (level, prefix, depth) =>
    Object.entries(level).flatMap(([name, value]) =>
      value && Object.getPrototypeOf(value) === Object.prototype && depth < 4 && Object.keys(value).length
        ? flat(value, `${prefix}${name}.`, depth + 1)
        : [[asText(prefix + name), asText(value)]],
    );
  return pairList(flat(object, "", 0).sort(([a], [b]) => (a < b ? -1 : 1)));
}

/** @param {unknown} value */
export function rawJson(value) {
  const text = h("pre");
  const toggle = () => {
    text.textContent ||= JSON.stringify(value, null, 2);
  };
  return h("details", { toggle }, h("summary", {}, "Raw JSON"), text);
}

/** @param {string} title @param {(Child | Child[])[]} content */
export function section(title, ...content) {
  return h("section", {}, h("h3", {}, title), ...content);
}

/** Nothing if there are no items. @template T @param {string} title @param {T[]} items @param {(item: T) => Child | Child[]} show */
export function listSection(title, items, show) {
  if (!items.length) return null;
  const list = h("ul");
  const more = h("button", { class: "link", click: () => extend() });
  const extend = () => {
    const from = list.children.length;
    list.append(
      ...items
        .slice(from, from + (from ? FURTHER_ITEMS : FIRST_ITEMS))
        .map((item) => h("li", {}, show(item))),
    );
    more.hidden = list.children.length === items.length;
    more.textContent = more.hidden ? "" : `Show more (${counted(items.length - list.children.length)} left)`;
  };
  extend();
  return section(title, list, more);
}

/** A link that opens another card. @param {View} view @param {string} kind @param {string} id @param {(Child | Child[])[]} words */
export function link(view, kind, id, ...words) {
  return h(
    "button",
    { class: "link", click: () => view.goTo({ kind, id }) },
    ...(words.length ? words : [id]),
  );
}

/** @param {View} view @param {Mark} mark */
export function markLink(view, mark) {
  return link(view, "message", String(mark.position), `${clock(mark.t)} ${mark.type}`);
}

/** @param {Child} words */
export function remark(words) {
  return words ? h("p", { class: "remark" }, words) : null;
}
