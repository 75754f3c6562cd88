import { isAhead } from "../live/clock.js";
import { FINAL_STATUSES } from "../parts/tones.js";
import { actionButton, reasonField, spanField } from "./confirm.js";

export const JOINED = ["RAY_RUNNING", "RAY_STOP_REQUESTED", "RAY_STOPPING"];
const DEADLINES = [
  [0, "No time: stop it now"],
  [120, "2 minutes"],
  [600, "10 minutes"],
  [3_600, "1 hour"],
  [21_600, "6 hours"],
  [86_400, "1 day"],
];
const PROTECTIONS = [
  [900, "15 minutes"],
  [3_600, "1 hour"],
  [28_800, "8 hours"],
  [86_400, "1 day"],
  [604_800, "7 days"],
];

/** Only those that the service would accept. */
export function instanceActions(instance, cluster) {
  if (instance.superseded_by || FINAL_STATUSES.includes(instance.status)) return null;
  const id = instance.instance_id;
  const isProtected = isAhead(instance.protected_until);
  const drainable = cluster.mode === "active" && JOINED.includes(instance.status) && instance.node_kind !== "HEAD";
  return [protect(id), isProtected && unprotect(id), drainable && !isProtected && drain(id)];
}

function drain(id) {
  return actionButton({
    verb: "Drain",
    subject: id,
    harmful: true,
    effect: "The node takes no new work, and is stopped when its work ends or its time is up. Its work sees a preemption. Ray cannot undo a drain.",
    fields: [spanField("Time for running work", "seconds", 600, DEADLINES), reasonField()],
    call: ({ seconds, reason }) => ["POST", ["instances", id, "drain"], { deadline_seconds: Number(seconds), reason }],
    outcome: (operation) => `The drain of ${id} is ${operation.id}.`,
  });
}

function protect(id) {
  return actionButton({
    verb: "Protect",
    subject: id,
    effect:
      "The autoscaler's drains and stops are refused for this long from now. A cloud's notice still drains the node.",
    fields: [spanField("For", "seconds", 3_600, PROTECTIONS), reasonField()],
    call: ({ seconds, reason }) => ["PUT", ["instances", id, "protection"], { ttl_seconds: Number(seconds), reason }],
    outcome: () => `${id} is protected.`,
  });
}

function unprotect(id) {
  return actionButton({
    verb: "Unprotect",
    subject: id,
    effect: "The autoscaler may drain or stop the node again.",
    call: () => ["DELETE", ["instances", id, "protection"]],
    outcome: () => `${id} is no longer protected.`,
  });
}
