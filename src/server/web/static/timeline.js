// A job's statuses: a bar for each attempt, all on one scale, and the same as a table.
import { h, section, show } from "./dom.js";
import { badge, date, duration, tone } from "./format.js";

const BARS_MAX = 8;

/** Each transition with its attempt and length. A restart closes the attempt that it tells of. */
function phasesOf(job) {
  let attempt = 1;
  return job.SecondaryStatusTransitions.map((phase) => ({
    ...phase,
    attempt: phase.Status === "Restarting" ? attempt++ : attempt,
    seconds: (phase.EndTime ?? job.Now) - phase.StartTime,
  }));
}

function bar(phases, attempt, start, span) {
  const own = phases.filter((phase) => phase.attempt === attempt);
  const percent = (seconds) => `${(100 * seconds) / span}%`;
  const piece = (phase) => {
    const text = `${phase.Status} ${duration(phase.seconds)}`;
    const style = { left: percent(phase.StartTime - start), width: percent(phase.seconds) };
    return h(
      `span.${tone(phase.Status)}`,
      { title: text, style },
      phase.seconds > span / 10 && text,
    );
  };
  const restart = own.find((phase) => phase.Status === "Restarting")?.StatusMessage;
  return [
    h("span.dim", {}, `Attempt ${attempt}`),
    h("div.bar", {}, own.map(piece)),
    restart && h("p.dim", { title: restart }, restart),
  ];
}

function row(phase) {
  return h(
    "tr",
    {},
    h("td.dim", {}, `Attempt ${phase.attempt}`),
    h("td", {}, date(phase.StartTime)),
    h("td", {}, badge(phase.Status)),
    h("td", {}, phase.seconds > 0 && duration(phase.seconds)),
    h("td", {}, phase.StatusMessage),
  );
}

export function timelinePanel() {
  const bars = h("div.bars");
  const rows = h("tbody");
  const history = h(
    "details",
    {},
    h("summary", {}, "All statuses"),
    h("div.wide", {}, h("table.history", {}, rows)),
  );
  function update(job) {
    const phases = phasesOf(job);
    const attempts = [...new Set(phases.map((phase) => phase.attempt))].slice(-BARS_MAX);
    const start = phases.find((phase) => phase.attempt === attempts[0]).StartTime;
    const span = Math.max((job.TrainingEndTime ?? job.Now) - start, 0.001);
    show(bars, phases, () => attempts.map((attempt) => bar(phases, attempt, start, span)));
    show(
      rows,
      phases.map((phase) => ({ ...phase, seconds: phase.EndTime ? phase.seconds : 0 })),
      (all) => all.map(row),
    );
  }
  return { element: section("Timeline", null, bars, history), update };
}
