// The list of jobs, a page at a time.
import { call, poll } from "./api.js";
import { COMPARE_MAX } from "./compare.js";
import { h, searchBox, setText, show } from "./dom.js";
import { badge, count, date, duration, jobLink, statusOf } from "./format.js";

const REFRESH_MS = 2000;
const FILTERS = [
  ["", "All"],
  ["InProgress", "Running"],
  ["Completed", "Completed"],
  ["Failed", "Failed"],
  ["Stopped", "Stopped"],
];
const chosen = new Set(); // outlives the view, so that a comparison can be added to

function makeRow(name, onChoice) {
  const box = h("input", {
    type: "checkbox",
    "aria-label": `Compare ${name}`,
    checked: chosen.has(name),
  });
  box.addEventListener("change", () => {
    if (box.checked) chosen.add(name);
    else chosen.delete(name);
    onChoice();
  });
  const cells = ["status", "message", "started", "time"].map((kind) => h(`td.${kind}`));
  return h(
    "tr",
    { "data-name": name },
    h("td.choice", {}, box),
    h("td.name", {}, jobLink(name)),
    cells,
  );
}

function updateRow(row, job, now) {
  const [, , status, message, started, time] = row.cells;
  show(status, job.Frozen ? "Frozen" : statusOf(job, job.Stalled, job.NaN), badge);
  const lag = job.LagSeconds ? `Checkpoints lag by ${duration(job.LagSeconds)}. ` : "";
  message.title = job.TrainingJobStatus === "Completed" ? "" : lag + job.Message;
  setText(message, message.title);
  setText(started, job.CreationTime ? date(job.CreationTime) : "");
  setText(time, job.CreationTime ? duration((job.TrainingEndTime ?? now) - job.CreationTime) : "");
}

/** Rows that stay are not moved, which would take the focus from them. */
function updateRows(body, { Jobs, Now }, onChoice) {
  const names = new Set(Jobs.map((job) => job.TrainingJobName));
  for (const row of [...body.rows]) if (!names.has(row.dataset.name)) row.remove();
  Jobs.forEach((job, at) => {
    if (body.rows[at]?.dataset.name !== job.TrainingJobName) {
      body.insertBefore(makeRow(job.TrainingJobName, onChoice), body.rows[at] ?? null);
    }
    updateRow(body.rows[at], job, Now);
  });
  while (body.rows.length > Jobs.length) body.deleteRow(-1);
}

export function listView(params, signal) {
  document.title = "Jobs · Spotter";
  const query = {
    Search: params.get("Search") ?? "",
    Status: params.get("Status") ?? "",
    Offset: Math.max(parseInt(params.get("Offset"), 10) || 0, 0),
  };
  let pageSize = 0;
  const tabs = FILTERS.map(([Status, label]) =>
    h("button", { onclick: () => change({ Status }) }, label, h("span.dim")),
  );
  const body = h("tbody");
  const empty = h("p.empty");
  const range = h("span.dim", { role: "status" });
  const turn = (pages) => change({ Offset: Math.max(query.Offset + pages * pageSize, 0) });
  const newer = h("button", { disabled: true, onclick: () => turn(-1) }, "Newer");
  const older = h("button", { disabled: true, onclick: () => turn(1) }, "Older");
  const clear = h("button.quiet", { onclick: chooseNone }, "Clear");
  const compare = h("button.primary", {
    title: `Tick 2 to ${COMPARE_MAX} jobs`,
    onclick: () =>
      (location.hash = `#/compare?${new URLSearchParams([...chosen].map((name) => ["job", name]))}`),
  });

  function onChoice() {
    compare.disabled = chosen.size < 2 || chosen.size > COMPARE_MAX;
    setText(
      compare,
      chosen.size > COMPARE_MAX
        ? `Compare at most ${COMPARE_MAX}`
        : `Compare ${chosen.size || ""}`.trim(),
    );
    clear.hidden = chosen.size === 0;
  }

  function chooseNone() {
    chosen.clear();
    for (const box of body.querySelectorAll("input")) box.checked = false;
    onChoice();
  }

  function change(changes) {
    Object.assign(query, { Offset: 0 }, changes);
    history.replaceState(
      null,
      "",
      `#/?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`,
    );
    refresh();
  }

  const refresh = poll(signal, async () => {
    const page = await call("ListJobs", query);
    const all = Object.values(page.Counts).reduce((sum, n) => sum + n, 0);
    FILTERS.forEach(([status], at) => {
      tabs[at].ariaPressed = status === query.Status;
      setText(tabs[at].lastChild, (status ? (page.Counts[status] ?? 0) : all).toLocaleString("en"));
    });
    updateRows(body, page, onChoice);
    pageSize = page.PageSize;
    const end = query.Offset + page.Jobs.length;
    newer.disabled = query.Offset === 0;
    older.disabled = end >= page.Total;
    newer.hidden = older.hidden = newer.disabled && older.disabled;
    setText(
      range,
      `${newer.hidden ? "" : `${query.Offset + 1}–${end} of `}${count(page.Total, "job")}`,
    );
    const nothing =
      all || query.Search ? "No job matches." : "No jobs yet. Start one with: spotter run train.py";
    setText(empty, page.Jobs.length ? "" : nothing);
    return REFRESH_MS;
  });

  onChoice();
  const heads = [
    ["name", "Name"],
    ["status", "Status"],
    ["message", "Details"],
    ["started", "Started"],
    ["time", "Time"],
  ];
  return [
    h("div.heading", {}, h("h1", {}, "Jobs"), clear, compare),
    h(
      "section.card",
      {},
      h(
        "header",
        {},
        h("div.tabs", { role: "group", "aria-label": "Status" }, tabs),
        searchBox("Filter by name", query.Search, (Search) => change({ Search })),
      ),
      h(
        "table.jobs",
        {},
        h(
          "thead",
          {},
          h(
            "tr",
            {},
            h("td.choice"),
            heads.map(([kind, text]) => h(`th.${kind}`, {}, text)),
          ),
        ),
        body,
      ),
      empty,
      h("footer", {}, range, newer, older),
    ),
  ];
}
