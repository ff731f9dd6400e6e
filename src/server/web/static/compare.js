// Several jobs side by side: the parameters in which they differ, and their charts overlaid.
import { call, poll } from "./api.js";
import { chartsPanel } from "./charts.js";
import { h, show } from "./dom.js";
import { badge, jobLink, statusOf } from "./format.js";

export const COMPARE_MAX = 8;
const REFRESH_MS = 3000;

function table(runs) {
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.parameters)))]
    .sort()
    .filter(
      (key) =>
        !key.startsWith("sagemaker_") &&
        runs.some((run) => run.parameters[key] !== runs[0].parameters[key]),
    );
  const row = ({ name, status, parameters }, at) =>
    h(
      "tr",
      {},
      h("td", {}, h(`i.c${at}`), jobLink(name)),
      h("td", {}, badge(status)),
      keys.map((key) =>
        h("td", {}, h("code", {}, Object.hasOwn(parameters, key) ? parameters[key] : "–")),
      ),
    );
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        ["Name", "Status", ...keys].map((title) => h("th", {}, title)),
      ),
    ),
    h("tbody", {}, runs.map(row)),
  );
}

export function compareView(wanted, signal) {
  document.title = "Compare · Spotter";
  const names = [...new Set(wanted)].slice(0, COMPARE_MAX);
  const runs = h("section.card.wide.runs", { "aria-label": "Runs" });
  poll(signal, async () => {
    const jobs = await Promise.all(names.map((Name) => call("DescribeJob", { Name })));
    show(
      runs,
      jobs.map((job) => ({
        name: job.TrainingJobName,
        status: statusOf(job, job.Spotter.Stall?.Summary),
        parameters: job.HyperParameters ?? {},
      })),
      table,
    );
    return jobs.every((job) => job.TrainingEndTime) ? undefined : REFRESH_MS;
  });
  return h(
    "div.compare",
    {},
    h(
      "div.heading",
      {},
      h("h1", {}, h("a.dim", { href: "#/" }, "Jobs"), h("span.dim", {}, " / "), "Compare"),
    ),
    runs,
    chartsPanel(names, signal),
  );
}
