// One line chart. The pointer or the arrow keys read values off it.
import { fill, h, setText, svg } from "./dom.js";
import { duration, number } from "./format.js";
import { linear, logarithmic, timeStep, wholeStep } from "./scale.js";

const MARGIN = { top: 8, right: 14, bottom: 22, left: 52 };
const COLOURS = 8;
const KEY_STEPS = 50;
const OFF_THE_TOP = 100; // heights of the chart, beyond which a browser may not draw a path

/** Lines beyond the last colour are dashed. */
const styleOf = (colour) => [`c${colour % COLOURS}`, ...(colour >= COLOURS ? ["dashed"] : [])];
export const swatch = (colour) => h(`i.${styleOf(colour).join(".")}`);

function extent(values) {
  return values.reduce(
    ([low, high], value) => [Math.min(low, value), Math.max(high, value)],
    [Infinity, -Infinity],
  );
}

function nearest(dots, x) {
  if (x === dots[0].x) return dots[0];
  return dots.reduce((best, dot) => (Math.abs(dot.x - x) <= Math.abs(best.x - x) ? dot : best));
}

/** The line breaks at a value that cannot be drawn, and where another attempt begins. */
function pathOf(dots, drawable, point) {
  return dots
    .map((dot, at) => {
      if (!drawable(dot.y)) return "";
      const joined = at > 0 && drawable(dots[at - 1].y) && dots[at - 1].attempt === dot.attempt;
      return joined ? `L${point(dot)}` : `M${point(dot)}h0`;
    })
    .join("");
}

function makeFrame({ lines, byStep, log: logWanted, unit, ceiling }, width, height) {
  const dots = lines.flatMap((line) => line.dots);
  const log = logWanted && dots.some((dot) => dot.y > 0);
  const drawable = (value) => Number.isFinite(value) && (!log || value > 0);
  const values = dots.map((dot) => dot.y).filter(drawable);
  const [low, peak] = values.length ? extent(values) : [1, 1];
  const high = Math.min(peak, ceiling);
  const [start, end] = extent(dots.map((dot) => dot.x));
  const right = width - MARGIN.right;
  const bottom = height - MARGIN.bottom;
  const xs = linear(
    start,
    Math.max(end, start + 1),
    Math.max(width / 70, 2),
    byStep ? wholeStep : timeStep,
  );
  const ys =
    unit === "%"
      ? linear(0, Math.max(high, 100), 3)
      : (log ? logarithmic : linear)(low, high, height / 32);
  if (values.length === 0) ys.ticks = [];
  const x = (value) => MARGIN.left + xs.at(value) * (right - MARGIN.left);
  const y = (value) => bottom - Math.min(ys.at(value), OFF_THE_TOP) * (bottom - MARGIN.top);
  return { drawable, start, end, right, bottom, xs, ys, x, y };
}

function axes({ xs, ys, x, y, right, bottom }, { byStep, unit }) {
  const thousands = new Intl.NumberFormat("en", {
    notation: "compact",
    maximumSignificantDigits: 12,
  });
  return [
    ys.ticks.map((tick) => [
      svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(tick), y2: y(tick) }),
      svg(
        "text",
        { x: MARGIN.left - 6, y: y(tick) + 4, "text-anchor": "end" },
        number(tick, 12) + unit,
      ),
    ]),
    xs.ticks.map((tick) =>
      svg(
        "text",
        { x: x(tick), y: bottom + 17, "text-anchor": "middle" },
        byStep ? thousands.format(tick) : duration(tick),
      ),
    ),
  ];
}

/** What was measured stays in sight, behind a smoothed line. */
function trace({ dots, smoothed, colour }, { drawable, x, y }) {
  const point = (dot) => `${x(dot.x).toFixed(1)} ${y(dot.y).toFixed(1)}`;
  const crosses = dots
    .filter((dot) => !Number.isFinite(dot.y))
    .map((dot) => `M${x(dot.x) - 3} 2l6 6m0-6l-6 6`);
  return svg(
    "g",
    { class: styleOf(colour).join(" "), "data-line": colour },
    smoothed !== dots && svg("path", { class: "trace raw", d: pathOf(dots, drawable, point) }),
    svg("path", { class: "trace", d: pathOf(smoothed, drawable, point) + crosses.join("") }),
  );
}

/**
 * Its `draw` takes what `chartData` gives. The values are read into the caption if there is one
 * line, into a legend for hosts, and in a comparison into a box that shows only beside the cursor.
 */
export function makeChart(title, origin) {
  let data;
  let frame;
  let cursor = null;
  const marks = svg("g");
  const where = h("span.dim");
  const reading = h("b.reading");
  const legend = h("ul.legend");
  const picture = svg("svg", { "aria-hidden": "true" });
  const plot = h(
    "div.plot",
    {
      tabindex: 0,
      role: "img",
      "aria-label": `Chart of ${title}; the arrow keys read its values`,
      onpointermove,
      onkeydown,
      onpointerleave: () => read(null),
      onblur: () => read(null),
    },
    picture,
  );

  function onpointermove(event) {
    const [from, to] = [frame.x(frame.start), frame.x(frame.end)];
    const fraction = (event.clientX - plot.getBoundingClientRect().left - from) / (to - from || 1);
    read(frame.start + fraction * (frame.end - frame.start));
  }

  function onkeydown(event) {
    const { start, end } = frame;
    const [from, stride] = [cursor ?? end, (end - start) / KEY_STEPS];
    const to = { ArrowLeft: from - stride, ArrowRight: from + stride, Home: start, End: end }[
      event.key
    ];
    if (to === undefined) return;
    event.preventDefault();
    read(to);
    legend.ariaLive = reading.ariaLive = "polite";
  }

  const placeOf = (x) => (data.byStep ? `step ${x.toLocaleString("en")}` : `at ${duration(x)}`);

  function showValues(dots, at) {
    const { compares, unit, note } = data;
    const lines = data.lines.map((line, index) => ({ ...line, ...dots[index] }));
    const alone = !compares && lines.length === 1;
    if (compares) lines.sort((a, b) => Number.isNaN(b.y) - Number.isNaN(a.y) || b.y - a.y);
    setText(reading, alone ? number(lines[0].y) + unit : "");
    legend.hidden = alone || (compares && cursor === null);
    legend.className = compares
      ? `legend tip ${frame.xs.at(at) < 0.5 ? "right" : "left"}`
      : "legend";
    // A job that never got to the cursor gives its nearest value, and says where that is.
    const misses = (line) => compares && (at > line.dots.at(-1).x || at < line.dots[0].x);
    const item = (line) =>
      h(
        "li",
        {},
        swatch(line.colour),
        line.label,
        misses(line) && h("span.dim", {}, placeOf(line.x)),
        h("b", {}, number(line.y) + unit),
      );
    fill(legend, !legend.hidden && lines.map(item), note && h("li.dim", {}, note));
  }

  /** With null, the latest values. */
  function read(x) {
    legend.ariaLive = reading.ariaLive = "off";
    cursor = x === null ? null : Math.min(Math.max(x, frame.start), frame.end);
    const dots = data.lines.map((line) =>
      cursor === null ? line.dots.at(-1) : nearest(line.dots, cursor),
    );
    const at = nearest(dots, cursor ?? frame.end).x;
    setText(where, data.compares && cursor === null ? "" : placeOf(at));
    showValues(dots, at);
    fill(
      marks,
      cursor !== null &&
        svg("line", { class: "cursor", x1: frame.x(at), x2: frame.x(at), y1: 0, y2: frame.bottom }),
      dots.map(
        (dot, index) =>
          frame.drawable(dot.y) &&
          dot.y <= data.ceiling &&
          svg("circle", {
            class: styleOf(data.lines[index].colour)[0],
            "data-line": data.lines[index].colour,
            cx: frame.x(dot.x),
            cy: frame.y(dot.y),
            r: 3,
          }),
      ),
    );
  }

  function draw(latest = data) {
    data = latest;
    if (!data || !plot.clientWidth) return;
    frame = makeFrame(data, plot.clientWidth, plot.clientHeight);
    fill(
      picture,
      axes(frame, data),
      // An inner picture cuts off what leaves the chart.
      svg(
        "svg",
        { class: "lines", height: frame.bottom + 2 },
        data.lines.map((line) => trace(line, frame)),
      ),
      marks,
    );
    read(cursor);
  }

  new ResizeObserver(() => draw()).observe(plot);
  const caption = h("figcaption", {}, h("b", { title: `From ${origin}` }, title), reading, where);
  return { element: h("figure.chart", {}, caption, plot, legend), draw };
}
