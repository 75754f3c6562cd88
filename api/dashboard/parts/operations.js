// Operations in a table, and one operation's attempts.

import { operationAction } from "../actions/operations.js";
import { h } from "../dom/elements.js";
import { isAhead } from "../live/clock.js";
import { number } from "./format.js";
import { badge, groupLink, instanceLink, operationLink, stateBadge } from "./labels.js";
import { output } from "./output.js";
import { table } from "./tables.js";
import { absolute, duration, relative } from "./times.js";

const TIMESTAMP = /(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z)/;

export const subjectLink = (operation) => instanceLink(operation.instance_id) || groupLink(operation.worker_group);

/** Show this, not `state`: by that, a drain is "pending" for as long as its node drains. */
export const operationBadge = (operation) => stateBadge(operation.phase);

export function progress(operation) {
  const { error, waiting, reason, phase, kind } = operation;
  const next = !waiting && isAhead(operation.next_attempt_at);
  // An install's message quotes its command, whose words stay as they are.
  const worded = kind === "install" ? (text) => text : inLocalTime;
  return [
    waiting && h("p", worded(waiting)),
    error && h("p", phase !== "cancelled" && [h("code", error.code), " "], worded(error.message)),
    !waiting && !error && h("p.muted", reason),
    next && h("p.muted", phase === "scheduled" ? "Begins " : "Next attempt ", relative(operation.next_attempt_at)),
  ];
}

function inLocalTime(text) {
  return text.split(TIMESTAMP).map((part, index) => (index % 2 && Date.parse(part) ? absolute(part) : part));
}

export function operationTable(operations) {
  return table("Operations", operations, (operation) => operation.id, [
    ["Operation", (operation) => operationLink(operation.id), "tight"],
    ["Kind", (operation) => operation.kind, "tight"],
    ["State", operationBadge],
    ["For", subjectLink],
    ["Asked by", (operation) => operation.origin, "tight"],
    ["Detail", progress, "prose"],
    ["Attempts", (operation) => number(operation.attempt_count), "number"],
    ["Created", (operation) => relative(operation.created_at), "number"],
    ["Action", (operation) => operationAction(operation), "actions"],
  ]);
}

export function attemptList({ attempts, attempt_count: count }) {
  return [
    count > attempts.length && h("p.muted", `The latest ${attempts.length} of ${number(count)} attempts.`),
    attempts.map((attempt) => attemptItem(attempt, attempt === attempts.at(-1))),
  ];
}

function attemptItem(attempt, latest) {
  return h(
    "details.attempt",
    { key: attempt.number, open: latest },
    h(
      "summary",
      h("strong", `Attempt ${attempt.number}`),
      stateBadge(attempt.state),
      attempt.exit_code > 0 && badge("grey", `exit ${attempt.exit_code}`),
      h(
        "span.muted",
        "started ",
        relative(attempt.started_at),
        ", ran ",
        duration(attempt.started_at, attempt.ended_at),
      ),
    ),
    attempt.error && h("p", attempt.error.message),
    attempt.output ? output(`Output of attempt ${attempt.number}`, attempt.output) : h("p.muted", "No output."),
  );
}
