import { h } from "../dom/elements.js";
import { isAhead } from "../live/clock.js";
import { dropdown, filters, search } from "../parts/filters.js";
import { badge, instanceLink, name, statusBadge } from "../parts/labels.js";
import { empty, heading } from "../parts/panels.js";
import { PAGE_SIZE, pager, table } from "../parts/tables.js";
import { age, relative } from "../parts/times.js";
import { FINAL_STATUSES, STATUSES } from "../parts/tones.js";
import { statusChips } from "./instance-counts.js";

export async function load({ api, query }) {
  if (query.find) return { page: await find(api, query.find) };
  const everything = query.show === "all";
  const page = await api.get(["instances"], {
    limit: PAGE_SIZE,
    cursor: query.cursor,
    order: query.order ?? "newest",
    status: query.status,
    instance_type: query.type,
    live: !everything && !FINAL_STATUSES.includes(query.status),
    include_superseded: everything,
  });
  return { page };
}

/** An id names one thing, so the other filters do not apply. */
async function find(api, id) {
  const [byId, byMachine] = await Promise.all([
    api.get(["instances", id]).catch((error) => (error.status === 404 ? null : Promise.reject(error))),
    api.get(["instances"], { cloud_instance_id: id, include_superseded: true, order: "newest" }),
  ]);
  return { items: [byId, ...byMachine.items.filter((instance) => instance.instance_id !== id)].filter(Boolean) };
}

export function marks(instance) {
  return [
    instance.node_kind === "HEAD" && badge("slate", "head"),
    isAhead(instance.protected_until) && badge("cyan", "protected"),
    instance.stand_in && badge("grey", "stand-in"),
    isAhead(instance.interruption_deadline) && badge("amber", "taken away ", relative(instance.interruption_deadline)),
    instance.superseded_by && badge("grey", "superseded"),
  ];
}

export function render({ cluster, query, page }) {
  const types = [...new Set(cluster.instances.map((row) => row.instance_type))].filter(Boolean);
  const counts = cluster.instances.filter((row) => !query.type || row.instance_type === query.type);
  return [
    heading("Instances", !query.find && statusChips(counts, query.status)),
    filters(
      search("Instance or machine id", "find"),
      !query.find && [
        dropdown("Status", "status", [["", "Any"], ...STATUSES]),
        dropdown("Type", "type", [["", "Any"], ...types]),
        dropdown("Show", "show", [
          ["", "Live"],
          ["all", "Live and ended"],
        ]),
        dropdown("Order", "order", [
          ["", "Newest first"],
          ["oldest", "Oldest first"],
        ]),
      ],
    ),
    h("div.panel", page.items.length ? instanceTable(page.items) : nothing(query)),
    pager(page.next_cursor),
  ];
}

function instanceTable(instances) {
  return table("Instances", instances, (instance) => instance.instance_id, [
    ["Instance", (instance) => instanceLink(instance.instance_id)],
    ["Status", (instance) => h("div.chips", statusBadge(instance.status), marks(instance))],
    ["For", (instance) => age(instance.status_since), "tight"],
    ["Type", (instance) => name(instance.instance_type)],
    ["Machine", (instance) => name(instance.cloud_instance_id)],
    ["Address", (instance) => name(instance.address)],
    ["Created", (instance) => relative(instance.created_at), "number"],
  ]);
}

function nothing(query) {
  if (query.find) return empty("No instance or machine has this id", "The whole id is needed, in the same case.");
  if (query.status || query.type || query.cursor)
    return empty("No instances match", "Clear the filters to see the others.");
  return empty("No live instances", "They appear when the autoscaler sends status updates.");
}
