// The columns in which jobs are set side by side: their parameters, and their metrics' last values.
import { h } from "./dom.js";
import { figure } from "./format.js";
import { byName, inOrder } from "./metrics.js";

export function valueIn(job, { kind, name }) {
  const values = kind === "metric" ? job.Metrics : job.Parameters;
  return Object.hasOwn(values, name) ? values[name] : undefined;
}

/** `id` is "parameter:KEY" or "metric:NAME", which is also how the server is asked to sort. */
function columnOf(id, jobs, goals) {
  const [, kind, name] = id.match(/^(\w*):(.*)$/s);
  const values = jobs.map((job) => valueIn(job, { kind, name }));
  const given = values.filter((value) => value !== undefined);
  return {
    id,
    kind,
    name,
    goal: kind === "metric" ? goals.get(name) : "",
    jobCount: given.length,
    valueCount: new Set(given).size,
    differs: new Set(values).size > 1,
  };
}

/** All that the jobs have, and those of `moreIds`. */
export function columnsOf(jobs, goals, moreIds = []) {
  const ids = jobs.flatMap((job) => [
    ...Object.keys(job.Parameters).map((name) => `parameter:${name}`),
    ...Object.keys(job.Metrics).map((name) => `metric:${name}`),
  ]);
  const all = [...new Set([...ids, ...moreIds.filter((id) => id.includes(":"))])].map((id) =>
    columnOf(id, jobs, goals),
  );
  return {
    parameters: all.filter((column) => column.kind === "parameter").sort(byName),
    metrics: inOrder(all.filter((column) => column.kind === "metric")),
  };
}

/** A value that is not finite comes as text. */
export function valueText(value, kind) {
  if (value === undefined) return h("span.absent", {}, "–");
  if (kind === "parameter") return h("code", { title: value }, value);
  return h(Number.isFinite(value) ? "span" : "span.fault", { title: value }, figure(value));
}

/** The row above the heads, which says what kind each column is. */
export function groupHeads(before, parameters, metrics, after) {
  const group = (columns, kind, title) =>
    columns.length > 0 && h(`th.${kind}`, { colspan: columns.length, scope: "colgroup" }, title);
  return (
    parameters.length + metrics.length > 0 &&
    h(
      "tr.groups",
      {},
      h("td", { colspan: before }),
      group(parameters, "parameter", "Parameters"),
      group(metrics, "metric", "Last values"),
      after > 0 && h("td", { colspan: after }),
    )
  );
}
