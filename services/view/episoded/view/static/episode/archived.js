// The page of an archived episode: what its summary holds, and how to bring its messages back.

import { counted, fill, h, notice, withCode } from "../dom.js";
import { ALERT_COLUMNS, BY_STATE } from "../listings.js";
import { keepShowing } from "../polling.js";
import { table } from "../table.js";
import { parseTime, stamp, zoneName } from "../time.js";
import { pageLink } from "../url.js";
import { headline, stageTable } from "./account.js";
import { showTitle } from "./toolbar.js";

/** @import { Row, Source } from "../source.js" */
/** @import { Column } from "../table.js" */

/** @type {Column[]} */
const FINDING_COLUMNS = [
  { title: "Severity", cell: (row) => row.severity },
  {
    title: "Finding",
    cell: (row) => [
      h("b", {}, row.title),
      h("div", {}, row.description),
      h("small", {}, withCode(row.suggested_fix)),
    ],
    style: "subject",
  },
];

/** The path as one word of a shell command. @param {string} path */
function quoted(path) {
  return /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
}

/** @param {Row} head @param {Row[]} stages @param {boolean} served */
function content(head, stages, served) {
  const { episode, alerts, findings } = head;
  const title = h("div", { class: "title" });
  showTitle(title, { head }, served);
  const late = episode.late_message_count;
  return [
    title,
    notice(
      "This episode is archived",
      h(
        "p",
        {},
        `Its messages left the database at ${stamp(parseTime(episode.archived_at))} ${zoneName()}, so there are no lanes to draw. `,
        late > 0 && `${counted(late, "message")} came after that, and cannot be judged without them. `,
        "To bring them back:",
      ),
      h("code", {}, `episoded import ${quoted(episode.archive_file)}`),
    ),
    h(
      "details",
      { class: "account", open: true, "aria-label": "Account", "data-integrity": episode.integrity },
      h("summary", {}, headline(episode, stages)),
      h("div", {}, stages.length > 0 && stageTable(stages)),
    ),
    ...(alerts.length ? [h("h2", {}, "Alerts"), table(ALERT_COLUMNS, alerts, BY_STATE.styleOf)] : []),
    ...(findings.length ? [h("h2", {}, "Findings"), table(FINDING_COLUMNS, findings)] : []),
    served &&
      h(
        "p",
        {},
        h("a", { href: pageLink("compare", { episode: episode.episode_id }) }, "Compare with others"),
      ),
  ];
}

/** @param {HTMLElement} main @param {Source} source */
export async function showArchived(main, source) {
  const read = () => Promise.all(["head", "account"].map(async (name) => (await source.part(name)).content));
  /** @param {Row[]} parts */
  const show = ([head, account]) => {
    if (head.episode.archived_at) return content(head, account.stages, source.served);
    location.reload();
    return [notice("Loading…")];
  };
  main.className = "listing archived";
  if (source.served) await keepShowing(main, read, show)();
  else fill(main, show(await read()));
}
