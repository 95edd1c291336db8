// A running episode on the Now page: its name, its state and its account.

import { alertsBadge, integrityBadge, simulatedBadge } from "../badges.js";
import { badge, counted, h } from "../dom.js";
import { stageTable } from "../episode/account.js";
import { moment } from "../time.js";
import { episodeLink } from "../url.js";

/** @import { Row } from "../source.js" */

/** @param {Row} episode */
export function runningEpisode(episode) {
  const facts = [
    episode.namespace && `namespace ${episode.namespace}`,
    `started ${moment(episode.started_at)}`,
    `last active ${moment(episode.last_activity_at)}`,
    counted(episode.message_count, "message"),
  ];
  const { stages, integrity, integrity_reason } = episode;
  return h(
    "article",
    { class: "account", "data-integrity": integrity },
    h(
      "header",
      {},
      h("a", { href: episodeLink(episode.episode_id) }, episode.episode_id),
      badge(episode.status),
      integrity !== "pending" && integrityBadge(episode),
      simulatedBadge(episode),
      alertsBadge(episode),
      h("small", {}, facts.filter(Boolean).join(" · ")),
    ),
    h(
      "div",
      {},
      stages.length ? stageTable(stages) : h("small", {}, "None of its messages has been checked so far."),
      integrity_reason && h("small", {}, `Not verified: ${integrity_reason}.`),
    ),
  );
}
