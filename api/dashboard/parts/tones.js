// Which colour stands for what. Each tone is a class in theme.css that sets --tone.

// In the order that they stack: the steady first, so that the changing ones ride on top.
const STATUS_TONES = {
  RAY_RUNNING: "green",
  RAY_INSTALLING: "blue",
  ALLOCATED: "cyan",
  REQUESTED: "violet",
  QUEUED: "lilac",
  RAY_STOP_REQUESTED: "yellow",
  RAY_STOPPING: "amber",
  RAY_STOPPED: "brown",
  TERMINATING: "slate",
  ALLOCATION_TIMEOUT: "pink",
  RAY_INSTALL_FAILED: "red",
  TERMINATION_FAILED: "wine",
  ALLOCATION_FAILED: "red",
  TERMINATED: "grey",
};
const STATE_TONES = {
  pending: "violet",
  queued: "violet",
  scheduled: "lilac",
  waiting: "violet",
  retrying: "amber",
  running: "blue",
  draining: "amber",
  stopping: "amber",
  succeeded: "green",
  failed: "red",
};
// No red or green, which would read as a verdict.
const SERIES_TONES = ["blue", "amber", "cyan", "violet", "pink", "brown", "yellow", "lilac"];

export const STATUSES = Object.keys(STATUS_TONES);
export const SERIES_LIMIT = SERIES_TONES.length;
export const FINAL_STATUSES = ["TERMINATED", "ALLOCATION_FAILED"];
export const statusTone = (status) => STATUS_TONES[status] ?? "grey";
export const stateTone = (state) => STATE_TONES[state] ?? "grey";
export const seriesTone = (index) => SERIES_TONES[index] ?? "grey";
// A type that has never been seen scores about 0.67, which is no cause for alarm.
export const scoreTone = (score) => (score >= 0.6 ? "green" : score >= 0.35 ? "amber" : "red");
