// The metrics of one job, or of several laid over one another: charts, and single values as numbers.
import { call, poll } from "./api.js";
import { makeChart, swatch } from "./chart.js";
import { checkbox, fill, h, searchBox, section, select, setText, show } from "./dom.js";
import { number } from "./format.js";
import { goalsOf, inOrder, leading } from "./metrics.js";
import { chartData } from "./series.js";

const REFRESH_MS = 3000;
const SHOWN_MAX = 12; // charts in a grid; a filter finds the others
const FIRST_NUMBERS_MAX = 6;
const NUMBERS_MAX = 48;
const SMOOTHING = "spotter.smoothing";
const NO_METRICS = { Ids: [], Charts: {}, Singles: {} };
const RESOURCES = new Map([
  ["CPUUtilization", "CPU"],
  ["MemoryUtilization", "Memory"],
  ["GPUUtilization", "GPU"],
  ["GPUMemoryUtilization", "GPU memory"],
  ["DiskUtilization", "Disk"],
]);

/** One that has a single point in every job that has it gets that `value`, and no chart. */
function metricsOf(answers) {
  const goals = goalsOf(answers);
  const curves = new Set(
    answers.flatMap(({ Ids, Singles }) => Ids.filter((id) => !Object.hasOwn(Singles, id))),
  );
  return [...new Set(answers.flatMap((answer) => answer.Ids))].map((id) => {
    const [, source, name] = id.match(/^(.*?):(.*)$/s);
    const isResource = source === "system";
    return {
      id,
      source,
      name,
      isResource,
      goal: goals.get(name),
      title: (isResource && RESOURCES.get(name)) || name,
      unit: isResource && name.endsWith("Utilization") ? "%" : "",
      isCurve: curves.has(id),
      value: answers[0].Singles[id],
    };
  });
}

/** Shares the metrics out among the three sections. A comparison has its single values in its table. */
function arrange(all, search, compares) {
  const matches = (metric) => metric.name.toLowerCase().includes(search.toLowerCase());
  const own = inOrder(all.filter((metric) => !metric.isResource));
  const place = (metric) => [...RESOURCES.keys()].indexOf(metric.name);
  const used = all.filter((metric) => metric.isResource).sort((a, b) => place(a) - place(b));
  const curves = (metrics) => metrics.filter((metric) => metric.isCurve);
  const singles = (metrics) => metrics.filter((metric) => !metric.isCurve && !compares);
  // What a script prints is rounded and has no steps, so its event files are the better source.
  const lead = leading(curves(own), (metric) => Number(metric.source !== "printed"));
  const first = { curves: lead, singles: singles(own).slice(0, FIRST_NUMBERS_MAX) };
  const others = own.filter((metric) => !lead.includes(metric) && !first.singles.includes(metric));
  const found = curves(others).filter(matches);
  const numbers = singles(others).filter(matches);
  const more = { curves: found.slice(0, SHOWN_MAX), singles: numbers.slice(0, NUMBERS_MAX) };
  const [shown, total] = [more.curves.length + more.singles.length, found.length + numbers.length];
  if (total === 0) more.note = "No metric matches.";
  if (shown < total) more.note = `${shown} of ${total}. Filter to see the others.`;
  more.hidden = curves(others).length + singles(others).length === 0;
  if (own.length === 0)
    first.note =
      "No metrics. They come from TensorBoard's event files, from a printed loss, or from --metric NAME=REGEX.";
  const resources = { curves: curves(used).slice(0, SHOWN_MAX), singles: singles(used) };
  resources.hidden = resources.curves.length + resources.singles.length === 0;
  first.hidden = own.length > 0 && lead.length + first.singles.length === 0;
  return [first, more, resources];
}

function numberTile({ title, value, unit, source }) {
  const text = h(
    Number.isFinite(value) ? "dd" : "dd.fault",
    { title: value },
    number(value) + unit,
  );
  return h("div", {}, h("dt", { title: `From ${source}` }, title), text);
}

/** A section of charts and numbers. Charts that stay are not made anew, so they keep the focus. */
function makeGroup(title, tools, size = "") {
  const grid = h(`div.charts${size}`);
  const numbers = h("dl.numbers");
  const empty = h("p.empty");
  const element = section(title, tools, grid, numbers, empty);
  element.hidden = true;
  let charts = new Map();
  function draw({ curves, singles, note = "", hidden = false }, dataOf) {
    const drawn = curves
      .map((metric) => [metric, dataOf(metric)])
      .filter(([, data]) => data.lines.length);
    if (drawn.map(([{ id }]) => id).join() !== [...charts.keys()].join()) {
      charts = new Map(
        drawn.map(([{ id, title, source }]) => [id, charts.get(id) ?? makeChart(title, source)]),
      );
      fill(
        grid,
        [...charts.values()].map((chart) => chart.element),
      );
    }
    element.hidden = hidden;
    for (const [{ id }, data] of drawn) charts.get(id).draw(data);
    show(numbers, singles, () => singles.map(numberTile));
    setText(empty, note);
    return drawn.map(([, data]) => data);
  }
  return { element, draw };
}

function smoothingSlider(value, onChange) {
  const oninput = (event) => onChange(Number(event.target.value));
  const slider = h("input", { type: "range", min: 0, max: 1, step: 0.05, value, oninput });
  return h("label", {}, "Smoothing", slider);
}

/** Pointing at a job picks its lines out, and a click hides them. */
function makeLegend(names, light, onToggle) {
  const item = (name, at) => {
    const [on, off] = [() => light(at), () => light()];
    const onclick = () => {
      button.ariaPressed = button.ariaPressed === "false";
      onToggle(at, button.ariaPressed === "true");
    };
    const events = { onclick, onpointerenter: on, onpointerleave: off };
    const button = h(
      "button",
      { "aria-pressed": "true", title: "Hide or show", ...events },
      swatch(at),
      name,
    );
    return button;
  };
  return h("div.key", { role: "group", "aria-label": "Legend" }, names.map(item));
}

/** Gives `first`, which has the losses; the `rest`; and `light`, which picks one job's lines out. */
export function chartsPanel(names, signal) {
  const compares = names.length > 1;
  const smoothing = Number(localStorage.getItem(SMOOTHING) ?? 0.3);
  const options = { byStep: true, log: false, search: "", smoothing, hidden: new Set() };
  let answers = names.map(() => NO_METRICS);
  let asked = [];
  const plan = () => arrange(metricsOf(answers), options.search, compares);
  const idsOf = (parts) => parts.flatMap((part) => part.curves.map((metric) => metric.id));

  function draw(parts = plan()) {
    const dataOf = (metric) => chartData(metric, names, answers, options);
    const [first, more] = groups.map((group, at) => group.draw(parts[at], dataOf));
    axis.hidden = ![...first, ...more].some((data) => data.hasSteps);
    tools.hidden = parts[0].curves.length === 0;
  }

  function light(job) {
    for (const line of groups.flatMap(({ element }) => [
      ...element.querySelectorAll("[data-line]"),
    ]))
      line.classList.toggle("faint", job !== undefined && line.dataset.line !== String(job));
  }

  async function read(Name, Ids) {
    try {
      return await call("ReadCharts", { Name, Ids });
    } catch (error) {
      if (error.code === "NotFound") return { ...NO_METRICS, Complete: true };
      throw error;
    }
  }

  const refresh = poll(signal, async () => {
    const Ids = idsOf(plan());
    const same = Ids.every((id) => asked.includes(id));
    answers = await Promise.all(
      names.map((Name, at) => (same && answers[at].Complete ? answers[at] : read(Name, Ids))),
    );
    asked = Ids;
    const parts = plan();
    if (idsOf(parts).some((id) => !Ids.includes(id))) return 0;
    draw(parts);
    return answers.every((answer) => answer.Complete) ? undefined : REFRESH_MS;
  });

  const set = (changes) => Object.assign(options, changes) && draw();
  const axis = select(
    "Horizontal axis",
    [
      ["step", "By step"],
      ["time", "By time"],
    ],
    (by) => set({ byStep: by === "step" }),
  );
  const slider = smoothingSlider(smoothing, (amount) => {
    localStorage.setItem(SMOOTHING, amount);
    set({ smoothing: amount });
  });
  const tools = h(
    "div.tools",
    {},
    slider,
    checkbox("Log scale", false, (log) => set({ log })),
    axis,
  );
  const filter = searchBox(
    "Filter metrics",
    "",
    (search) => Object.assign(options, { search }) && refresh(),
  );
  const groups = [
    makeGroup("Metrics", tools),
    makeGroup("More metrics", filter),
    makeGroup("Resources", null, ".small"),
  ];
  const toggle = (job, shown) => {
    options.hidden[shown ? "delete" : "add"](job);
    draw();
  };
  const [first, ...rest] = groups.map((group) => group.element);
  return { first: [compares && makeLegend(names, light, toggle), first], rest, light };
}
