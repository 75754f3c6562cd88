import { h } from "../dom/elements.js";
import { now, seconds } from "../live/clock.js";
import { moment, span } from "./format.js";

function time(at, text) {
  return h("time", { datetime: at, title: moment(seconds(at)) }, text);
}

/** "3 min ago" or "in 3 min". Beside a sentence of the service's, give the time at which that was written. */
export function relative(at, present = now()) {
  if (!at) return null;
  const ahead = seconds(at) - present;
  return time(at, Math.abs(ahead) < 1 ? "just now" : ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`);
}

/** Beside a sentence of the service's that names the same span, give its `length`, so that the two agree. */
export function age(at, length = now() - seconds(at)) {
  return time(at, span(length));
}

export function absolute(at) {
  return at && time(at, moment(seconds(at)));
}

/** Until now, if it has not ended. */
export function duration(start, end) {
  return start && span((end ? seconds(end) : now()) - seconds(start));
}
