// The page of one episode: loads its parts, and puts the pieces together.

import { fill, h, notice } from "../dom.js";
import { showBanner } from "../shell.js";
import { describeFailure, RequestError } from "../source.js";
import { pageLink, restoreScroll } from "../url.js";
import { Account } from "./account.js";
import { showArchived } from "./archived.js";
import { useKeys } from "./keys.js";
import { followLive } from "./live.js";
import { Model } from "./model.js";
import { Panel } from "./panel.js";
import { Plot } from "./plot.js";
import { usePointer } from "./pointer.js";
import { legend, showTitle, toolbar } from "./toolbar.js";
import { View } from "./view.js";

/** @import { Source } from "../source.js" */

const RETRY_MS = 2000;
const FIRST_PARTS = ["head", "lanes", "spans"];
/** The account of a larger episode takes long to read, so the first frame does not wait for it. */
const MOST_MESSAGES_FOR_EARLY_ACCOUNT = 10_000;

/** Loads the parts that the first frame needs. @param {Source} source */
async function load(source) {
  const coming = [...FIRST_PARTS, "marks"].map((name) => source.part(name));
  // Only the first failure is reported.
  Promise.allSettled(coming);
  const head = await coming[0];
  // The URL may have a run number instead of the episode's id.
  source.episode = head.content.episode.episode_id;
  const model = new Model(head.content);
  if (head.content.episode.message_count <= MOST_MESSAGES_FOR_EARLY_ACCOUNT) {
    const { content, digest } = await source.part("account");
    model.take("account", content, digest);
  }
  for (const [i, name] of FIRST_PARTS.entries()) {
    const { content, digest } = await coming[i];
    model.take(name, content, digest);
  }
  model.takeMarks((await coming[FIRST_PARTS.length]).content, true);
  return model;
}

/** @param {HTMLElement} main @param {Source} source */
export async function showEpisode(main, source) {
  if (!main.firstChild) fill(main, notice("Loading…"));
  let model;
  try {
    model = await load(source);
  } catch (error) {
    if (!source.served)
      return fill(main, notice("This file is damaged", h("p", {}, "Export the episode again.")));
    const unknown = error instanceof RequestError && error.status === 404;
    const back = h("a", { href: pageLink("episodes") }, "All episodes");
    const title = unknown ? "No such episode" : "Cannot load this episode";
    const words = /** @type {Error} */ (error).message.replace(/; `.*/, ".");
    if (main.querySelector("h2")?.textContent !== title) {
      fill(main, notice(title, h("p", {}, words.charAt(0).toUpperCase() + words.slice(1)), back));
    }
    showBanner(unknown ? null : describeFailure(error));
    // An unknown episode may be about to start, so keep trying.
    setTimeout(() => showEpisode(main, source), RETRY_MS);
    return;
  }
  showBanner(null);
  if (model.head.episode.archived_at) showArchived(main, source);
  else assemble(main, source, model);
}

/** @param {HTMLElement} main @param {Source} source @param {Model} model */
async function assemble(main, source, model) {
  const view = new View(model);
  const [plot, panel, title] = [new Plot(view), new Panel(view, source), h("div", { class: "title" })];
  const account = new Account(view);
  usePointer(plot);
  const openHelp = useKeys(plot, source.served, () => panel.findFile());
  const footer = h("footer", {}, plot.status, legend());
  main.className = "episode";
  fill(
    main,
    title,
    account.element,
    h("div", { class: "stage" }, toolbar(plot, openHelp), plot.element, footer),
    panel.element,
  );
  // For the console, and for tests.
  Object.assign(globalThis, { plot });

  let titled = "";
  const changed = () => {
    // It was archived while this page was open.
    if (model.head.episode.archived_at) return location.reload();
    const picture = JSON.stringify([model.head.episode, model.head.earlier, model.head.later]);
    if (picture !== titled) showTitle(title, model, source.served);
    titled = picture;
    account.update();
    panel.update();
    plot.redraw();
  };
  changed();
  /** The plot can scroll only once a frame has given it its height. */
  const scrollBack = () =>
    plot.addEventListener("drawn", () => restoreScroll() || view.reveal(view.subjectLane), { once: true });
  addEventListener("navigated", scrollBack);
  scrollBack();

  // These queries wait for the first frame, so as not to slow it down. A hidden tab draws no frame.
  if (!document.hidden) await new Promise((drawn) => plot.addEventListener("drawn", drawn, { once: true }));
  // If a part fails to load here, the event stream sends it later.
  await Promise.allSettled(
    ["verdicts", "links", "account"]
      .filter((name) => !(name in model.digests))
      .map(async (name) => {
        const { content, digest } = await source.part(name);
        model.take(name, content, digest);
        changed();
      }),
  );
  if (source.served) followLive(model, source, changed);
}
