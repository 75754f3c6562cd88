// The feed, newest first. The API reads only forward, so a page starts some way back from its newest event.

import { h } from "../dom/elements.js";
import { resources } from "../parts/format.js";
import { badge, groupLink, instanceLink, name, operationLink, statusBadge } from "../parts/labels.js";
import { empty, heading } from "../parts/panels.js";
import { PAGE_SIZE, pager, table } from "../parts/tables.js";
import { absolute, relative } from "../parts/times.js";

const ALARMING = /\.(failed|unreachable|withheld|overwritten|received)$/;
const FORMS = {
  operation_id: operationLink,
  worker_group: groupLink,
  superseded_by: instanceLink,
  deadline: relative,
  until: relative,
  error: (error) => shortened(error.message ?? error),
  total: (amounts) => shortened(resources(amounts)),
  requested: (amounts) => shortened(resources(amounts)),
};
const VALUE_LENGTH = 300;

export async function load({ api, cluster, query }) {
  const latest = Number(cluster.event_cursor);
  const last = Math.min(latest, Math.floor(Number(query.cursor)) || latest);
  const events = [];
  // One more than is shown, which is where the next page ends.
  let start = { after: last, back: PAGE_SIZE + 1 };
  try {
    // A page of long events ends early.
    do {
      const page = await api.get(["events"], { ...start, limit: PAGE_SIZE + 1 });
      if (!page.items.length) break;
      events.push(...page.items.filter((event) => Number(event.id) <= last));
      start = { after: Number(page.next_cursor) };
    } while (start.after < last);
  } catch (error) {
    if (error.status !== 410) throw error;
  }
  events.reverse();
  return { events: events.slice(0, PAGE_SIZE), next: events[PAGE_SIZE]?.id };
}

export function render({ cluster, events, next }) {
  const nothing = Number(cluster.event_cursor)
    ? empty("These events are no longer kept", "retention.days in the config file says how long they stay.")
    : empty("Nothing has happened yet", "Every change to this cluster is recorded here.");
  return [
    heading("Events", h("p.muted", "Newest first.")),
    h("div.panel", events.length ? eventTable(events) : nothing),
    pager(next),
  ];
}

function eventTable(events) {
  return table("Events", events, (event) => event.id, [
    ["Time", (event) => absolute(event.at), "tight"],
    ["Event", (event) => badge(ALARMING.test(event.type) ? "red" : "grey", event.type)],
    ["Instance", (event) => instanceLink(event.instance_id)],
    ["Detail", detail, "prose wide"],
    ["By", (event) => name(event.actor)],
  ]);
}

function detail({ type, data }) {
  if (type === "instance.updated")
    return h("div.chips", statusBadge(data.status), data.details && h("bdi", shortened(data.details)));
  const known = Object.entries(data).filter(([, value]) => value !== null && value !== "");
  return h(
    "div.chips",
    known.map(([key, value]) => h("span", h("span.muted", `${key} `), (FORMS[key] ?? shortened)(value))),
  );
}

function shortened(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return text.length > VALUE_LENGTH ? `${text.slice(0, VALUE_LENGTH)}…` : text;
}
