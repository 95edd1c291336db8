// What every page has: the bar at the top, with the tabs, the search box, the zone and the theme.

import { choice, h } from "./dom.js";
import { setZone, zoneName } from "./time.js";
import { pageLink, params, remember } from "./url.js";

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
  const main = h("main");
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
    main,
  );
  return main;
}

/** @param {string | null} words Null hides the banner. */
export function showBanner(words) {
  const banner = /** @type {HTMLElement} */ (document.getElementById("banner"));
  banner.hidden = !words;
  if (words && banner.textContent !== words) banner.textContent = words;
}
