import { h } from "../dom/elements.js";
import { href } from "../live/route.js";
import { money, number, plural, sum, words } from "./format.js";
import { badge } from "./labels.js";
import { inLocalTime } from "./prose.js";
import { age } from "./times.js";

const PLACES = {
  launches_failing: ["See scores", ["availability"]],
  stuck_worker_group: ["See groups", ["worker-groups"], { state: "stopping" }],
  demand_waiting: ["See demand", ["demand"]],
  demand_withheld: ["See demand", ["demand"]],
};

export const problemCount = (cluster) => sum(Object.values(cluster.problems));

export function health(cluster, workWaits = false) {
  const count = problemCount(cluster);
  const needed = `${plural(count, "problem")} ${count === 1 ? "needs" : "need"} a person`;
  if (cluster.critical) return { tone: "red", mark: "!", word: "Critical", sentence: needed };
  if (cluster.state === "ended") {
    const sign = count ? { tone: "amber", mark: "!" } : { tone: "grey", mark: "–" };
    return { ...sign, word: "Ended", sentence: count ? needed : "its head is gone" };
  }
  if (count) return { tone: "amber", mark: "!", word: "Warning", sentence: needed };
  if (cluster.state === "silent")
    return { tone: "grey", mark: "?", word: "Silent", sentence: "its autoscaler is not heard from" };
  // With no word from an autoscaler, having no problems proves nothing.
  if (!cluster.autoscaler_seen_at)
    return { tone: "grey", mark: "?", word: "Waiting", sentence: "no autoscaler has reported yet" };
  if (workWaits) return { tone: "blue", mark: "…", word: "Waiting", sentence: "some work has no machine yet" };
  return { tone: "green", mark: "✓", word: "Healthy", sentence: "nothing needs a person" };
}

/** Many problems of one kind may fill a list, so every kind is named beside it. */
export function problemKinds(counts) {
  return Object.entries(counts).map(([kind, count]) => badge("grey", words(kind), h("b", number(count))));
}

export function problemList(cluster, problems) {
  return h(
    "ul.problems",
    problems.map((problem, index) => problemItem(cluster, problem, index)),
  );
}

function placeOf({ kind, instance_id: instance, operation_id: operation, since }) {
  if (instance) return ["See instance", ["instances", instance]];
  if (kind !== "install_failing") return PLACES[kind] ?? [];
  // An install that Ray did is no operation of ours, and has left only its event.
  return operation
    ? ["See failed installs", ["operations"], { kind: "install", state: "failed" }]
    : ["See failed installs", ["events"], { status: "RAY_INSTALL_FAILED", from: since }];
}

function problemItem(cluster, problem, index) {
  const { kind, instance_id: instance, severity } = problem;
  const [text, segments, query] = placeOf(problem);
  return h(
    "li",
    {
      key: [kind, instance ?? index].join(),
      class: severity === "critical" ? "red" : "amber",
    },
    h(
      "div.kind",
      h("strong", words(kind)),
      h("small", h("span.severity", severity), " for ", age(problem.since, problem.age_seconds)),
    ),
    h(
      "div",
      h("p", inLocalTime(problem.detail)),
      h("p.muted", problem.remedy, problem.cost > 0 && ` It has cost ${money(problem.cost, cluster.currency)} so far.`),
    ),
    text && h("a", { href: href([cluster.name, ...segments], query) }, text),
  );
}
