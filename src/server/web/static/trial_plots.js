// The pictures of a search. Each takes the search, a width and a height, and returns its marks.
import { svg } from "./dom.js";
import { duration, number } from "./format.js";
import { linear, logarithmic, timeStep, wholeStep } from "./scale.js";

const MARGIN = { top: 10, right: 16, bottom: 22, left: 56 };
const AXIS_NAME_HEIGHT = 16;
const SHADES = 5;
const MOST_LINES = 300; // of the best and the latest trials, each
const WIDE_RATIO = 100; // from which positive values get a logarithmic axis
const OUTLIER = 10; // times the distance from the best value to the median

const text = (x, y, anchor, content) => svg("text", { x, y, "text-anchor": anchor }, content);
const pathThrough = (points) =>
  `${points.map(([x, y], at) => `${at ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("")}h0`;

/** A few trials that diverge must not flatten the rest, so they lie on the edge. */
function valueScale(values, sign, ticks) {
  const sorted = values.toSorted((a, b) => sign * (a - b));
  const [best, median, worst] = [sorted[0], sorted[sorted.length >> 1], sorted.at(-1)];
  const isWide = best > 0 && worst > 0 && Math.max(best / worst, worst / best) >= WIDE_RATIO;
  const reach = best + OUTLIER * (median - best);
  const end = !isWide && median !== best && sign * worst > sign * reach ? reach : worst;
  const scale = (isWide ? logarithmic : linear)(Math.min(best, end), Math.max(best, end), ticks);
  return { ticks: scale.ticks, at: (value) => Math.min(Math.max(scale.at(value), 0), 1) };
}

/** The best fifth is the darkest. The mark leads to its trial. */
function markOf(trial, { ranked }, shape) {
  const shade =
    trial.rank === undefined ? "none" : Math.floor((trial.rank * SHADES) / ranked.length);
  const values = Object.entries(trial.Values).map((pair) => pair.join("="));
  return svg(
    "a",
    {
      href: `#/job/${encodeURIComponent(trial.Name)}`,
      class: `trial shade-${shade}${trial.rank === 0 ? " leader" : ""}`,
      "data-trial": trial.Trial,
      tabindex: -1,
    },
    svg("title", {}, [`Trial ${trial.Trial}: ${number(trial.value)}`, ...values].join("\n")),
    shape,
  );
}

/** The worst first, so that the best lie on top. */
function drawn({ trials, ranked }) {
  const chosen = new Set([...ranked.slice(0, MOST_LINES), ...trials.slice(-MOST_LINES)]);
  return [...chosen].sort((a, b) => (b.rank ?? trials.length) - (a.rank ?? trials.length));
}

function frameOf(xs, ys, xText, width, height) {
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const x = (value) => MARGIN.left + xs.at(value) * (right - MARGIN.left);
  const y = (value) => bottom - ys.at(value) * (bottom - MARGIN.top);
  const axes = [
    ys.ticks.map((tick) => [
      svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(tick), y2: y(tick) }),
      text(MARGIN.left - 6, y(tick) + 4, "end", number(tick, 12)),
    ]),
    xs.ticks.map((tick) => text(x(tick), bottom + 17, "middle", xText(tick))),
  ];
  return { x, y, axes };
}

export function bestOverTime(search, width, height) {
  const { ranked, sign, trials } = search;
  const timeOf = (trial) => (trial.EndedMs - trials[0].CreatedMs) / 1000;
  const ended = ranked.toSorted((a, b) => a.EndedMs - b.EndedMs);
  const end = Math.max(timeOf(ended.at(-1)), 1);
  const values = ranked.map((trial) => trial.value);
  const xs = linear(0, end, width / 80, timeStep);
  const { x, y, axes } = frameOf(
    xs,
    valueScale(values, sign, height / 40),
    duration,
    width,
    height,
  );
  const steps = [];
  let leader;
  for (const trial of ended) {
    if (leader && leader.rank < trial.rank) continue;
    if (leader) steps.push([x(timeOf(trial)), y(leader.value)]);
    leader = trial;
    steps.push([x(timeOf(trial)), y(leader.value)]);
  }
  const dot = (trial) => svg("circle", { cx: x(timeOf(trial)), cy: y(trial.value), r: 3.5 });
  return [
    axes,
    svg("path", { class: "trace good", d: pathThrough([...steps, [x(end), y(leader.value)]]) }),
    drawn(search).map((trial) => trial.rank !== undefined && markOf(trial, search, dot(trial))),
  ];
}

export function curves(search, width, height) {
  const pointsOf = (trial) => trial.Curve.filter(([, value]) => value !== null);
  const trials = drawn(search).filter((trial) => pointsOf(trial).length > 0);
  const points = trials.flatMap(pointsOf);
  const last = points.reduce((most, [step]) => Math.max(most, step), 2);
  const values = points.map(([, value]) => value);
  const xs = linear(1, last, width / 80, wholeStep);
  const ys = valueScale(values, search.sign, height / 40);
  const { x, y, axes } = frameOf(xs, ys, String, width, height);
  const line = (trial) =>
    svg("path", { d: pathThrough(pointsOf(trial).map(([step, value]) => [x(step), y(value)])) });
  return [axes, trials.map((trial) => markOf(trial, search, line(trial)))];
}

function parameterAxis(name, { Log, Whole, Choices }, trials, tickCount) {
  if (Choices) {
    const at = (value) => (Choices.indexOf(value) + 0.5) / Choices.length;
    const labels = Choices.map((choice) => [at(choice), choice.replace(/^"(.*)"$/s, "$1")]);
    return {
      name,
      labels,
      placeOf: (trial) => (name in trial.Values ? at(trial.Values[name]) : NaN),
    };
  }
  const values = trials.map((trial) => Number(trial.Values[name])).filter(Number.isFinite);
  const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [1, 1];
  const scale = Log
    ? logarithmic(low, high, tickCount)
    : linear(low, high, tickCount, Whole ? wholeStep : undefined);
  const labels = scale.ticks.map((tick) => [scale.at(tick), number(tick, 12)]);
  return { name, labels, placeOf: (trial) => scale.at(Number(trial.Values[name])) };
}

export function parallelCoordinates(search, width, height) {
  const trials = drawn(search).filter((trial) => trial.rank !== undefined);
  const tickCount = height / 50;
  const values = trials.map((trial) => trial.value);
  const scale = valueScale(values, search.sign, tickCount);
  const axes = [
    ...Object.entries(search.Axes).map(([name, axis]) =>
      parameterAxis(name, axis, trials, tickCount),
    ),
    {
      name: search.Metric,
      labels: scale.ticks.map((tick) => [scale.at(tick), number(tick, 12)]),
      placeOf: (trial) => scale.at(trial.value),
    },
  ];
  const [top, bottom] = [MARGIN.top + AXIS_NAME_HEIGHT, height - MARGIN.top];
  const x = (at) => MARGIN.left + (at * (width - 2 * MARGIN.left)) / (axes.length - 1);
  const y = (fraction) => bottom - fraction * (bottom - top);
  const line = (trial) => {
    const points = axes.map((axis, at) => [x(at), y(axis.placeOf(trial))]);
    return svg("path", { d: pathThrough(points.filter(([, place]) => Number.isFinite(place))) });
  };
  return [
    trials.map((trial) => markOf(trial, search, line(trial))),
    axes.map(({ name, labels }, at) =>
      svg(
        "g",
        { class: "axis" },
        svg("line", { x1: x(at), x2: x(at), y1: top, y2: bottom }),
        svg("text", { class: "name", x: x(at), y: MARGIN.top + 2, "text-anchor": "middle" }, name),
        labels.map(([fraction, label]) => text(x(at) - 5, y(fraction) + 4, "end", label)),
      ),
    ),
  ];
}
