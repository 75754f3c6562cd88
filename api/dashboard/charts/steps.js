// Where each of a chart's values begins and ends.

// The service sends up to 480 samples, so each can have this share of the width.
const NARROWEST = 1 / 480;
const MOST_MOVED = 1 / 50;

/**
 * A step begins `at` a time, and has the `index` of its sample, or is in a `gap`. It is `drawn` from a little later
 * if the step before would otherwise be too brief to see.
 */
export function stepsOf(times, gaps, range, end) {
  const edges = gaps.flatMap((gap) => [gap.start, gap.end]).filter((at) => at > times[0] && at < end);
  let drawn = -Infinity;
  return [...new Set([...times, ...edges])]
    .sort((a, b) => a - b)
    .map((at) => {
      const gap = gaps.find((one) => one.start <= at && at < one.end);
      drawn = Math.min(Math.max(at, drawn + range * NARROWEST), at + range * MOST_MOVED);
      return { at, drawn, gap, index: gap ? null : times.findLastIndex((time) => time <= at) };
    });
}

/** The stretches that have no values, each with its `words`. */
export function blanksOf(steps, start, edge) {
  const blanks = [{ from: start, to: steps[0]?.drawn ?? edge, words: "Nothing recorded" }];
  steps.forEach(({ gap, drawn }, place) => {
    const to = steps[place + 1]?.drawn ?? edge;
    if (gap && gap === steps[place - 1]?.gap) blanks.at(-1).to = to;
    else if (gap) blanks.push({ from: drawn, to, words: gap.words });
  });
  // Times arrive rounded, so a first sample at the very start may seem to come just after it.
  return blanks.filter(({ from, to }) => to - from > 1);
}
