// The list of jobs, a page at a time. Its search, order and columns are in the address.
import { call, poll } from "./api.js";
import { columnsOf } from "./columns.js";
import { COMPARE_MAX } from "./compare.js";
import { checkbox, h, searchBox, setText, show } from "./dom.js";
import { count, listAddress } from "./format.js";
import { jobsTable } from "./list_table.js";
import { goalsOf, leading } from "./metrics.js";

const REFRESH_MS = 2000;
const PARAMETERS_MAX = 4; // until the reader asks for more
const FILTERS = [
  ["", "All"],
  ["InProgress", "Running"],
  ["Stalled", "Stalled", "warn"],
  ["Failed", "Failed", "bad"],
  ["Completed", "Completed"],
  ["Stopped", "Stopped"],
];
const chosen = new Set(); // outlives the view, so that a comparison can be added to

/** Parameters with several values come first, and then those that most jobs have. */
function usualColumns({ parameters, metrics }) {
  const telling = parameters
    .filter((column) => column.differs)
    .sort((a, b) => (b.valueCount > 1) - (a.valueCount > 1) || b.jobCount - a.jobCount);
  return [...telling.slice(0, PARAMETERS_MAX), ...leading(metrics, (column) => column.jobCount)];
}

function chooseColumns(page, { Sort, Show, Hide }) {
  const all = columnsOf(page.Jobs, goalsOf([page]), [Sort, ...Show]);
  const usual = usualColumns(all);
  for (const column of [...all.parameters, ...all.metrics]) {
    const wanted = usual.includes(column) || [Sort, ...Show].includes(column.id);
    column.shown = wanted && !Hide.includes(column.id);
  }
  return all;
}

function columnsMenu(onToggle) {
  const items = h("div");
  const element = h("details.menu", {}, h("summary", {}, "Columns"), items);
  const group = (title, columns) =>
    columns.length > 0 && [
      h("p.dim", {}, title),
      columns.map(({ id, name, shown }) => checkbox(name, shown, (on) => onToggle(id, on))),
    ];
  function update({ parameters, metrics }) {
    const all = [...parameters, ...metrics];
    element.hidden = all.length === 0;
    show(
      items,
      all.map((column) => column.id),
      () => [group("Parameters", parameters), group("Metrics", metrics)],
    );
    for (const [at, box] of items.querySelectorAll("input").entries()) box.checked = all[at].shown;
  }
  return { element, update };
}

function addressOf(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().map((value) => [name, value]),
  );
  return `#/?${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}

export function listView(params, signal) {
  document.title = "Jobs · Spotter";
  const query = {
    Search: params.get("Search") ?? "",
    Status: params.get("Status") ?? "",
    Sort: params.get("Sort") ?? "",
    Reverse: params.has("Reverse"),
    Offset: Math.max(parseInt(params.get("Offset"), 10) || 0, 0),
    Show: params.getAll("Show"),
    Hide: params.getAll("Hide"),
  };
  listAddress.last = addressOf(query);
  let pageSize = 0;
  const tabs = FILTERS.map(([Status, label]) =>
    h("button", { onclick: () => change({ Status }) }, label, h("span.count")),
  );
  const search = searchBox("Search names, tags, lr=0.01", query.Search, (Search) =>
    change({ Search }),
  );
  const menu = columnsMenu(toggleColumn);
  const table = jobsTable(chosen, onChoice, (Sort) =>
    change({ Sort, Reverse: Sort === query.Sort && !query.Reverse }),
  );
  const empty = h("p.empty");
  const range = h("span.dim", { role: "status" });
  const turn = (pages) => change({ Offset: Math.max(query.Offset + pages * pageSize, 0) });
  const previous = h("button", { disabled: true, onclick: () => turn(-1) }, "Previous");
  const next = h("button", { disabled: true, onclick: () => turn(1) }, "Next");
  const clear = h("button.quiet", { onclick: table.chooseNone }, "Clear");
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

  function toggleColumn(id, on) {
    const put = (ids, wanted) => [...ids.filter((other) => other !== id), ...(wanted ? [id] : [])];
    change({ Show: put(query.Show, on), Hide: put(query.Hide, !on), Offset: query.Offset });
  }

  function change(changes) {
    Object.assign(query, { Offset: 0 }, changes);
    listAddress.last = addressOf(query);
    history.replaceState(null, "", listAddress.last);
    refresh();
  }

  function updateTabs(Counts) {
    FILTERS.forEach(([status, , tone], at) => {
      const jobs = Counts[status || "All"] ?? 0;
      tabs[at].ariaPressed = status === query.Status;
      tabs[at].className = tone && jobs > 0 ? `alert ${tone}` : "";
      setText(tabs[at].lastChild, jobs.toLocaleString("en"));
    });
  }

  function updateFooter({ Jobs, Total, Counts }) {
    const end = query.Offset + Jobs.length;
    previous.disabled = query.Offset === 0;
    next.disabled = end >= Total;
    previous.hidden = next.hidden = previous.disabled && next.disabled;
    setText(range, `${next.hidden ? "" : `${query.Offset + 1}–${end} of `}${count(Total, "job")}`);
    const nothing =
      Counts.All || query.Search
        ? "No job matches."
        : "No jobs yet. Start one with: spotter run train.py";
    setText(empty, Jobs.length ? "" : nothing);
  }

  const refresh = poll(signal, async () => {
    const asked = { ...query };
    const page = await call("ListJobs", asked);
    const columns = chooseColumns(page, asked);
    pageSize = page.PageSize;
    updateTabs(page.Counts);
    menu.update(columns);
    table.update(page, columns, asked);
    updateFooter(page);
    return REFRESH_MS;
  });

  const closeMenu = (event) => {
    if (event.key === "Escape" || !menu.element.contains(event.target)) menu.element.open = false;
  };
  for (const type of ["pointerdown", "keydown"]) addEventListener(type, closeMenu, { signal });
  onChoice();
  return [
    h("div.heading", {}, h("h1", {}, "Jobs"), clear, compare),
    h(
      "section.card.list",
      {},
      h(
        "header",
        {},
        h("div.tabs", { role: "group", "aria-label": "Status" }, tabs),
        search,
        menu.element,
      ),
      h("div.wide", {}, table.element),
      empty,
      h("footer", {}, range, previous, next),
    ),
  ];
}
