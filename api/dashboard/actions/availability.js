import { isAhead, now } from "../live/clock.js";
import { moment } from "../parts/format.js";
import { actionButton, reasonField, spanField } from "./confirm.js";

const BLOCKS = [
  [900, "15 minutes"],
  [3_600, "1 hour"],
  [28_800, "8 hours"],
  [86_400, "1 day"],
  [604_800, "7 days"],
];

export function typeActions({ node_type: type, pool, blocked_until: blockedUntil }) {
  return [isAhead(blockedUntil) ? unblock(type) : block(type), reset(type, pool)];
}

function block(type) {
  const until = (seconds) => new Date((now() + Number(seconds)) * 1000).toISOString();
  return actionButton({
    verb: "Block",
    subject: type,
    harmful: true,
    effect: ({ seconds }) =>
      `Until ${moment(now() + Number(seconds))} its score is 0, and where Nodekeeper steers launches, no machine of this type is launched. Machines that run are left alone.`,
    fields: [spanField("For", "seconds", 3_600, BLOCKS), reasonField()],
    call: ({ seconds, reason }) => ["PUT", ["availability", type, "block"], { until: until(seconds), reason }],
    outcome: () => `${type} is blocked.`,
  });
}

function unblock(type) {
  return actionButton({
    verb: "Unblock",
    subject: type,
    effect: "Its score comes from its launches again.",
    call: () => ["DELETE", ["availability", type, "block"]],
    outcome: () => `${type} is no longer blocked.`,
  });
}

function reset(type, pool) {
  const shared = pool ? ` This also resets the pool ${pool}, for every cluster that shares it.` : "";
  return actionButton({
    verb: "Reset",
    subject: type,
    harmful: true,
    effect: `Its launches, failures and any block are forgotten.${shared}`,
    call: () => ["POST", ["availability", type, "reset"]],
    outcome: () => `${type} is reset.`,
  });
}
