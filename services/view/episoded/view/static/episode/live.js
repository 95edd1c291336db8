// Follows an episode over server-sent events, and resumes from its position after any break.

import { showTrouble } from "../shell.js";
import { LOST } from "../source.js";
import { withQuery } from "../url.js";

/** @import { Source } from "../source.js" */
/** @import { Model } from "./model.js" */

/** The daemon tells the time every few seconds, so this much silence is a dead connection. */
const SILENCE_MS = 10_000;
const RETRY_MS = 1000;

/** @param {Model} model @param {Source} source @param {() => void} changed */
export function followLive(model, source, changed) {
  /** @type {EventSource | null} */
  let stream = null;
  let timer = 0;

  function hangUp() {
    clearTimeout(timer);
    stream?.close();
    stream = null;
  }

  function lose() {
    hangUp();
    showTrouble(LOST);
    model.lostAt ??= Date.now();
    timer = setTimeout(connect, RETRY_MS * (1 + Math.random()));
  }

  function expectMore() {
    clearTimeout(timer);
    timer = setTimeout(lose, SILENCE_MS);
  }

  function connect() {
    hangUp();
    // A browser allows a site six connections in all, so a tab that is out of sight gives its own back.
    if (document.hidden) return;
    const have = Object.values(model.digests).join(",");
    const mine = new EventSource(
      withQuery("api/live", { episode: source.episode, after: String(model.position), have }),
    );
    stream = mine;
    expectMore();
    /** The latest announcement of each part, which alone may be applied. @type {Record<string, string>} */
    const wanted = {};
    let marksInTurn = Promise.resolve();

    /** @param {string} name @param {(data: any) => unknown} handle */
    const on = (name, handle) =>
      mine.addEventListener(name, async (event) => {
        expectMore();
        try {
          await handle(JSON.parse(event.data));
          changed();
        } catch (error) {
          console.warn(error);
          if (stream === mine) lose();
        }
      });
    on("clock", (microseconds) => {
      model.skew = microseconds / 1000 - Date.now();
    });
    on("part", async ({ part, digest, content }) => {
      wanted[part] = digest;
      const copy = content ? { content, digest } : await source.part(part, digest);
      if (stream === mine && wanted[part] === digest) model.take(part, copy.content, copy.digest);
    });
    on("marks", (marks) => {
      showTrouble(null);
      model.lostAt = null;
      marksInTurn = marksInTurn.then(async () => {
        if (marks.groups.length) model.takeMarks(marks, false);
        // A message may join or leave an episode long after its position was passed.
        if (marks.through >= model.position && marks.total !== model.marks.size) {
          model.takeMarks((await source.part("marks")).content, true);
        }
      });
      return marksInTurn;
    });
    mine.addEventListener("error", lose);
  }

  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", hangUp);
  addEventListener("pageshow", (event) => event.persisted && connect());
  connect();
}
