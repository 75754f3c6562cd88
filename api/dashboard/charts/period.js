// The stretch of time that a chart shows: a `range`, which ends at `to` or else follows the present.

import { h } from "../dom/elements.js";
import { now } from "../live/clock.js";
import { addressTime, currentRoute, stampAddress, timeIn, withQuery } from "../live/route.js";
import { moment, own } from "../parts/format.js";

/** `ranges` has the seconds of each name. `end` is null while the chart follows the present. */
export function choosePeriod(query, ranges, usual) {
  stampAddress(addressTime(Math.ceil(now() / 60) * 60));
  return periodOf(query, ranges, usual);
}

function periodOf(query, ranges, usual) {
  const name = own(ranges, query.range, null) ? query.range : usual;
  const to = timeIn(query, "to");
  return { name, range: ranges[name], end: to !== null && to < now() ? to : null };
}

/** It leaves the page of any table as it is. */
export function periodSwitcher(ranges, usual) {
  const { query } = currentRoute();
  const { name, range, end } = periodOf(query, ranges, usual);
  const link = (text, changes, props) =>
    h("a", { href: withQuery({ cursor: query.cursor, range: name, ...changes }), ...props }, text);
  const ending = (at) => ({ to: at < now() - 60 && addressTime(Math.floor(at / 60) * 60) });
  return h(
    "div.period",
    end && h("small.muted", `Until ${moment(end)}`),
    h(
      "div.switcher",
      { role: "group", "aria-label": "Time range" },
      link("‹", ending((end ?? now()) - range), { "aria-label": "Earlier", title: "Earlier" }),
      Object.keys(ranges).map((one) => link(one, { range: one }, { "aria-current": one === name && "true" })),
      end && link("›", ending(end + range), { "aria-label": "Later", title: "Later" }),
      end && link("Now", { to: null }),
    ),
  );
}
