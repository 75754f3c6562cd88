import { actionButton } from "./confirm.js";

export function operationAction(operation) {
  if (operation.can_retry) return retry(operation);
  return !operation.ended_at && !operation.worker_group && cancel(operation);
}

function cancel(operation) {
  const { id, kind, instance_id: instance } = operation;
  return actionButton({
    verb: "Cancel",
    yes: `Cancel the ${kind}`,
    subject: id,
    harmful: true,
    effect: `This is the ${kind} of ${instance}. ${effectOfCancel(operation)}`,
    facts: operation,
    look: (api) => api.get(["operations", id]),
    warning: (_, latest) => latest.cancel_warning ?? drainGoesOn(latest),
    call: () => ["POST", ["operations", id, "cancel"]],
    outcome: () => `${id} is cancelled.`,
  });
}

function effectOfCancel({ kind, origin }) {
  if (kind === "install") return "Any command that it is running is ended, and there is no further attempt.";
  if (origin === "autoscaler") return "Nodekeeper stops trying, but cannot take back what Ray has already accepted.";
  const cloud = origin === "interruption" ? " The cloud's own plans for the machine do not change." : "";
  return `Nodekeeper will not stop the node at its deadline.${cloud}`;
}

function drainGoesOn({ phase }) {
  return (
    phase === "draining" &&
    "Ray is already draining this node, and cannot undo that. It gets no new work, and leaves when its work has ended."
  );
}

function retry(operation) {
  const { id, kind } = operation;
  return actionButton({
    verb: "Retry",
    subject: id,
    harmful: kind !== "install",
    effect: effectOfRetry(operation),
    call: () => ["POST", ["operations", id, "retry"]],
    outcome: (successor) => `${successor.id} retries ${id}.`,
  });
}

function effectOfRetry({ kind, origin, instance_id: instance }) {
  if (kind === "install") return `The install of ${instance} runs again, from its first command.`;
  if (kind === "stop") return `${instance} is stopped at once, with any work that runs on it.`;
  if (origin === "autoscaler") return `${instance} leaves the cluster if it is still idle.`;
  const when = origin === "interruption" ? "when the time for its work is up" : "after as long as it was first given";
  return `${instance} is drained: it gets no new work, and is stopped ${when}.`;
}
