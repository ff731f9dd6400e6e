// Several jobs side by side: the parameters that differ, the last values, and charts overlaid.
import { call, poll } from "./api.js";
import { swatch } from "./chart.js";
import { chartsPanel } from "./charts.js";
import { columnsOf, groupHeads, valueIn, valueText } from "./columns.js";
import { h, show } from "./dom.js";
import { badge, jobLink, statusOf, title } from "./format.js";
import { bestOf, goalsOf, leading } from "./metrics.js";

export const COMPARE_MAX = 12;
const REFRESH_MS = 3000;

function cell(run, column) {
  const value = valueIn(run, column);
  const text = valueText(value, column.kind);
  if (value === undefined || value !== column.best) return h(`td.${column.kind}`, {}, text);
  const star = h(
    "span",
    { role: "img", "aria-label": "best", title: `Best: the ${column.goal.toLowerCase()}` },
    "★ ",
  );
  return h("td.metric", {}, h("b.best", {}, star, text));
}

function table(runs, goals, light) {
  const all = columnsOf(runs, goals);
  const parameters = all.parameters.filter((column) => column.differs);
  const metrics = [
    ...new Set([...leading(all.metrics, (column) => column.jobCount), ...all.metrics]),
  ];
  for (const column of metrics) {
    column.best = bestOf(
      runs.map((run) => valueIn(run, column)),
      column.goal,
    );
  }
  const columns = [...parameters, ...metrics];
  const row = (run, at) =>
    h(
      "tr",
      { onpointerenter: () => light(at), onpointerleave: () => light() },
      h("td", {}, swatch(at), jobLink(run.name)),
      h("td", {}, badge(run.status)),
      columns.map((column) => cell(run, column)),
    );
  const heads = columns.map(({ kind, name }) => h(`th.${kind}`, { scope: "col" }, name));
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      groupHeads(2, parameters, metrics, 0),
      h("tr", {}, h("th", {}, "Name"), h("th", {}, "Status"), heads),
    ),
    h("tbody", {}, runs.map(row)),
  );
}

/** A job may have been removed since the address was noted. The others are still shown. */
async function describe(Name) {
  try {
    return await call("DescribeJob", { Name });
  } catch (error) {
    if (error.code === "NotFound") return { removed: true };
    throw error;
  }
}

function runOf(job, name) {
  const { Parameters = {}, Metrics = {}, Spotter } = job;
  const status = job.removed
    ? "Removed"
    : statusOf(job, Spotter.Stall?.Summary, Spotter.Mirror.NaN);
  return { name, status, Parameters, Metrics };
}

export function compareView(wanted, signal) {
  document.title = "Compare · Spotter";
  const names = [...new Set(wanted)].slice(0, COMPARE_MAX);
  const runs = h("div.wide", { tabindex: 0 });
  const charts = chartsPanel(names, signal);
  poll(signal, async () => {
    const jobs = await Promise.all(names.map(describe));
    show(
      runs,
      jobs.map((job, at) => runOf(job, names[at])),
      (all) => table(all, goalsOf(jobs), charts.light),
    );
    return jobs.every((job) => job.removed || job.TrainingEndTime) ? undefined : REFRESH_MS;
  });
  return h(
    "div.compare",
    {},
    h("div.heading", {}, title("Compare")),
    h("section.card.runs", { "aria-label": "Runs" }, runs),
    charts.first,
    charts.rest,
  );
}
