import { h } from "../dom/elements.js";
import { own, span } from "../parts/format.js";
import { badge, groupBadge, name } from "../parts/labels.js";
import { empty, facts, heading, panel } from "../parts/panels.js";
import { PAGE_SIZE, pager, table } from "../parts/tables.js";
import { absolute, relative } from "../parts/times.js";
import { endingOf, leaseOf, workersOf } from "./worker-groups.js";

export async function load({ api, id, query }) {
  return { group: await api.get(["worker-groups", id], { group_id: query.group }) };
}

export function render({ query, group }) {
  const start = Math.max(0, Number(query.cursor) || 0);
  const workers = group.workers.slice(start, start + PAGE_SIZE);
  return [
    heading(name(group.name), groupBadge(group.state)),
    h(
      "div.panel",
      facts([
        ["Owner", name(group.owner)],
        ["Ray job", name(group.job_id)],
        ["Workers", workersOf(group)],
        ["Strategy", group.strategy],
        ["Lease", span(group.ttl_seconds)],
        ["Lease ends", leaseOf(group)],
        ["Created", absolute(group.created_at)],
        ["Started", relative(group.started_at)],
        ["Ended", relative(group.ended_at)],
        ["Why it ended", endingOf(group)],
        ["Id", name(group.id)],
        ["Namespace", name(group.namespace)],
        ["Placement group", name(group.placement_group_id)],
      ]),
    ),
    panel(
      "Workers",
      null,
      workers.length
        ? workerTable(workers, group)
        : empty("No workers", "They are listed once the whole group has started."),
    ),
    pager(start + PAGE_SIZE < group.workers.length && String(start + PAGE_SIZE)),
  ];
}

function workerTable(workers, group) {
  const shutdown = ({ rank }) => [
    group.killed_ranks.includes(rank) && badge("amber", "killed"),
    own(group.hook_errors, rank, null),
  ];
  return table("Workers", workers, (worker) => worker.rank, [
    ["Rank", (worker) => worker.rank, "number"],
    ["Local rank", (worker) => worker.local_rank, "number"],
    ["Actor", (worker) => name(worker.actor_name)],
    ["Ray node", (worker) => h("code", worker.node_id)],
    ["Shutdown", shutdown],
  ]);
}
