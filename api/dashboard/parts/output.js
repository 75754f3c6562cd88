// A command's output. It grows at the end and, past 64 KiB, is cut at the start; the reader's place survives both.

import { h } from "../dom/elements.js";

const PROBE_LENGTH = 200;
// The service leaves no other control codes in it.
const COLOUR = /\x1b\[(\d+)m/;
const TONES = { 31: "red", 32: "green", 33: "amber", 34: "blue", 35: "pink", 36: "cyan" };
const shown = new WeakMap();

export function output(label, text, cut) {
  const props = { tabindex: 0, role: "group", "aria-label": label };
  return [
    cut && h("p.muted", "The start of this output was cut: only its last 64 KiB are kept."),
    h("div.output", { ...props, sync: (box) => show(box, text) }, h("pre")),
  ];
}

function show(box, coloured) {
  if (shown.get(box) === coloured) return;
  shown.set(box, coloured);
  const pre = box.firstChild;
  const runs = runsOf(coloured);
  const old = pre.textContent;
  // A last line that has no end yet may be a progress bar, which is drawn again.
  const whole = old.slice(0, old.lastIndexOf("\n") + 1);
  const text = runs.map((run) => run.text).join("");
  const cut = cutFrom(whole, text);
  const kept = (text.startsWith(old.slice(cut)) ? old : whole).length - cut;
  erase(pre, 0, cut);
  // The box scrolls from its end, so 0 follows the output, and any other place must move by what is added.
  const { scrollTop, scrollHeight } = box;
  erase(pre, kept, Infinity);
  append(pre, runs, kept);
  if (scrollTop < -1) box.scrollTop = scrollTop - (box.scrollHeight - scrollHeight);
}

/** Stretches of text that each have one look. */
function runsOf(coloured) {
  const runs = [];
  let tone, bold;
  coloured.split(COLOUR).forEach((part, index) => {
    if (index % 2 === 0) runs.push({ text: part, look: [tone, bold].filter(Boolean).join(" ") });
    else if (part === "0") tone = bold = null;
    else if (part === "1" || part === "22") bold = part === "1" && "bold";
    else tone = TONES[part];
  });
  return runs;
}

function erase(pre, from, to) {
  let start = 0;
  for (const node of [...pre.childNodes]) {
    const text = node.firstChild ?? node;
    const [first, last] = [Math.max(from - start, 0), Math.min(to - start, text.length)];
    start += text.length;
    if (last - first === text.length) node.remove();
    else if (first < last) text.deleteData(first, last - first);
  }
}

function append(pre, runs, from) {
  let start = 0;
  for (const { text, look } of runs) {
    const added = text.slice(Math.max(from - start, 0));
    start += text.length;
    if (!added) continue;
    if (look) pre.append(Object.assign(document.createElement("span"), { className: look, textContent: added }));
    else if (pre.lastChild instanceof Text) pre.lastChild.appendData(added);
    else pre.append(added);
  }
}

/** How much must go from the start of `old` for `text` to continue it. */
function cutFrom(old, text) {
  if (text.startsWith(old)) return 0;
  const probe = text.slice(0, PROBE_LENGTH);
  let start = old.indexOf(probe);
  while (start >= 0 && !text.startsWith(old.slice(start))) start = old.indexOf(probe, start + 1);
  return start < 0 ? old.length : start;
}
