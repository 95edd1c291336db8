import { showEpisode } from "./episode/page.js";
import { showAlerts, showEpisodes } from "./listings.js";
import { showShell } from "./shell.js";
import { savedSource, servedSource } from "./source.js";

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

const path = location.pathname.slice(new URL(document.baseURI).pathname.length);
const episode = /^episodes\/(.+)/.exec(path)?.[1];

if (document.querySelector("script[data-block]")) showEpisode(showShell(null), savedSource());
else if (episode) showEpisode(showShell("episodes"), servedSource(decoded(episode)));
else if (path === "alerts") showAlerts(showShell("alerts"));
else showEpisodes(showShell("episodes"));
