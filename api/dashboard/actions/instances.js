import { isAhead, now, seconds } from "../live/clock.js";
import { moment } from "../parts/format.js";
import { FINAL_STATUSES } from "../parts/tones.js";
import { actionButton, reasonField, spanField } from "./confirm.js";

const JOINED = ["RAY_RUNNING", "RAY_STOP_REQUESTED", "RAY_STOPPING"];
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

const local = (time) => moment(seconds(time));
const after = (span) => now() + Number(span);

/** The drains and stops that have yet to end. */
export async function liveDrains(api, id) {
  const query = { instance_id: id, kind: ["drain", "stop"], state: ["pending", "running"] };
  return (await api.get(["operations"], query)).items;
}

/** Only those that the service would accept. */
export function instanceActions(instance, drains, cluster) {
  if (instance.superseded_by || FINAL_STATUSES.includes(instance.status)) return null;
  const id = instance.instance_id;
  const about = { subject: id, facts: { instance, drains }, look: (api) => lookAgain(api, id) };
  const isProtected = isAhead(instance.protected_until);
  const drainable = cluster.mode === "active" && JOINED.includes(instance.status) && instance.node_kind !== "HEAD";
  return [
    !instance.draining && protect(about),
    isProtected && unprotect(about),
    drainable && !isProtected && drain(about),
  ];
}

async function lookAgain(api, id) {
  const [instance, drains] = await Promise.all([api.get(["instances", id]), liveDrains(api, id)]);
  return { instance, drains };
}

function drain(about) {
  const id = about.subject;
  return actionButton({
    ...about,
    verb: "Drain",
    harmful: true,
    effect: effectOfDrain,
    fields: [spanField("Time for running work", "span", 600, DEADLINES), reasonField()],
    warning: earlierDeadline,
    call: ({ span, reason }) => ["POST", ["instances", id, "drain"], { deadline_seconds: Number(span), reason }],
    outcome: (operation) => `The drain of ${id} is ${operation.id}. Its deadline is ${local(operation.deadline)}.`,
  });
}

function effectOfDrain({ span }, { drains }) {
  if (!Number(span)) return "The node is stopped at once, which its work sees as a preemption. This cannot be undone.";
  const first = firstToStop(drains, after(span));
  const end = first ? local(first.stop_at) : moment(after(span));
  return `The node takes no new work. It is stopped when its work ends, or else at ${end}, which that work sees as a preemption. Ray cannot undo a drain.`;
}

function firstToStop(drains, before) {
  const earlier = drains.filter((one) => one.stop_at && seconds(one.stop_at) < before);
  return earlier.sort((one, other) => seconds(one.stop_at) - seconds(other.stop_at))[0];
}

function earlierDeadline({ span }, { drains }) {
  const first = firstToStop(drains, after(span));
  return (
    first &&
    `${first.id} already stops this node at ${local(first.stop_at)}. A deadline can only be brought forward, so this will not give its work longer.`
  );
}

function protect(about) {
  const { subject: id, facts } = about;
  const standing = isAhead(facts.instance.protected_until) ? facts.instance.protection_reason : "";
  return actionButton({
    ...about,
    verb: "Protect",
    effect: ({ span }) =>
      `Until ${moment(after(span))}, Nodekeeper refuses to drain or stop the node, even when it is idle. A cloud's notice still drains it.`,
    fields: [spanField("For", "span", 3_600, PROTECTIONS), reasonField(standing)],
    warning: longerProtection,
    call: ({ span, reason }) => ["PUT", ["instances", id, "protection"], { ttl_seconds: Number(span), reason }],
    outcome: (instance) => `${id} is protected until ${local(instance.protected_until)}.`,
  });
}

function longerProtection({ span }, { instance: { protected_until: until, protection_reason: reason } }) {
  if (!until || seconds(until) <= after(span)) return null;
  return `It is already protected until ${local(until)}${reason ? ` (“${reason}”)` : ""}. This will shorten that.`;
}

function unprotect(about) {
  const id = about.subject;
  return actionButton({
    ...about,
    verb: "Unprotect",
    effect: "The autoscaler may drain or stop the node again.",
    warning: waitingDrain,
    call: () => ["DELETE", ["instances", id, "protection"]],
    outcome: () => `${id} is no longer protected.`,
  });
}

function waitingDrain(_, { instance, drains }) {
  // Protection does not hold back the drain for a cloud's notice.
  const waiting = drains.find((one) => one.origin !== "interruption");
  if (waiting)
    return `A ${waiting.kind} of this node is waiting (${waiting.id}). Without protection it can go ahead at once.`;
  return (
    instance.status === "RAY_STOP_REQUESTED" &&
    "The autoscaler wants to stop this node. Without protection it can do so when it next asks."
  );
}
