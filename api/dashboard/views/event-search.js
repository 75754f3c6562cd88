// The events that the address asks for. The API reads only forward, so a page starts some way back from its newest.

import { timeIn } from "../live/route.js";
import { PAGE_SIZE } from "../parts/tables.js";
import { isNamed } from "./instances.js";

export const MOST_INSTANCES = 20;
const MOST_SEARCHED = 1_000;
const EARLIER_SHOWN = 10;

// A search may go through millions of events, so it is repeated only once a new event matches.
let remembered = null;

export async function findEvents(api, cluster, query) {
  const { ids, ambiguous } = await instancesMeant(api, query.instance?.trim());
  const [from, to] = [timeIn(query, "from"), timeIn(query, "to")];
  const wanted = { type: query.type, status: query.status, instance_id: ids, from, to };
  const latest = Number(cluster.event_cursor);
  const key = api.address(["events"], { ...wanted, cursor: query.cursor });
  let found = remembered?.key === key && isFiltered(query) && (await stillHolds(api, wanted, remembered, latest));
  if (!found) {
    const last = Math.min(latest, Math.floor(Number(query.cursor)) || latest);
    // One more than is shown, which is where the next page ends.
    const events = await newest(api, wanted, last, PAGE_SIZE + 1);
    const quiet = !events.length && from !== null;
    const earlier = quiet ? await newest(api, { ...wanted, from: null, to: from }, latest, EARLIER_SHOWN) : [];
    found = { events: events.slice(0, PAGE_SIZE), next: events[PAGE_SIZE]?.id, earlier };
  }
  remembered = { key, latest, found };
  return { ...found, ambiguous };
}

export const isFiltered = (query) => ["type", "status", "instance", "from", "to"].some((name) => query[name]);

/** A whole id or address means that machine alone. Anything else means all that it finds. */
async function instancesMeant(api, text) {
  if (!text) return { ids: [] };
  const page = await api.getRecent(["instances"], { search: text, include_superseded: true, limit: MOST_SEARCHED });
  const named = page.items.filter((instance) => isNamed(instance, text));
  const ids = (named.length ? named : page.items).map((instance) => instance.instance_id);
  if (ids.includes(text) || !ids.length) return { ids: [text] };
  if (named.length) return { ids: ids.slice(-MOST_INSTANCES) };
  return ids.length > MOST_INSTANCES ? { ids: [text], ambiguous: true } : { ids };
}

async function stillHolds(api, wanted, { latest: searchedTo, found }, latest) {
  const news = searchedTo === latest ? { items: [] } : await read(api, { ...wanted, after: searchedTo, limit: 1 });
  return news?.items.length === 0 && found;
}

async function newest(api, wanted, last, count) {
  const events = [];
  let start = { after: last, back: count };
  // A page of long events ends early.
  do {
    const page = await read(api, { ...wanted, ...start, limit: count });
    if (!page?.items.length) break;
    events.push(...page.items.filter((event) => Number(event.id) <= last));
    start = { after: Number(page.next_cursor) };
  } while (start.after < last && events.length < count);
  return events.reverse();
}

/** Null if retention or a restore has taken the cursor away. */
function read(api, query) {
  return api.get(["events"], query).catch((error) => (error.status === 410 ? null : Promise.reject(error)));
}
