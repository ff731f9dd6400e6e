// The table in the list of jobs. Rows that stay are not made anew, which would take their focus.
import { groupHeads, valueIn, valueText } from "./columns.js";
import { fill, h, setText, show } from "./dom.js";
import { badge, date, day, duration, jobLink, statusOf, tagLinks } from "./format.js";

const NAME = { id: "name", kind: "name", name: "Name" };
const STARTED = { id: "", kind: "started", name: "Started", goal: "Highest" };
const TIME = { id: "time", kind: "time", name: "Time", goal: "Highest" };

/** Why the job needs a look, or what it waits for. */
function remarkOn(job) {
  const usual =
    job.TrainingEndTime || ["Training", "Processing", "Tuning"].includes(job.SecondaryStatus);
  const speaks = !usual || job.Stalled || job.Frozen || job.TrainingJobStatus === "Failed";
  const lag = job.LagSeconds ? `Checkpoints lag by ${duration(job.LagSeconds)}. ` : "";
  return lag + (speaks ? job.Message.replace(/^AlgorithmError: /, "") : "");
}

function updateRow(row, job, columns, now) {
  const [, name, status, ...values] = row.cells;
  const [started, time] = values.splice(-2);
  show(name.querySelector(".tags"), job.Tags, tagLinks);
  name.lastChild.title = remarkOn(job);
  setText(name.lastChild, name.lastChild.title);
  show(status, job.Frozen ? "Frozen" : statusOf(job, job.Stalled, job.NaN), badge);
  for (const [at, column] of columns.entries()) {
    const value = valueIn(job, column);
    show(values[at], [value], () => valueText(value, column.kind));
  }
  if (!job.CreationTime) return;
  started.title = date(job.CreationTime);
  setText(started, day(job.CreationTime));
  setText(time, duration((job.TrainingEndTime ?? now) - job.CreationTime));
}

/** `chosen` is the set of names to compare. `onSort` gets a column's id. */
export function jobsTable(chosen, onChoice, onSort) {
  const head = h("thead");
  const body = h("tbody");
  const all = h("input", { type: "checkbox", "aria-label": "Tick all on this page" });
  const shownNames = () => [...body.rows].map((row) => row.dataset.name);
  let layout;
  all.addEventListener("change", () => choose(shownNames(), all.checked));

  function choose(names, on) {
    for (const name of names) on ? chosen.add(name) : chosen.delete(name);
    for (const row of body.rows) row.querySelector("input").checked = chosen.has(row.dataset.name);
    all.checked = body.rows.length > 0 && shownNames().every((name) => chosen.has(name));
    onChoice();
  }

  function makeRow(name, columns) {
    const onchange = (event) => choose([name], event.target.checked);
    return h(
      "tr",
      { "data-name": name },
      h(
        "td.choice",
        {},
        h("input", { type: "checkbox", "aria-label": `Compare ${name}`, onchange }),
      ),
      h("td.name", {}, jobLink(name), h("span.tags"), h("p.remark")),
      h("td.status"),
      [...columns, STARTED, TIME].map(({ kind }) => h(`td.${kind}`)),
    );
  }

  function makeHead({ id, kind, name }) {
    const button = h("button", { title: `Sort by ${name}`, onclick: () => onSort(id) }, name);
    return h(`th.${kind}`, { "data-id": id, scope: "col" }, button);
  }

  function layOut(parameters, metrics) {
    const focused = document.activeElement.closest("th")?.dataset.id;
    fill(body);
    fill(
      head,
      groupHeads(3, parameters, metrics, 2),
      h(
        "tr",
        {},
        h("td.choice", {}, all),
        makeHead(NAME),
        h("th.status", { scope: "col" }, "Status"),
        [...parameters, ...metrics, STARTED, TIME].map(makeHead),
      ),
    );
    for (const cell of heads()) if (cell.dataset.id === focused) cell.firstChild.focus();
  }

  const heads = () => head.querySelectorAll("th[data-id]");

  function markOrder(columns, { Sort, Reverse }) {
    const sorted = [NAME, STARTED, TIME, ...columns].find(({ id }) => id === Sort);
    const way = (sorted?.goal === "Highest") === Reverse ? "ascending" : "descending";
    for (const cell of heads()) cell.ariaSort = cell.dataset.id === Sort ? way : null;
  }

  function update({ Jobs, Now }, available, query) {
    const [parameters, metrics] = [available.parameters, available.metrics].map((columns) =>
      columns.filter((column) => column.shown),
    );
    const columns = [...parameters, ...metrics];
    const wanted = JSON.stringify(columns.map((column) => column.id));
    if (layout !== wanted) layOut(parameters, metrics);
    layout = wanted;
    markOrder(columns, query);
    const names = new Set(Jobs.map((job) => job.TrainingJobName));
    for (const row of [...body.rows]) if (!names.has(row.dataset.name)) row.remove();
    Jobs.forEach((job, at) => {
      if (body.rows[at]?.dataset.name !== job.TrainingJobName) {
        body.insertBefore(makeRow(job.TrainingJobName, columns), body.rows[at] ?? null);
      }
      updateRow(body.rows[at], job, columns, Now);
    });
    while (body.rows.length > Jobs.length) body.deleteRow(-1);
    choose([]);
  }

  const chooseNone = () => choose([...chosen], false);
  return { element: h("table.jobs", {}, head, body), update, chooseNone };
}
