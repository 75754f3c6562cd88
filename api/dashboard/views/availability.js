// How likely a launch of each node type is to work, and why.

import { typeActions } from "../actions/availability.js";
import { scoreBar } from "../charts/bars.js";
import { loadHistory, rangeSwitcher, scoreChart } from "../charts/history.js";
import { h } from "../dom/elements.js";
import { seconds } from "../live/clock.js";
import { number, percent, price, words } from "../parts/format.js";
import { badge, name } from "../parts/labels.js";
import { empty, heading, panel } from "../parts/panels.js";
import { inLocalTime } from "../parts/prose.js";
import { PAGE_SIZE, pager, table } from "../parts/tables.js";
import { relative } from "../parts/times.js";
import { SERIES_LIMIT } from "../parts/tones.js";
import { typeLinks } from "./instance-counts.js";

export async function load({ api, cluster, query }) {
  const [page, history, decisions] = await Promise.all([
    api.get(["availability"], { limit: PAGE_SIZE, cursor: query.cursor }),
    loadHistory(api, query, cluster),
    api.get(["steering", "decisions"]),
  ]);
  return { page, history, decisions: decisions.items };
}

export function render({ cluster, page, history, decisions }) {
  const typeLink = typeLinks(cluster, page);
  const types = page.items;
  const meaning = [
    `The chance that a launch works now. A type that has never been seen scores ${percent(page.prior)}.`,
    !page.steering.enabled && " Steering is turned off.",
    page.steering.enabled && !page.steering.acting && " In observe mode, steering only says what it would do.",
  ];
  return [
    heading("Scores", h("p.muted", meaning)),
    types.length
      ? [
          panel(
            types.length > SERIES_LIMIT ? `The lowest ${SERIES_LIMIT} on this page` : "Over time",
            rangeSwitcher(),
            scoreChart(history, types),
          ),
          h("div.panel", scoreTable(page, typeLink)),
        ]
      : h("div.panel", empty("No node types yet", "They come from the config file and from the autoscaler.")),
    pager(page.next_cursor),
    decisions.length > 0 && panel("Steering's latest decisions", null, decisionTable(decisions, typeLink)),
  ];
}

const STEERING_TONES = { open: "green", fallback: "grey", resting: "amber", blocked: "red" };

function steering({ market, steering: { state, reason, until, too_dear: tooDear } }) {
  return [
    h("p", badge(STEERING_TONES[state], state), market && h("small.muted", ` ${market.replace("_", "-")}`)),
    (state === "resting" || state === "fallback" || tooDear) && h("small.muted", inLocalTime(reason)),
    until && h("p", h("small.muted", state === "blocked" ? "block ends " : "rest ends ", relative(until))),
  ];
}

function decisionTable(decisions, typeLink) {
  return table("Decisions", decisions, (decision) => [decision.at, decision.kind, decision.node_type].join(), [
    ["When", (decision) => relative(decision.at), "tight"],
    ["Decision", ({ kind, applied }) => [badge("grey", words(kind)), !applied && h("small.muted", " not applied")]],
    ["Machines", (decision) => [`${number(decision.count)} × `, typeLink(decision.node_type)]],
    ["Why", (decision) => decision.reason, "prose wide"],
  ]);
}

function scoreTable({ items: types, at }, typeLink) {
  const tally = (count, lastAt) => [h("p", number(count)), lastAt && h("small.muted", relative(lastAt, seconds(at)))];
  const priced = (known) => [
    h("p", price(known.hourly)),
    h("small.muted", `${known.source}, `, relative(known.at, seconds(at))),
  ];
  const why = (type) => [
    h("p", inLocalTime(type.reason)),
    type.cause === "launch" && h("small.muted", `${type.last_failure.kind}: ${type.last_failure.message}`),
  ];
  return table("Scores", types, (type) => type.node_type, [
    ["Type", (type) => [h("p", typeLink(type.node_type)), type.pool && h("small.muted", "pool ", name(type.pool))]],
    ["Steering", steering, "prose"],
    ["An hour", (type) => type.price && priced(type.price), "number"],
    ["Score", (type) => scoreBar(type.score)],
    ["Why", why, "prose"],
    ["Launched", (type) => tally(type.counts.successes, type.last_success_at), "number"],
    ["Failed", (type) => tally(type.counts.failures, type.last_failure_at), "number"],
    ["Preempted", (type) => tally(type.counts.preemptions, type.last_preemption_at), "number"],
    ["Rebalances", (type) => tally(type.counts.rebalances, type.last_rebalance_at), "number"],
    ["Failed installs", (type) => tally(type.counts.install_failures, type.last_install_failure_at), "number"],
    ["Actions", typeActions, "actions"],
  ]);
}
