import { isLeased, shutDown } from "../actions/worker-groups.js";
import { h } from "../dom/elements.js";
import { inCluster } from "../live/route.js";
import { dropdown, filters } from "../parts/filters.js";
import { plural, shape } from "../parts/format.js";
import { groupBadge, name } from "../parts/labels.js";
import { empty, heading } from "../parts/panels.js";
import { pager, table } from "../parts/tables.js";
import { relative } from "../parts/times.js";

// Each group comes with all its workers, which may be thousands.
const GROUPS_SHOWN = 20;

export async function load({ api, query: { state, cursor } }) {
  return { page: await api.get(["worker-groups"], { state, cursor, limit: GROUPS_SHOWN, order: "newest" }) };
}

export const workersOf = (group) =>
  shape({ ...group, count: group.num_workers, resources: group.resources_per_worker });
export const leaseOf = (group) => isLeased(group) && relative(group.expires_at);
export const endingOf = ({ error, stop_reason: reason }) =>
  error ? [h("code", error.code), " ", error.message] : reason;

export function render({ query, page }) {
  const nothing = Object.keys(query).length
    ? empty("No worker groups match", "Clear the filters to see the others.")
    : empty(
        "No worker groups",
        "A group is a set of Ray actors that start and end together. A job starts one through the client or the API.",
      );
  return [
    heading("Worker groups"),
    filters(dropdown("State", "state", [["", "Any"], "pending", "running", "stopping", "stopped", "failed"])),
    h("div.panel", page.items.length ? groupTable(page.items) : nothing),
    pager(page.next_cursor),
  ];
}

// The name of a failed group may lead to a later one.
function link(group, text) {
  const query = group.state === "failed" ? { group: group.id } : {};
  return h("a", { href: inCluster(["worker-groups", group.name], query) }, text);
}

function machinesOf(group) {
  const { size } = new Set(group.workers.map((worker) => worker.node_id));
  return size > 0 && link(group, plural(size, "machine"));
}

function groupTable(groups) {
  return table("Worker groups", groups, (group) => group.id, [
    ["Group", (group) => link(group, name(group.name))],
    ["Owner", (group) => name(group.owner)],
    ["State", (group) => groupBadge(group.state)],
    ["Workers", workersOf, "tight"],
    ["Machines", machinesOf, "tight"],
    ["Why it ended", endingOf, "prose"],
    ["Created", (group) => relative(group.created_at), "number"],
    ["Lease ends", leaseOf, "number"],
    ["Action", shutDown, "actions"],
  ]);
}
