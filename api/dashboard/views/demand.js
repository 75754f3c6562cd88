// Who asks for what, against what the cluster has, and what is not sent to Ray.

import { capacityMeters, resourcesOf } from "../charts/capacity.js";
import { demandChart, loadHistory, rangeSwitcher } from "../charts/history.js";
import { h } from "../dom/elements.js";
import { dropdown } from "../parts/filters.js";
import { number, plural, resources, shape } from "../parts/format.js";
import { badge, groupLink, name } from "../parts/labels.js";
import { empty, heading, panel } from "../parts/panels.js";
import { PAGE_SIZE, pager, table } from "../parts/tables.js";
import { relative } from "../parts/times.js";
import { waitingPanel } from "../parts/waiting.js";

const SHAPES_SHOWN = 5;
const METERS_SHOWN = 8;

export async function load({ api, cluster, query }) {
  // Owners come from a page of requests, since `owners=true` reads every one.
  const [demand, waiting, page, history] = await Promise.all([
    api.get(["demand"]),
    api.get(["waiting"]),
    api.get(["resource-requests"], { limit: PAGE_SIZE, cursor: query.cursor }),
    loadHistory(api, query, cluster),
  ]);
  return { demand, waiting, page, history };
}

export function render({ cluster, query, demand, waiting, page, history }) {
  const names = resourcesOf(demand);
  const [first = "CPU", ...others] = names;
  const charted = query.resource ?? first;
  const metered = names.filter((resource, index) => index < METERS_SHOWN || resource === charted);
  const unsent = "This demand is not sent to Ray: that needs active mode, and an agent or a gcs_address.";
  return [
    heading("Demand", !cluster.capabilities.push_demand && h("p.muted", unsent)),
    h(
      "div.columns.even",
      panel(
        "Against capacity",
        demand.padding_cpus > 0 && h("span.muted", `Padded by ${plural(demand.padding_cpus, "spare CPU")}`),
        names.length ? capacityMeters(demand, metered, page.items) : empty("No demand and no capacity yet"),
      ),
      panel(
        "Over time",
        [dropdown("Resource", "resource", [["", first], ...others]), rangeSwitcher()],
        demandChart(history, demand, charted),
      ),
    ),
    waitingPanel(waiting, waiting.next_cursor && h("span.muted", `The oldest of ${number(waiting.total)}`)),
    demand.withheld.length > 0 && withheldPanel(demand),
    panel(
      "Requests",
      null,
      page.items.length
        ? requestTable(page.items, demand)
        : empty(
            "No live requests",
            "A job asks with ",
            h("code", "client.reserve"),
            ". A request ends when its time to live runs out.",
          ),
    ),
    pager(page.next_cursor),
    demand.pending_groups.length > 0 &&
      panel(
        "Pending worker groups",
        h("span.muted", "Ray scales up for these through their placement groups"),
        table("Pending worker groups", demand.pending_groups, (group) => group.worker_group, [
          ["Group", (group) => groupLink(group.worker_group)],
          ["Bundles", shape, "prose"],
        ]),
      ),
  ];
}

function withheldPanel({ withheld, withheld_count: count }) {
  return panel(
    "Withheld from Ray",
    count > withheld.length &&
      h("span.muted", `The first ${withheld.length} of ${number(count)}. The bars count only these.`),
    table("Withheld from Ray", withheld, (item) => `${item.execution_id} ${shape(item)}`, [
      ["Request", (item) => name(item.execution_id) ?? h("span.muted", "padding")],
      ["Bundles", shape],
      ["Why", (item) => [h("code", item.code), " ", item.reason], "prose"],
    ]),
  );
}

function requestTable(requests, demand) {
  const withheld = new Set(demand.withheld.map((item) => item.execution_id));
  const bundles = ({ shapes }) => [
    shapes.slice(0, SHAPES_SHOWN).map((one) => h("p", shape(one))),
    shapes.length > SHAPES_SHOWN && h("p.muted", `and ${plural(shapes.length - SHAPES_SHOWN, "more shape")}`),
  ];
  return table("Requests", requests, (request) => request.execution_id, [
    ["Request", ({ execution_id: id }) => h("div.chips", name(id), withheld.has(id) && badge("red", "withheld"))],
    ["Owner", (request) => name(request.owner)],
    ["Priority", (request) => number(request.priority), "number"],
    ["Bundles", bundles],
    ["In all", (request) => resources(request.requested)],
    ["Padded", (request) => (request.pad ? "yes" : "no")],
    ["Renewed", (request) => relative(request.updated_at), "number"],
    ["Expires", (request) => relative(request.expires_at), "number"],
  ]);
}
