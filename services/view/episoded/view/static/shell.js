// What every page has: the bar at the top, with the zone and the theme.

import { choice, h } from "./dom.js";
import { setZone, zoneName } from "./time.js";
import { pageLink, params, remember } from "./url.js";

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

/** The address wins over what this browser chose last. @param {string} name */
function preference(name) {
  try {
    return params.get(name) ?? localStorage.getItem(`episoded.${name}`);
  } catch {
    return null; // storage is forbidden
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
    // The address still holds it.
  }
  applyPreferences();
}

/** @param {"episodes" | "alerts" | null} section Null in an exported file, which has no other pages. */
export function showShell(section) {
  applyPreferences();
  systemIsDark.addEventListener("change", applyPreferences);
  const here = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const zones = new Set(["UTC", here, zoneName(), ...Intl.supportedValuesOf("timeZone")]);
  const flip = () => prefer("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  /** @param {string} name @param {string} path */
  const tab = (name, path) =>
    h("a", { href: pageLink(path), "aria-current": name.toLowerCase() === section && "page" }, name);
  const main = h("main");
  document.body.append(
    h(
      "header",
      { class: "bar" },
      h("strong", { class: "brand" }, "episoded"),
      section ? h("nav", {}, tab("Episodes", "./"), tab("Alerts", "alerts")) : h("nav", {}, "Saved replay"),
      choice(
        "Time zone",
        [...zones].map((zone) => [zone, zone]),
        zoneName(),
        (zone) => prefer("zone", zone),
      ),
      h("button", { "aria-label": "Light or dark", title: "Light or dark", click: flip }, "◐"),
    ),
    h("p", { id: "trouble", role: "alert", hidden: true }),
    main,
  );
  return main;
}

/** @param {string | null} words Null once all is well again. */
export function showTrouble(words) {
  const banner = /** @type {HTMLElement} */ (document.getElementById("trouble"));
  banner.hidden = !words;
  if (words && banner.textContent !== words) banner.textContent = words;
}
