import { showEpisode } from "./episode/page.js";
import { PAGES } from "./pages.js";
import { showShell } from "./shell.js";
import { savedSource } from "./source.js";
import { params } from "./url.js";

/** The list of episodes was once the front page, and links to it with these still work. */
const LIST_PARAMETERS = ["q", "status", "integrity", "namespace", "workflow", "alerting", "offset"];

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function showServedPage() {
  const asked = location.pathname.slice(new URL(document.baseURI).pathname.length);
  const here = !asked && LIST_PARAMETERS.some((name) => params.has(name)) ? "episodes" : asked;
  // Without this, clearing the last filter would leave the front page's address.
  if (here !== asked)
    history.replaceState(history.state, "", new URL(`episodes${location.search}`, location.href));
  const page = PAGES.find(({ path }) => path.endsWith("/") && here.startsWith(path) && here !== path);
  const { path, under, show } =
    page ?? PAGES.find(({ path }) => path === here.replace(/\/$/, "")) ?? PAGES[0];
  show(showShell(PAGES, under ?? path), decoded(here.slice(path.length)));
}

if (document.querySelector("script[data-block]")) showEpisode(showShell(null), savedSource());
else showServedPage();
