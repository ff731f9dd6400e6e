// A tuning job's trials: the best one, three pictures, and a table.
import { call, poll } from "./api.js";
import { fill, h, section, show, svg } from "./dom.js";
import { badge, count, duration, figure, jobLink } from "./format.js";
import { bestOverTime, curves, parallelCoordinates } from "./trial_plots.js";

const REFRESH_MS = 1500;
const PAGE_ROWS = 25;

const runs = (trial) => ["InProgress", "Stopping"].includes(trial.Status);

/** As the server ranks them: one that has run to its end comes before any that has not. */
function rank(trials, sign) {
  const ranked = trials
    .filter((trial) => !runs(trial) && trial.Status !== "Failed" && Number.isFinite(trial.value))
    .sort((a, b) => a.Partial - b.Partial || sign * (a.value - b.value));
  for (const [at, trial] of ranked.entries()) trial.rank = at;
  return ranked;
}

function picture(title, draw) {
  let search;
  const marks = svg("svg", { "aria-hidden": "true" });
  const plot = h("div.plot", { role: "img", "aria-label": title }, marks);
  const element = h("figure.chart", { hidden: true }, h("figcaption", {}, h("b", {}, title)), plot);
  const redraw = () => {
    if (plot.clientWidth) fill(marks, draw(search, plot.clientWidth, plot.clientHeight));
  };
  new ResizeObserver(redraw).observe(plot);
  const update = (latest, isOfUse) => {
    search = latest;
    element.hidden = !isOfUse;
    redraw();
  };
  return { element, update };
}

function statusOf({ Status, Partial, Reason, StartedMs }) {
  if (Partial && !Reason) return "StoppedEarly";
  if (Status !== "InProgress") return Status;
  return StartedMs ? "Training" : "Pending";
}

function row(trial, names) {
  const result = trial.Curve.length > 0 ? figure(trial.value) : "";
  return h(
    "tr",
    { "data-trial": trial.Trial },
    h("td.name", {}, jobLink(trial.Name), h("span.remark", { title: trial.Reason }, trial.Reason)),
    h("td", {}, badge(statusOf(trial))),
    names.map((name) => h("td.parameter", {}, h("code", {}, trial.Values[name]))),
    h("td.metric", {}, trial.rank === 0 ? h("b.best", {}, `★ ${result}`) : result),
    h("td.metric", {}, trial.Curve.at(-1)?.[0]),
    h(
      "td.time",
      {},
      trial.StartedMs > 0 &&
        trial.EndedMs > 0 &&
        duration((trial.EndedMs - trial.StartedMs) / 1000),
    ),
  );
}

function table({ rows, names, Metric }) {
  const heads = [
    h("th", {}, "Trial"),
    h("th", {}, "Status"),
    names.map((name) => h("th", {}, name)),
    h("th.metric", {}, Metric),
    h("th.metric", {}, "Steps"),
    h("th.time", {}, "Time"),
  ];
  return h(
    "table.jobs",
    {},
    h("thead", {}, h("tr", {}, heads)),
    h(
      "tbody",
      {},
      rows.map((trial) => row(trial, names)),
    ),
  );
}

/** `onFacts` gets two tiles for the top of the page, each as a title, a figure and a detail. */
export function trialsPanel(Name, signal, onFacts) {
  const byNumber = new Map();
  let Offset = 0;
  let search;
  let rowCount = PAGE_ROWS;
  const progress = picture("Best result over time", bestOverTime);
  const learning = picture("Each trial's curve", curves);
  const parallel = picture("Parameters and results", parallelCoordinates);
  const list = h("div.wide", { tabindex: 0 });
  const more = h("button", { hidden: true, onclick: showMore }, "Show more");
  const pictures = section(
    "Search",
    h("span.dim", {}, "Darker is better, and the best is green"),
    h("div.charts", {}, progress.element, learning.element),
    parallel.element,
  );
  const element = h(
    "div.search",
    { onpointerover: (event) => light(event.target.closest("[data-trial]")?.dataset.trial) },
    pictures,
    section("Trials", null, list, h("footer", {}, more)),
  );

  function light(number) {
    for (const mark of element.querySelectorAll(".lit")) mark.classList.remove("lit");
    for (const mark of element.querySelectorAll(`[data-trial="${Number(number)}"]`))
      mark.classList.add("lit");
  }

  function showTable() {
    const { trials, ranked, Axes, Metric } = search;
    const unranked = trials.filter((trial) => !runs(trial) && trial.rank === undefined);
    const rows = [...trials.filter(runs), ...ranked, ...unranked].slice(0, rowCount);
    show(list, { rows, names: Object.keys(Axes), Metric }, table);
    more.hidden = rowCount >= trials.length;
  }

  function showMore() {
    rowCount *= 4;
    showTable();
  }

  function update() {
    const { trials, ranked, Metric, MaxTrials } = search;
    const running = trials.filter(runs).length;
    const [best] = ranked;
    const values = Object.entries(best?.Values ?? {}).map((pair) => pair.join("="));
    const unscored = trials.length - running - ranked.length;
    onFacts([
      [`Best ${Metric}`, best ? figure(best.value) : "None", values.join(" ")],
      [
        "Trials",
        `${trials.length - running} of ${MaxTrials}`,
        `${running} running, ${count(unscored, "trial")} without a result`,
      ],
    ]);
    const hasCurves = trials.some((trial) => trial.Curve[1]?.[1] != null);
    pictures.hidden = !best && !hasCurves;
    progress.update(search, best);
    learning.update(search, hasCurves);
    parallel.update(search, best);
    showTable();
  }

  poll(signal, async () => {
    const answer = await call("ReadTrials", { Name, Offset });
    const isNew = !search || answer.Trials.length > 0;
    Offset = answer.Offset;
    for (const trial of answer.Trials) {
      const known = byNumber.get(trial.Trial);
      if (!known || runs(known))
        byNumber.set(trial.Trial, { ...trial, value: trial.Curve.at(-1)?.[1] ?? NaN });
    }
    const [trials, sign] = [[...byNumber.values()], answer.Maximises ? -1 : 1];
    search = { ...answer, trials, sign, ranked: rank(trials, sign) };
    if (isNew) update();
    return answer.HasEnded ? undefined : REFRESH_MS;
  });
  return element;
}
