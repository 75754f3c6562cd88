// What the cluster has cost, on what and for whom, and the machines that are wasting most now.

import { valueTicks } from "../charts/axes.js";
import { choosePeriod, periodSwitcher } from "../charts/period.js";
import { timeChart } from "../charts/timechart.js";
import { h } from "../dom/elements.js";
import { seconds } from "../live/clock.js";
import { inCluster } from "../live/route.js";
import { compact, money, percent, price, sum } from "../parts/format.js";
import { badge, name, typeLink } from "../parts/labels.js";
import { empty, facts, heading, panel } from "../parts/panels.js";
import { table } from "../parts/tables.js";
import { age } from "../parts/times.js";
import { SERIES_LIMIT, seriesTone } from "../parts/tones.js";

const DAY = 86_400;
const RANGES = { "7d": 7 * DAY, "30d": 30 * DAY, "90d": 90 * DAY, "1y": 365 * DAY };
const TONES = { busy: "green", idle: "amber", starting: "blue", draining: "brown", leaked: "red", unknown: "grey" };
const WASTE_SHOWN = 10;

const dayOf = (at) => Math.floor(at / DAY) * DAY;
const wholeDay = (at) => [dayOf(at), dayOf(at) + DAY];

export async function load({ api, cluster, query }) {
  const { range, end: to } = choosePeriod(query, RANGES, "7d");
  // The end is not included, so a period that ends at midnight has nothing of the next day.
  const lastDay = dayOf(to ? to - 0.001 : seconds(cluster.time));
  const from = lastDay + DAY - range;
  const [states, owners, waste] = await Promise.all([
    api.getRecent(["costs"], { by: "state", from, to, daily: true }),
    api.getRecent(["costs"], { by: "owner", from, to, daily: true, limit: SERIES_LIMIT }),
    api.getRecent(["waste"], { limit: WASTE_SHOWN }),
  ]);
  return { states, owners, waste, from, lastDay, live: !to };
}

export function render({ states, owners, waste, from, lastDay, live }) {
  const days = Array.from({ length: (lastDay - from) / DAY + 1 }, (_, index) => from + index * DAY);
  const on = (day) => money(sum(states.items.map((item) => costOn(item, day))), states.currency);
  const ownerTone = (item, index) => (item.key === "unattributed" ? "grey" : seriesTone(index));
  return [
    heading("Costs", periodSwitcher(RANGES, "7d")),
    h(
      "div.panel",
      facts([
        [`In ${days.length} days`, money(states.total, states.currency)],
        ["Yesterday (UTC)", live && on(lastDay - DAY)],
        ["Today so far", live && on(lastDay)],
      ]),
      states.unpriced_types.length > 0 &&
        h("p.more.muted", "Not counted, for want of a price: ", name(states.unpriced_types.join(", "))),
      states.unconfirmed_hours > 0 &&
        h(
          "p.more.muted",
          `Unconfirmed, and not counted: ${money(states.unconfirmed_cost, states.currency)} for `,
          `${price(states.unconfirmed_hours)} node hours after the cluster was last heard.`,
        ),
      states.catching_up && h("p.more.muted", "The latest updates are still being entered."),
    ),
    states.items.length
      ? h(
          "div.columns.even",
          breakdown("State", states, days, (item) => TONES[item.key]),
          breakdown("Owner", owners, days, ownerTone),
        )
      : h("div.panel", empty("No machine ran in this time", "A machine costs from its allocation to its end.")),
    wastePanel(waste),
    waste.underused.length > 0 && underusedPanel(waste),
  ];
}

const costOn = (item, day) => item.days[new Date(day * 1000).toISOString().slice(0, 10)] ?? 0;

function breakdown(noun, { items: all, total, end, unpriced_hours: unpriced }, days, toneOf) {
  const items = all.filter((item) => item.node_hours > 0);
  const title = `By ${noun.toLowerCase()}`;
  // The last point is the present, which gives today its width.
  const times = [...days, Math.max(seconds(end) - 0.001, days.at(-1))];
  const series = items.map((item, index) => ({
    name: item.key,
    tone: toneOf(item, index),
    filled: true,
    values: times.map((at) => costOn(item, at)),
  }));
  const ticks = valueTicks(Math.max(...times.map((_, index) => sum(series.map((one) => one.values[index])))));
  const range = times.at(-1) - times[0];
  const label = `Cost of each day by ${noun.toLowerCase()}`;
  return panel(
    title,
    h("span.muted", "Each UTC day"),
    timeChart({ label, times, range, series, ticks, formatValue: price, formatTick: compact, around: wholeDay }),
    table(title, items, (item) => item.key, [
      [noun, (item) => name(item.key)],
      ["Cost", (item) => (item.unpriced_hours < item.node_hours ? price(item.cost) : "No price"), "number"],
      ["Share", (item) => total > 0 && percent(item.cost / total), "number"],
      ["Node hours", (item) => price(item.node_hours), "number"],
      ["GPU hours", (item) => price(item.gpu_hours), "number"],
      ...(unpriced > 0 ? [["Unpriced hours", (item) => price(item.unpriced_hours), "number"]] : []),
    ]),
  );
}

const link = (item) => h("a", { href: inCluster(["instances", item.instance_id]) }, name(item.cloud_instance_id));

function wastePanel({ items, total, currency }) {
  return panel(
    "Idle and leaked now",
    total > 0 && h("span.muted", `${money(total, currency)} so far, in all`),
    items.length
      ? table("Idle and leaked now", items, (item) => item.cloud_instance_id, [
          ["Machine", link],
          ["Type", (item) => typeLink(item.node_type)],
          ["State", (item) => badge(TONES[item.state], item.state)],
          ["Unused for", (item) => age(item.since), "number"],
          ["An hour", (item) => item.hourly_cost !== null && price(item.hourly_cost), "number"],
          ["So far", (item) => item.cost !== null && price(item.cost), "number"],
        ])
      : empty("No machine is known to be idle or leaked"),
  );
}

const uses = ({ used, total }) =>
  Object.keys(total)
    .filter((resource) => !resource.endsWith("memory"))
    .map((resource) => `${compact(used[resource] ?? 0)} of ${compact(total[resource])} ${resource}`)
    .join(", ");

function underusedPanel({ underused, underused_total: total, currency }) {
  return panel(
    "Under-used now",
    total > 0 && h("span.muted", `${money(total, currency)} so far, for the unused part`),
    table("Under-used now", underused, (item) => item.cloud_instance_id, [
      ["Machine", link],
      ["Type", (item) => typeLink(item.node_type)],
      ["Owners", (item) => name(item.owners.join(", "))],
      ["Uses", uses],
      ["Move", (item) => (item.held_by ? `held by ${item.held_by}` : item.move_state)],
      ["For", (item) => age(item.since), "number"],
      ["Unused, an hour", (item) => item.unused_hourly_cost !== null && price(item.unused_hourly_cost), "number"],
      ["So far", (item) => item.cost !== null && price(item.cost), "number"],
    ]),
  );
}
