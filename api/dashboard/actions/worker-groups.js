import { plural } from "../parts/format.js";
import { actionButton, spanField } from "./confirm.js";

const PATIENCES = [
  [0, "No time: kill them now"],
  [5, "5 seconds"],
  [60, "1 minute"],
  [600, "10 minutes"],
  [3_600, "1 hour"],
];

export const isLeased = (group) => ["pending", "running"].includes(group.state);

/** The call names the group's id, since a later group may have taken its name while the dialog was open. */
export function shutDown(group) {
  if (!isLeased(group)) return null;
  const { id, name, owner, state } = group;
  const whose = owner ? `This group belongs to ${owner}. ` : "";
  return actionButton({
    verb: "Shut down",
    subject: name,
    harmful: true,
    effect: whose + effectOf(group),
    fields: state === "running" ? [spanField("Time for the workers' shutdown hooks", "seconds", 5, PATIENCES)] : null,
    call: ({ seconds }) => ["DELETE", ["worker-groups", name], undefined, { group_id: id, patience_seconds: seconds }],
    outcome: (reply) => (reply.state === "stopping" ? `${name} is shutting down.` : `${name} had already ended.`),
  });
}

function effectOf({ state, num_workers: count }) {
  if (state === "pending") return "It will not start, and the job that is waiting for it gets an error.";
  return `Its ${plural(count, "worker")} will end, and work that is not saved is lost. Its machines are freed for other work.`;
}
