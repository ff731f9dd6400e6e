// Turns the points that the server sends into a chart's lines. Nothing here touches the page.
import { isLoss } from "./metrics.js";

const WIDEST_WINDOW = 0.06; // of a line's points, to each side, at full smoothing
const DIVERGED = 10; // times both its own start and the other runs' peaks

/** The stretches of a line between attempts and values that are not finite. */
function stretchesOf(dots) {
  const stretches = [];
  for (const [at, dot] of dots.entries()) {
    const before = dots[at - 1];
    const joined =
      before?.attempt === dot.attempt && Number.isFinite(before.y) && Number.isFinite(dot.y);
    if (joined) stretches.at(-1).push(dot);
    else stretches.push([dot]);
  }
  return stretches;
}

/**
 * A mean around each point. Unlike a running mean it does not lag, so curves still cross where they
 * did. A line of few points, such as one for each epoch, stays as it is. `amount` is from 0 to 1.
 */
export function smooth(dots, amount) {
  const radius = Math.floor(dots.length * WIDEST_WINDOW * amount);
  if (radius === 0) return dots;
  return stretchesOf(dots).flatMap((stretch) =>
    stretch.map((dot, at) => {
      const reach = Math.min(radius, at); // a steep start must not be flattened
      const end = Math.min(at + reach + 1, stretch.length);
      let mean = 0;
      for (let n = at - reach; n < end; n++) mean += stretch[n].y / (end - at + reach);
      return { ...dot, y: mean };
    }),
  );
}

/** Where the axis of a loss ends, if a run that has diverged would flatten all the others. */
function ceilingOf(lines) {
  const peaks = lines.map(({ dots }) => {
    const values = dots.map((dot) => dot.y).filter(Number.isFinite);
    return { start: Math.abs(values[0]), peak: Math.max(...values) };
  });
  const usual = peaks.map(({ peak }) => peak).sort((a, b) => a - b)[(peaks.length - 1) >> 1];
  const diverged = ({ start, peak }) => peak > DIVERGED * Math.max(start, usual);
  if (!(usual > 0) || !peaks.some(diverged)) return Infinity;
  return 1.25 * Math.max(...peaks.map((line) => (diverged(line) ? line.start : line.peak)));
}

/** Of one job, a line for each host. Of several, each has only its first host drawn. */
function linesOf(metric, names, answers, hidden) {
  return answers.flatMap(({ Charts, StartMs }, job) => {
    const hosts = (Charts[metric.id]?.Lines ?? []).toSorted((a, b) =>
      a.Host.localeCompare(b.Host, "en", { numeric: true }),
    );
    if (names.length === 1) {
      return hosts.map((line, colour) => ({ ...line, StartMs, colour, label: line.Host }));
    }
    return hosts.slice(0, hidden.has(job) ? 0 : 1).map((line) => ({
      ...line,
      StartMs,
      colour: job,
      label: hosts.length > 1 ? `${names[job]}, ${line.Host}` : names[job],
    }));
  });
}

/** What a chart's `draw` takes. `answers` are those to ReadCharts, one for each of `names`. */
export function chartData(metric, names, answers, options) {
  const lines = linesOf(metric, names, answers, options.hidden);
  const compares = names.length > 1;
  const hasSteps = lines.every((line) => line.Dots.every(([, step]) => step >= 0));
  const byStep = hasSteps && options.byStep;
  for (const line of lines) {
    line.dots = line.Dots.map(([ms, step, value, attempt]) => ({
      x: byStep ? step : (ms - line.StartMs) / 1000,
      y: Number(value),
      attempt,
    }));
    line.smoothed = smooth(line.dots, metric.isResource ? 0 : options.smoothing);
  }
  const log = options.log && !metric.isResource;
  const undrawn = compares ? 0 : answers[0].Charts[metric.id]?.Hosts - lines.length;
  return {
    lines,
    compares,
    hasSteps,
    byStep,
    log,
    ceiling: compares && !log && isLoss(metric) ? ceilingOf(lines) : Infinity,
    unit: metric.unit,
    note: undrawn > 0 && `and ${undrawn} more`,
  };
}
