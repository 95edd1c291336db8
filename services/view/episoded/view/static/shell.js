// What every page has: the bar at the top, with the tabs, the search box, the zone and the theme.

import { choice, h, setText } from "./dom.js";
import { watchHealth } from "./health.js";
import { isRefused, REFUSED } from "./source.js";
import { setZone, zoneName } from "./time.js";
import { pageLink, params, remember, updateLinks } from "./url.js";

/** @import { Page } from "./pages.js" */

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

/** A setting in the URL overrides the one that this browser has stored. @param {string} name */
function preference(name) {
  try {
    return params.get(name) ?? localStorage.getItem(`episoded.${name}`);
  } catch {
    return null; // the browser does not allow storage
  }
}

function applyPreferences() {
  // The address gets the stored settings too, so that a copied link shows the same picture.
  remember({ zone: preference("zone"), theme: preference("theme") });
  updateLinks();
  setZone(preference("zone") ?? "UTC");
  const theme = preference("theme") ?? (systemIsDark.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme === "dark" ? "dark" : "light";
  dispatchEvent(new Event("preferences"));
}

/** @param {string} name @param {string} value */
function prefer(name, value) {
  remember({ [name]: value });
  try {
    localStorage.setItem(`episoded.${name}`, value);
  } catch {
    // Storage is not allowed, but the URL still holds the setting.
  }
  applyPreferences();
}

function searchBox() {
  const words = "Find a file, message, run, agent or alert";
  const input = h("input", { type: "search", name: "q", placeholder: words, "aria-label": words });
  if (location.pathname.endsWith("/find")) input.value = params.get("q") ?? "";
  /** @param {Event} event */
  const submit = (event) => {
    // The content security policy forbids the browser's own submission.
    event.preventDefault();
    location.assign(new URL(pageLink("find", { q: input.value.trim() }), document.baseURI));
  };
  return h("form", { role: "search", submit }, input);
}

/**
 * @param {Page[] | null} pages Null in an exported file, which has no other pages.
 * @param {string} [current] The path of the tab to highlight.
 */
export function showShell(pages, current) {
  applyPreferences();
  systemIsDark.addEventListener("change", applyPreferences);
  const here = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const zones = new Set(["UTC", here, zoneName(), ...Intl.supportedValuesOf("timeZone")]);
  const flip = () => prefer("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  const tabs = pages
    ?.filter(({ tab }) => tab)
    .map(({ path, tab }) =>
      h("a", { href: pageLink(path || "./"), "aria-current": path === current && "page" }, tab),
    );
  const [health, main] = [h("div", { id: "health", role: "status", hidden: true }), h("main")];
  document.body.append(
    h(
      "header",
      { class: "bar" },
      h("strong", { class: "brand" }, "episoded"),
      h("nav", {}, tabs ?? "Saved replay"),
      pages && searchBox(),
      choice(
        "Time zone",
        [...zones].map((zone) => [zone, zone]),
        zoneName(),
        (zone) => prefer("zone", zone),
      ),
      h("button", { "aria-label": "Light or dark", title: "Light or dark", click: flip }, "◐"),
    ),
    h("p", { id: "banner", role: "alert", hidden: true }),
    health,
    main,
  );
  addEventListener("refused", () => showBanner(REFUSED));
  if (pages) watchHealth(health);
  return main;
}

/** What each part of the page has to say of its connection. @type {Map<unknown, string>} */
const failures = new Map();

/** @param {string | null} words Null takes back the last ones. @param {unknown} [part] Of a page with several. */
export function showBanner(words, part) {
  if (words) failures.set(part, words);
  else failures.delete(part);
  const banner = /** @type {HTMLElement} */ (document.getElementById("banner"));
  const [first = ""] = isRefused() ? [REFUSED] : failures.values();
  banner.hidden = !first;
  setText(banner, first);
}
