// A resend in the browser: the plan, the operator's confirmation, and what became of each message.

import { counted, h, sentence } from "../dom.js";
import { RequestError } from "../source.js";
import { table } from "../table.js";
import { duration } from "../time.js";
import { labelled } from "./dialog.js";

/** @import { Row } from "../source.js" */
/** @import { Column } from "../table.js" */
/** @import { ActionDialog } from "./dialog.js" */

const MOST_ROWS = 200;
const MOST_UNFOLDED = 8;
const MOST_NAMES = 5;
/** The answers that do not come from the daemon, and so do not tell how far it got. */
const NO_ANSWER = [0, 502, 504];

/** @type {Column[]} */
const COLUMNS = [
  {
    title: "Message",
    cell: (row) => [
      `${row.msg_type ?? "(no type)"} `,
      row.filename ?? h("code", {}, row.message_id),
      row.note && h("div", {}, h("small", {}, sentence(row.note))),
    ],
    style: "subject",
  },
  { title: "Episode", cell: (row) => row.episode_id, style: "labelled" },
];

/** @param {string} title @param {Row[]} rows @param {boolean} [open] */
function messageList(title, rows, open = rows.length <= MOST_UNFOLDED) {
  const more = rows.length - MOST_ROWS;
  return (
    rows.length > 0 &&
    h(
      "details",
      { open, "aria-label": title },
      h("summary", {}, `${title} (${counted(rows.length)})`),
      table(COLUMNS, rows.slice(0, MOST_ROWS)),
      more > 0 && h("small", {}, `And ${counted(more)} more.`),
    )
  );
}

/** @param {string[]} names */
function some(names) {
  const more = names.length - MOST_NAMES;
  return names.slice(0, MOST_NAMES).join(", ") + (more > 0 ? ` and ${counted(more)} more` : "");
}

/** @param {string} words */
function caution(words) {
  return h("p", { class: "caution" }, sentence(words));
}

/** @param {Row} plan */
function describePlan({ messages, skipped, listeners, warnings, rate }) {
  if (!messages.length) {
    const why = skipped.length
      ? ""
      : " Only a message that was on the bus, and was not consumed or failed, can be.";
    return [h("p", {}, h("b", {}, "There is nothing to send again."), why), messageList("Skipped", skipped)];
  }
  const places = some([...new Set(messages.map((/** @type {Row} */ one) => String(one.destination)))]);
  const seconds = Math.round(messages.length / rate);
  return [
    h(
      "p",
      {},
      h("b", {}, `This would publish ${counted(messages.length, "message")} to ${places},`),
      " unchanged and in their original order. Nothing has been sent yet.",
      seconds > 5 && ` It takes at least ${duration(1000 * seconds)}.`,
    ),
    ...listeners.map((/** @type {Row} */ { kind, agents, destination, ignores }) =>
      h(
        "p",
        ignores ? {} : { class: "caution" },
        `${kind}${agents.length ? ` (${some(agents)})` : ""} also listens on ${destination}, `,
        ignores ? `but should ignore these: ${ignores}.` : "and would act again.",
      ),
    ),
    !listeners.length && h("p", {}, "Nobody else is known to listen there."),
    ...warnings.map(caution),
    messageList("To send", messages),
    messageList("Skipped", skipped),
  ];
}

/** @param {Row} result */
function describeResult({ sent, unknown, not_sent, skipped, error }) {
  const total = sent.length + unknown.length + not_sent.length;
  return [
    h(
      "p",
      { role: "status" },
      h("b", {}, `Sent ${error ? `${counted(sent.length)} of ` : ""}${counted(total, "message")}.`),
      sent.length > 0 && " Their alerts resolve once the consumer has taken them.",
    ),
    error && caution(`It stopped early: ${error}`),
    messageList("May or may not have gone", unknown, true),
    messageList("Not sent", not_sent),
    messageList("Sent", sent),
    messageList("Skipped", skipped),
  ];
}

/** @param {ActionDialog} dialog */
export async function resend(dialog) {
  if (!(await dialog.permissions(`episoded resend ${dialog.target}`))) return;
  const to = h("input", { maxlength: 255, placeholder: "Where each was first sent" });
  // A plan holds for one destination, so a change takes away the button that confirms it.
  to.addEventListener("input", () => dialog.offer("Show the plan", showPlan));

  async function showPlan() {
    const asked = to.value.trim();
    const plan = await dialog.post("resend", { to: asked });
    const content = describePlan(plan);
    if (plan.off) return dialog.tell(caution(`This plan cannot be carried out: ${plan.off}`), content);
    const fields = [labelled("Destination", to), plan.messages.length > 0 && dialog.signature].flat();
    if (!plan.messages.length) return dialog.tell(content, plan.skipped.length > 0 && fields);
    dialog.ask(
      `Resend ${counted(plan.messages.length, "message")}`,
      () => send(plan, asked),
      content,
      fields,
    );
  }

  /** @param {Row} plan @param {string} asked */
  async function send(plan, asked) {
    const words = `Sending ${counted(plan.messages.length, "message")}… Closing this does not stop it.`;
    dialog.tell(h("p", { role: "status" }, words));
    try {
      const result = await dialog.post("resend", { to: asked, confirm: plan.plan_id });
      dialog.tell(describeResult(result));
      if (result.error) dialog.offer("Show the plan again", showPlan);
    } catch (error) {
      const unanswered = !(error instanceof RequestError) || NO_ANSWER.includes(error.status);
      const doubt = "No answer came, so the resend may still be going on. A new plan shows what has gone.";
      dialog.ask("Show the plan again", showPlan, unanswered && caution(doubt), dialog.tokenField);
      throw error;
    } finally {
      // The reader must learn of a refusal, even after closing the dialog.
      dialog.open();
    }
  }

  const waiting = dialog.lacksToken ? dialog.tokenField : h("p", {}, "Working out the plan…");
  dialog.ask("Show the plan", showPlan, waiting);
  if (!dialog.lacksToken) await showPlan();
}
