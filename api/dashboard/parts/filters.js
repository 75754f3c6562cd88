// Controls whose state is the address, so that a view can be reloaded, bookmarked and sent to a colleague.

import { h } from "../dom/elements.js";
import { addressTime, currentRoute, timeIn, withQuery } from "../live/route.js";

const YEARS = { min: "2000-01-01T00:00", max: "2199-12-31T23:59" };

const chosen = (parameter) => currentRoute().query[parameter] ?? "";

function choose(parameter, value) {
  location.hash = withQuery({ [parameter]: value });
}

/** Options are values or [value, text] pairs. The value "" is the default. */
export function dropdown(label, parameter, options) {
  const value = chosen(parameter);
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  if (!pairs.some(([known]) => known === value)) pairs.push([value, value]);
  return h(
    "label.filter",
    h("span", label),
    h(
      "select",
      { value, "aria-label": label, onchange: (event) => choose(parameter, event.target.value) },
      pairs.map(([option, text]) => h("option", { key: option, value: option }, text)),
    ),
  );
}

export function search(label, parameter) {
  function submit(event) {
    event.preventDefault();
    choose(parameter, event.target.elements.wanted.value.trim());
  }
  const input = { type: "search", name: "wanted", value: chosen(parameter), maxlength: 255, autocomplete: "off" };
  return h(
    "form.search",
    { role: "search", onsubmit: submit },
    h("label.filter", h("span", label), h("input", input)),
    h("button", "Find"),
  );
}

/** The fields are in the reader's zone, and the address in UTC, so that a link means the same everywhere. */
export function between() {
  const shown = (parameter) => wallClock(timeIn(currentRoute().query, parameter));
  function submit(event) {
    event.preventDefault();
    const typed = ({ name, value, valueAsNumber }) =>
      // In the hour that the clocks go back, a field that was left alone could be read as another time.
      valueAsNumber === Date.parse(`${shown(name)}Z`) ? chosen(name) : value && addressTime(Date.parse(value) / 1000);
    const { from, to } = event.target.elements;
    location.hash = withQuery({ from: typed(from), to: typed(to) });
  }
  const field = (label, name) =>
    h("label.filter", h("span", label), h("input", { type: "datetime-local", name, value: shown(name), ...YEARS }));
  return h("form.search", { onsubmit: submit }, field("From", "from"), field("To", "to"), h("button", "Show"));
}

function wallClock(seconds) {
  const date = new Date((seconds ?? NaN) * 1000);
  if (Number.isNaN(date.getTime())) return "";
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, "2026-01-31T12:00".length);
}

/** For how a chart is drawn. It leaves the page of any table as it is. */
export function switcher(label, parameter, options) {
  const link = ([value, text]) => {
    const href = withQuery({ [parameter]: value, cursor: chosen("cursor") });
    return h("a", { href, "aria-current": value === chosen(parameter) && "true" }, text);
  };
  return h("div.switcher", { role: "group", "aria-label": label }, options.map(link));
}

export function filters(...controls) {
  const { path, query } = currentRoute();
  const filtered = Object.keys(query).some((parameter) => parameter !== "cursor");
  return h("div.filters", controls, filtered && h("a.button.quiet", { href: `#/${path}` }, "Clear filters"));
}
