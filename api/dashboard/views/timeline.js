// A machine's statuses in order, across restarts of the autoscaler, and the time that it spent in each.

import { bar, legend } from "../charts/bars.js";
import { h } from "../dom/elements.js";
import { now, seconds } from "../live/clock.js";
import { number, span, sum } from "../parts/format.js";
import { instanceLink, statusBadge } from "../parts/labels.js";
import { table } from "../parts/tables.js";
import { absolute } from "../parts/times.js";
import { FINAL_STATUSES, statusTone } from "../parts/tones.js";

const STEPS_SHOWN = 200;

export function timeline({ lineage, history: own, history_cursor: cursor }) {
  const { history, cut } = lineage ?? { history: own, cut: cursor };
  const firstStepOf = new Map(history.map((entry, index) => [entry.instance_id, index]).reverse());
  const steps = history.map((entry, index) => {
    const next = history[index + 1];
    const over = !next && FINAL_STATUSES.includes(entry.status);
    const renamed = index > 0 && firstStepOf.get(entry.instance_id) === index;
    // The sender's clock may step back between two updates.
    const spent = over ? null : Math.max(0, (next ? seconds(next.at) : now()) - seconds(entry.at));
    return { ...entry, index, spent, renamed, current: !next && !over };
  });
  const spentIn = (some) => sum(some.map((step) => step.spent));
  const part = (status, size) => ({ name: status, tone: statusTone(status), size, text: span(size) });
  const totals = [...Map.groupBy(steps, (step) => step.status)].map(([status, some]) => part(status, spentIn(some)));
  const shown = steps.slice(-STEPS_SHOWN);
  return [
    h(
      "div.meters",
      h(
        "div.meter",
        bar(
          shown.map((step) => part(step.status, step.spent)),
          spentIn(shown),
        ),
        legend(totals),
      ),
    ),
    (cut || shown.length < steps.length) && h("p.lead.muted", leftOut(shown.length, steps.length, cut)),
    table("Timeline", shown, (step) => step.index, [
      ["Status", (step) => statusBadge(step.status), "tight"],
      ["From", (step) => absolute(step.at), "tight"],
      ["Time spent", (step) => step.spent !== null && span(step.spent) + (step.current ? " so far" : ""), "tight"],
      ["Details", details, "prose"],
    ]),
  ];
}

function leftOut(shown, loaded, cut) {
  return cut
    ? `The latest ${shown} steps of a longer history. The totals count the latest ${number(loaded)}; nodekeeper describe --json has all of this instance's.`
    : `The latest ${shown} of ${number(loaded)} steps. The totals count them all.`;
}

function details(step) {
  return [
    step.renamed && h("p", "The autoscaler restarted, and named the machine ", instanceLink(step.instance_id), "."),
    step.details && h("p.details", step.details),
    step.jump && h("p.muted", "Set by a snapshot, so steps before it may be missing."),
  ];
}
