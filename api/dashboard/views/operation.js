import { operationAction } from "../actions/operations.js";
import { h } from "../dom/elements.js";
import { words } from "../parts/format.js";
import { askedBy, attemptList, operationBadge, progress, subjectLink } from "../parts/operations.js";
import { empty, facts, heading, panel } from "../parts/panels.js";
import { absolute, duration, relative } from "../parts/times.js";

export async function load({ api, id }) {
  return { operation: await api.get(["operations", id]) };
}

export function render({ operation }) {
  return [
    heading(
      `${words(operation.kind)} ${operation.id}`,
      operationBadge(operation),
      h("div.buttons", operationAction(operation)),
    ),
    h(
      "div.panel",
      facts([
        ["For", subjectLink(operation)],
        ["Asked by", askedBy(operation)],
        ["Reason", (operation.error || operation.waiting) && operation.reason],
        ["Created", absolute(operation.created_at)],
        ["Ran for", duration(operation.started_at, operation.ended_at)],
        ["Ended", relative(operation.ended_at)],
        ["Deadline", !operation.ended_at && relative(operation.deadline)],
      ]),
      h("div.operation", progress(operation)),
    ),
    panel(
      "Attempts",
      null,
      operation.attempts.length ? h("div.operation", attemptList(operation)) : empty("No attempt has begun"),
    ),
  ];
}
