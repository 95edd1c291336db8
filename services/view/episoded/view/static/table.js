// A table of rows. On a narrow screen each row becomes a block, and keeps all of its cells.

import { h } from "./dom.js";
import { zoneName } from "./time.js";

/** @import { Child } from "./dom.js" */
/** @import { Row } from "./source.js" */
/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child | Child[]} cell
 * @property {string} [style] Any of `time`, `number`, `subject` (a line of its own on a narrow screen) and
 *   `labelled` (there it needs its title to be understood).
 */

/** Keeps a name on one line, unless it is long. @param {Child} name */
export function whole(name) {
  return h("span", { class: "whole" }, name);
}

/** @param {Column[]} columns @param {Row[]} rows @param {(row: Row) => string | false} [styleOf] */
export function table(columns, rows, styleOf) {
  const titles = columns.map(({ title, style }) =>
    h("th", { class: style, scope: "col" }, style?.includes("time") ? `${title} (${zoneName()})` : title),
  );
  /** @param {Row} row */
  const cells = (row) =>
    columns.map(({ title, cell, style }) => h("td", { class: style, "data-title": title }, cell(row)));
  const lines = rows.map((row) => h("tr", { class: styleOf?.(row) }, cells(row)));
  return h("table", { class: "list" }, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines));
}
