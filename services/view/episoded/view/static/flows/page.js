// The flow map of one workflow or one episode, as a graph and as a table.

import { goTo, showAnswer } from "../answer.js";
import { badge, choice, counted, fill, h, notice } from "../dom.js";
import { table } from "../table.js";
import { duration, parseTime, stamp, zoneName } from "../time.js";
import { episodeLink, pageLink, params, withQuery } from "../url.js";
import { consumerOf, drawGraph, senderOf, typeOf } from "./graph.js";

/** @import { Row } from "../source.js" */

const MOST_DRAWN = 60;
const MORE_MESSAGES = "200000";

/** @param {HTMLElement} main */
export function showFlows(main) {
  const [menu, results] = [h("div", { class: "filters" }), h("div")];
  const episode = params.get("episode");
  document.title = "Flows · episoded";
  main.className = "listing flows";
  fill(main, h("h1", {}, episode ? `Flows of ${episode}` : "Flows"), menu, results);
  if (episode) {
    fill(menu, h("a", { href: episodeLink(episode) }, "Open the episode"));
    showMap(results, { episode });
    return;
  }
  let isShown = false;
  showAnswer(results, "api/workflows", (workflows) => {
    if (isShown) return;
    isShown = true;
    if (workflows.length) showWorkflow(menu, results, workflows);
    else fill(results, empty());
  });
}

/** The one that the address names, or else the one that ran last. @param {HTMLElement} menu @param {HTMLElement} results @param {Row[]} workflows */
function showWorkflow(menu, results, workflows) {
  const named = { workflow: params.get("workflow"), variant: params.get("variant") };
  const ofThatName = workflows.filter(({ workflow }) => (workflow ?? "") === (named.workflow ?? ""));
  const isNamed = named.workflow || params.has("unnamed");
  const chosen = isNamed
    ? (ofThatName.find(({ variant }) => variant === named.variant) ?? ofThatName[0] ?? named)
    : workflows[0];
  /** @type {[string, string][]} */
  const options = workflows.map(({ workflow, variant, episodes }, i) => [
    String(i),
    `${workflow ?? "No workflow name"}${variant ? `: ${variant}` : ""} (${counted(episodes, "episode")})`,
  ]);
  /** @param {string} index */
  const open = (index) => {
    const { workflow, variant } = workflows[Number(index)];
    goTo(pageLink("flows", { workflow, variant, unnamed: workflow ? null : "true" }));
  };
  fill(menu, choice("Workflow", options, String(workflows.indexOf(chosen)), open));
  showMap(results, { workflow: chosen.workflow ?? "", variant: chosen.variant ?? "" });
}

/** @param {HTMLElement} results @param {Record<string, string>} selection An empty value means "none", not "any". */
function showMap(results, selection) {
  const query = new URLSearchParams(selection);
  if (params.get("messages")) query.set("messages", params.get("messages") ?? "");
  showAnswer(results, `api/flows?${query}`, (/** @type {Row[]} */ flows) => {
    if (!flows.length) return fill(results, empty());
    const graph = h("div", { class: "flow-graph", role: "group", "aria-label": "The flow map", tabindex: 0 });
    const weightiest = [...flows]
      .sort((a, b) => b.lost - a.lost || b.messages - a.messages)
      .slice(0, MOST_DRAWN);
    fill(results, summary(flows), legend(), graph, table(COLUMNS, flows));
    drawGraph(
      graph,
      flows.filter((flow) => weightiest.includes(flow)),
    );
  });
}

/** @param {Row[]} flows */
function summary(flows) {
  const times = flows.flatMap((flow) => [parseTime(flow.first_at), parseTime(flow.last_at)]);
  const period = `from ${stamp(Math.min(...times))} to ${stamp(Math.max(...times))} (${zoneName()})`;
  const more = withQuery("flows", { ...Object.fromEntries(params), messages: MORE_MESSAGES });
  const { partial } = flows[0];
  return h(
    "p",
    {},
    partial ? `Only the latest messages, ${period}. ` : `All messages, ${period}. `,
    partial && !params.get("messages") && h("a", { href: more }, "Read ten times as many. "),
    flows.length > MOST_DRAWN && `The map has ${MOST_DRAWN} of the ${flows.length} flows in the table.`,
  );
}

function legend() {
  return h(
    "p",
    { class: "flow-legend" },
    h("span", { class: "flow-agent" }, "kind of agent"),
    h("span", { class: "flow-type" }, "type of message"),
    h("small", {}, "A wait is the median time from sending a message until its consumer acts."),
  );
}

function empty() {
  const words = "This page draws who sends what to whom, once an episode of the workflow has messages.";
  return notice(
    "No flows yet",
    h("p", {}, words),
    h("p", {}, "To see one, run ", h("code", {}, "episoded demo")),
  );
}

/** @param {number | null} seconds */
function wait(seconds) {
  return seconds != null && duration(seconds * 1000);
}

/** @param {Row} flow */
function losses({ lost, missing, unknown, last_lossy_episode_id: episode }) {
  const words = `▲ ${counted(lost)} ${missing ? "never reached the bus" : "lost"}`;
  return [
    lost > 0 && h("a", { href: episodeLink(episode), title: `Last in ${episode}` }, badge(words, "fault")),
    unknown > 0 && badge(`${counted(unknown)} unknown`, "unknown"),
  ];
}

/** @type {import("../table.js").Column[]} */
const COLUMNS = [
  { title: "Message type", cell: (flow) => h("strong", {}, typeOf(flow)), style: "subject" },
  { title: "From", cell: senderOf, style: "labelled" },
  { title: "To", cell: (flow) => consumerOf(flow) ?? h("small", {}, "no known consumer"), style: "labelled" },
  { title: "Messages", cell: (flow) => counted(flow.messages), style: "labelled number" },
  { title: "Losses", cell: losses },
  { title: "Median wait", cell: (flow) => wait(flow.median_wait), style: "labelled number" },
  { title: "p99 wait", cell: (flow) => wait(flow.p99_wait), style: "labelled number" },
];
