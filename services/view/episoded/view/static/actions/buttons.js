// The buttons by which an operator acts on an alert or an incident.

import { choice, h } from "../dom.js";
import { ActionDialog, labelled } from "./dialog.js";
import { resend } from "./resend.js";

/** @import { Row } from "../source.js" */

/** @type {[string, string][]} */
const LENGTHS = [
  ["30m", "30 minutes"],
  ["2h", "2 hours"],
  ["8h", "8 hours"],
  ["1d", "1 day"],
  ["7d", "7 days"],
];

/** @param {ActionDialog} dialog */
async function acknowledge(dialog) {
  if (!(await dialog.permissions(`episoded ack ${dialog.target}`))) return;
  const send = () => dialog.post("ack").then(() => dialog.close());
  const meaning = "This tells the others that somebody knows of it. It stays open until it is resolved.";
  dialog.ask("Acknowledge", send, h("p", {}, meaning), dialog.signature);
}

/** @param {ActionDialog} dialog */
async function mute(dialog) {
  if (!(await dialog.permissions(`episoded mute ${dialog.target} --for 2h`))) return;
  const length = choice("For", LENGTHS, "2h", () => {});
  const send = () => dialog.post("mute", { for: length.value }).then(() => dialog.close());
  const meaning = "No notices are sent of it for this long. It is still recorded and shown.";
  dialog.ask("Mute", send, h("p", {}, meaning), labelled("For", length), dialog.signature);
}

/** @param {ActionDialog} dialog */
async function unmute(dialog) {
  if (!(await dialog.permissions(`episoded mute ${dialog.target} --lift`))) return;
  const send = () => dialog.post("mute", { for: "0" }).then(() => dialog.close());
  const meaning = "This lifts its own mute. A mute of its whole namespace, kind or incident stays in force.";
  dialog.ask("Unmute", send, h("p", {}, meaning), dialog.signature);
}

/** An incident's row does not give its kinds, so only the plan can rule it out. @param {Row} row */
function hasLostMessages({ kind, open_message_count }) {
  return kind ? ["unconsumed", "failed"].includes(kind) : open_message_count > 0;
}

/** @param {string} target Its id. @param {Row} row An alert or an incident. */
export function actionButtons(target, row) {
  /** @param {string} words @param {(dialog: ActionDialog) => Promise<void>} begin */
  const button = (words, begin) => {
    const click = () => {
      const dialog = new ActionDialog(words, target, row.summary);
      dialog.attempt(() => begin(dialog));
    };
    return h("button", { click, "data-key": `${words} ${target}` }, words);
  };
  // Another site could frame the page, and trick the reader into a click.
  return (
    top === self &&
    row.state === "open" &&
    h(
      "span",
      { class: "set" },
      !row.acknowledged_at && button("Acknowledge", acknowledge),
      row.muted ? button("Unmute", unmute) : button("Mute", mute),
      hasLostMessages(row) && button("Resend…", resend),
    )
  );
}
