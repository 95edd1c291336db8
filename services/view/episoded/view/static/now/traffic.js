// A day's messages and losses as two rows of bars. Each has its own scale, so that one loss in a million shows.

import { counted, h } from "../dom.js";
import { clock, nextRoundTime, parseTime, zoneName } from "../time.js";

/** @import { Row } from "../source.js" */

const LABEL_STEP_MS = 6 * 3_600_000;

/** @param {Row[]} periods @param {"messages" | "lost"} name @param {(count: number) => string} say */
function series(periods, name, say) {
  const counts = periods.map((period) => period[name]);
  const [most, total] = [Math.max(...counts), counts.reduce((a, b) => a + b)];
  const bars = periods.map((period) => {
    const [from, to] = [period.started_at, period.ended_at].map((time) => clock(parseTime(time), 60_000));
    const bar = h("i");
    bar.style.height = period[name] ? `max(3px, ${(100 * period[name]) / most}%)` : "0";
    return h("span", { title: `${from} to ${to}: ${say(period[name])}` }, bar);
  });
  return h(
    "figure",
    { "data-series": name, "data-any": total > 0 },
    h(
      "figcaption",
      {},
      h("b", {}, say(total)),
      most > 0 && h("small", {}, `highest: ${counted(most)} in 30 min`),
    ),
    h("div", { class: "bars" }, bars),
  );
}

/** @param {Row[]} periods */
export function trafficChart(periods) {
  const [from, to] = [parseTime(periods[0].started_at), parseTime(periods.at(-1)?.ended_at)];
  const labels = [];
  for (let t = nextRoundTime(from, LABEL_STEP_MS); t < to; t = nextRoundTime(t, LABEL_STEP_MS)) {
    const share = (t - from) / (to - from);
    const label = h("span", {}, clock(t, 60_000));
    label.style.left = `${100 * share}%`;
    // The right end is kept for the word "now".
    if (share < 0.8) labels.push(label);
  }
  return [
    h(
      "div",
      { class: "traffic" },
      series(periods, "messages", (count) => counted(count, "message")),
      series(periods, "lost", (count) => `${counted(count)} known to be lost`),
      h("div", { class: "hours", title: zoneName() }, labels, h("b", {}, "now")),
    ),
  ];
}
