import { showEpisode } from "./episode/page.js";
import { PAGES } from "./pages.js";
import { showShell } from "./shell.js";
import { savedSource } from "./source.js";

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function showServedPage() {
  const here = location.pathname.slice(new URL(document.baseURI).pathname.length);
  const page = PAGES.find(({ path }) => path.endsWith("/") && here.startsWith(path) && here !== path);
  const { path, under, show } =
    page ?? PAGES.find(({ path }) => path === here.replace(/\/$/, "")) ?? PAGES[0];
  show(showShell(PAGES, under ?? path), decoded(here.slice(path.length)));
}

if (document.querySelector("script[data-block]")) showEpisode(showShell(null), savedSource());
else showServedPage();
