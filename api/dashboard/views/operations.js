import { h } from "../dom/elements.js";
import { dropdown, filters, search } from "../parts/filters.js";
import { operationTable } from "../parts/operations.js";
import { empty, heading } from "../parts/panels.js";
import { PAGE_SIZE, pager } from "../parts/tables.js";

const ANY = ["", "Any"];

export async function load({ api, query: { state, kind, origin, instance, cursor } }) {
  const wanted = { state, kind, origin, instance_id: instance };
  return { page: await api.get(["operations"], { ...wanted, cursor, limit: PAGE_SIZE, order: "newest" }) };
}

export function render({ query, page }) {
  const nothing = Object.keys(query).length
    ? empty("No operations match", "Clear the filters to see the others.")
    : empty(
        "No operations yet",
        "RAY_INSTALLING starts an install. RAY_STOP_REQUESTED or a cloud's notice starts a drain or a stop.",
      );
  return [
    heading("Operations"),
    filters(
      search("Instance id", "instance"),
      dropdown("State", "state", [ANY, "pending", "running", "succeeded", "failed", "cancelled"]),
      dropdown("Kind", "kind", [ANY, "install", "drain", "stop", "start_group", "stop_group"]),
      dropdown("Asked by", "origin", [ANY, "autoscaler", "interruption", "operator", "steering", "worker_group"]),
    ),
    h("div.panel", page.items.length ? operationTable(page.items) : nothing),
    pager(page.next_cursor),
  ];
}
