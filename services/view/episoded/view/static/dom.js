// Every element of the page is created here. Strings become text nodes, never markup.

/** @typedef {Node | string | number | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, any>} [attributes] A function is a listener, as in `{ click: open }`.
 * @param {(Child | Child[])[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, ...children);
  return element;
}

/** @param {Element} element @param {(Child | Child[])[]} children */
export function fill(element, ...children) {
  const present = children.flat().filter((child) => child != null && child !== false);
  element.replaceChildren(...present.map((child) => (child instanceof Node ? child : String(child))));
}

/** Leaves the page alone if nothing changes. @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * @param {string} label
 * @param {[string, string][]} options Values with their labels.
 * @param {string} value
 * @param {(value: string) => void} changed
 */
export function choice(label, options, value, changed) {
  const select = h(
    "select",
    { "aria-label": label, title: label, change: () => changed(select.value) },
    options.map(([key, words]) => h("option", { value: key }, words)),
  );
  select.value = value;
  return select;
}

/** @param {string} words @param {string} [tone] */
export function badge(words, tone = words) {
  return h("span", { class: "badge", "data-tone": tone }, words);
}

const numbers = new Intl.NumberFormat("en-US");

/** @param {number} number @param {string} [noun] */
export function counted(number, noun) {
  return numbers.format(number) + (noun ? ` ${noun}${number === 1 ? "" : "s"}` : "");
}

/** @param {string} title @param {(Child | Child[])[]} advice */
export function notice(title, ...advice) {
  return h("div", { class: "notice", role: "status" }, h("h2", {}, title), ...advice);
}

/** Shows the parts of a message that stand in backticks as code. @param {string} words */
export function withCode(words) {
  return words.split("`").map((part, i) => (i % 2 ? h("code", {}, part) : part));
}

/** One of the daemon's messages as a sentence. @param {string} words */
export function sentence(words) {
  return withCode((words.charAt(0).toUpperCase() + words.slice(1)).replace(/([^.?…])$/, "$1."));
}
