// Follows an episode over server-sent events, and resumes from its position after any break.

import { showBanner } from "../shell.js";
import { isRefused, LOST } from "../source.js";
import { withQuery } from "../url.js";

/** @import { Source } from "../source.js" */
/** @import { Model } from "./model.js" */

/** The daemon sends its clock every few seconds, so this much silence means that the connection is dead. */
const SILENCE_MS = 10_000;
const RETRY_MS = 1000;

/** @param {Model} model @param {Source} source @param {() => void} changed */
export function followLive(model, source, changed) {
  /** @type {EventSource | null} */
  let stream = null;
  let timer = 0;

  function disconnect() {
    clearTimeout(timer);
    stream?.close();
    stream = null;
  }

  function reconnectLater() {
    disconnect();
    showBanner(LOST);
    model.lostAt ??= Date.now();
    timer = setTimeout(connect, RETRY_MS * (1 + Math.random()));
  }

  function resetSilenceTimer() {
    clearTimeout(timer);
    timer = setTimeout(reconnectLater, SILENCE_MS);
  }

  function connect() {
    disconnect();
    // A browser allows a site six connections in all, so a hidden tab disconnects.
    if (document.hidden || isRefused()) return;
    const have = Object.values(model.digests).join(",");
    const opened = new EventSource(
      withQuery("api/live", { episode: source.episode, after: String(model.position), have }),
    );
    stream = opened;
    resetSilenceTimer();
    /** The latest announcement of each part, which alone may be applied. @type {Record<string, string>} */
    const wanted = {};
    let marksQueue = Promise.resolve();

    /** @param {string} name @param {(data: any) => unknown} handle */
    const on = (name, handle) =>
      opened.addEventListener(name, async (event) => {
        resetSilenceTimer();
        try {
          await handle(JSON.parse(event.data));
          changed();
        } catch (error) {
          console.warn(error);
          if (stream === opened) reconnectLater();
        }
      });
    on("clock", (microseconds) => {
      model.skew = microseconds / 1000 - Date.now();
    });
    on("part", async ({ part, digest, content }) => {
      wanted[part] = digest;
      const copy = content ? { content, digest } : await source.part(part, digest);
      if (stream === opened && wanted[part] === digest) model.take(part, copy.content, copy.digest);
    });
    on("marks", (marks) => {
      showBanner(null);
      model.lostAt = null;
      marksQueue = marksQueue.then(async () => {
        if (marks.groups.length) model.takeMarks(marks, false);
        // A message may join or leave an episode long after its position was passed.
        if (marks.through >= model.position && marks.total !== model.marks.size) {
          model.takeMarks((await source.part("marks")).content, true);
        }
      });
      return marksQueue;
    });
    opened.addEventListener("error", reconnectLater);
  }

  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", disconnect);
  addEventListener("pageshow", (event) => event.persisted && connect());
  connect();
}
