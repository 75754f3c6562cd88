// The counts in a cluster's summary, by status and by type. They cost the same however many instances there are.

import { bar } from "../charts/bars.js";
import { h } from "../dom/elements.js";
import { withQuery } from "../live/route.js";
import { number, sum } from "../parts/format.js";
import { name, typeLink } from "../parts/labels.js";
import { STATUSES, statusTone } from "../parts/tones.js";

export const countOf = (rows) => sum(rows.map((row) => row.count));

/** Links to each type's live instances, or else to its ended ones. A type that has neither gets no link. */
export function typeLinks(cluster, availability) {
  const live = new Set(cluster.instances.map((row) => row.instance_type));
  const kept = new Set(availability.types_with_instances);
  return (type) => (live.has(type) || kept.has(type) ? typeLink(type, { live: live.has(type) }) : name(type));
}

function byStatus(rows) {
  return STATUSES.map((status) => {
    const size = countOf(rows.filter((row) => row.status === status));
    return { name: status, tone: statusTone(status), size, text: number(size) };
  }).filter((part) => part.size);
}

export function statusBar(rows, whole) {
  return bar(byStatus(rows), whole);
}

export function statusChips(rows, chosen) {
  const chip = ({ name: status, tone, text }) => {
    const props = {
      key: status,
      href: withQuery({ status: status === chosen ? null : status }),
      "aria-current": status === chosen && "true",
    };
    return h(`a.badge.${tone}`, props, status, h("b", text));
  };
  return h("div.chips", byStatus(rows).map(chip));
}
