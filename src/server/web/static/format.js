// Numbers, times and statuses, for people.
import { h } from "./dom.js";

const SPANS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];
const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const clocks = new Intl.DateTimeFormat(undefined, TIME);
const dates = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...TIME });
const days = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  ...TIME,
  second: undefined,
});

export const day = (seconds) => days.format(seconds * 1000);
export const clock = (seconds) => clocks.format(seconds * 1000);
export const date = (seconds) => dates.format(seconds * 1000);
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** The two largest units: "2h 5m". */
export function duration(seconds) {
  const whole = Math.max(Math.round(seconds), 0);
  const at = SPANS.findIndex(([, span]) => whole >= span);
  if (at < 0) return "0s";
  const [[unit, span], [next, nextSpan] = ["", 1]] = SPANS.slice(at);
  const rest = Math.floor((whole % span) / nextSpan);
  return `${Math.floor(whole / span)}${unit}${rest ? ` ${rest}${next}` : ""}`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power && amount < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function number(value, digits = 4) {
  if (!Number.isFinite(value) || value === 0) return String(value);
  const rounded = Number(value.toPrecision(digits));
  const plain = Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6;
  return plain ? String(rounded) : rounded.toExponential().replace("+", "");
}

/** For a column of numbers: zeros are kept, so that the digits line up, and none is made up. */
export function figure(value) {
  const text = number(value);
  if (!Number.isFinite(value) || text.includes("e")) return text;
  return Number.isInteger(value) || Math.abs(value) >= 1000
    ? value.toFixed(0)
    : value.toPrecision(4);
}

const TONES = {
  good: ["Completed", "Succeeded", "NoIssuesFound"],
  bad: ["Failed", "IssuesFound"],
  warn: ["Stalled", "Frozen", "Stopping", "Restarting", "Interrupted", "Error"],
  live: ["Training", "Processing", "Tuning", "Transforming", "Serving", "Executing", "InProgress"],
  prep: ["Starting", "Downloading", "Uploading"],
};

export const tone = (status) =>
  status.endsWith("NaN")
    ? "warn"
    : (Object.keys(TONES).find((key) => TONES[key].includes(status)) ?? "idle");

export function badge(status) {
  return h(
    `span.badge.${tone(status)}`,
    {},
    status.replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (c) => ` ${c.toLowerCase()}`),
  );
}

/** The word or two that say most about a job. */
export function statusOf(job, stalled, nan) {
  const ended = job.TrainingJobStatus !== "InProgress";
  if (stalled && !ended) return "Stalled";
  const status = ended ? job.TrainingJobStatus : job.SecondaryStatus;
  return nan && status !== "Failed" ? `${status}, NaN` : status;
}

export const jobLink = (name) => h("a", { href: `#/job/${encodeURIComponent(name)}` }, name);

/** Each leads to the list of the jobs that have it. */
export const tagLinks = (tags) =>
  Object.entries(tags).map(([key, value]) => {
    const Search = `${key}=${value}`.replace(/^.*\s.*$/s, '"$&"');
    const href = `#/?${new URLSearchParams({ Search })}`;
    return h("a.tag", { href }, value ? `${key}=${value}` : key);
  });

/** The list as the reader left it. */
export const listAddress = { last: "#/" };

export const title = (text) =>
  h("h1", {}, h("a.dim", { href: listAddress.last }, "Jobs"), h("span.dim", {}, " / "), text);
