// The charts of one job, with a line for each host, or of several jobs laid over one another.
import { call, poll } from "./api.js";
import { makeChart } from "./chart.js";
import { checkbox, fill, h, searchBox, section, select, setText } from "./dom.js";

const REFRESH_MS = 3000;
const SHOWN_MAX = 12; // of the script's metrics; a filter finds the others
const RESOURCES = {
  CPUUtilization: "CPU",
  MemoryUtilization: "Memory",
  GPUUtilization: "GPU",
  GPUMemoryUtilization: "GPU memory",
  DiskUtilization: "Disk",
};

function parseId(id) {
  const [, source, name] = id.match(/^(.*?):(.*)$/s);
  const isResource = source === "system";
  return {
    id,
    source,
    name,
    isResource,
    title: isResource && Object.hasOwn(RESOURCES, name) ? RESOURCES[name] : name,
  };
}

/** Losses first. */
function inOrder(metrics) {
  const rank = ({ name, isResource }) =>
    isResource ? Object.keys(RESOURCES).indexOf(name) : -/loss/i.test(name);
  return metrics.sort(
    (a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name, "en", { numeric: true }),
  );
}

/** Of several jobs, each has only its first host drawn. */
function dataOf(metric, names, answers, options) {
  const lines = answers.flatMap(({ Charts, StartMs }, job) => {
    const all = Charts[metric.id]?.Lines ?? [];
    const hosts = [...all].sort((a, b) => a.Host.localeCompare(b.Host, "en", { numeric: true }));
    if (names.length === 1) {
      return hosts.map((line, colour) => ({
        ...line,
        StartMs,
        colour,
        label: hosts.length > 1 && line.Host,
      }));
    }
    return hosts.slice(0, 1).map((line) => ({
      ...line,
      StartMs,
      colour: job,
      label: hosts.length > 1 ? `${names[job]}, ${line.Host}` : names[job],
    }));
  });
  const hasSteps = lines.every((line) => line.Dots.every(([, step]) => step >= 0));
  const byStep = hasSteps && options.byStep;
  for (const line of lines) {
    line.dots = line.Dots.map(([ms, step, value, attempt]) => ({
      x: byStep ? step : (ms - line.StartMs) / 1000,
      y: Number(value),
      attempt,
    }));
  }
  const hidden = names.length === 1 ? answers[0].Charts[metric.id]?.Hosts - lines.length : 0;
  return {
    lines,
    hasSteps,
    byStep,
    log: options.log && !metric.isResource,
    unit: metric.isResource && metric.name.endsWith("Utilization") ? "%" : "",
    note: hidden > 0 && `and ${hidden} more`,
  };
}

export function chartsPanel(names, signal) {
  const options = { byStep: true, log: false, search: "" };
  let charts = new Map();
  let answers = names.map(() => ({ Ids: [], Charts: {} }));
  const grids = [h("div.charts"), h("div.charts.small")];
  const note = h("p.empty");
  const resources = section("Resources", null, grids[1]);
  resources.hidden = true;

  function choose() {
    const all = inOrder([...new Set(answers.flatMap((answer) => answer.Ids))].map(parseId));
    const own = all.filter((metric) => !metric.isResource);
    const matching = own.filter((metric) =>
      metric.name.toLowerCase().includes(options.search.toLowerCase()),
    );
    const shown = [
      ...matching.slice(0, SHOWN_MAX),
      ...all.filter((metric) => metric.isResource).slice(0, SHOWN_MAX),
    ];
    if (own.length === 0)
      return {
        shown,
        text: "No metrics. They come from TensorBoard's event files, or from --metric NAME=REGEX.",
      };
    if (matching.length === 0) return { shown, text: "No metric matches." };
    return {
      shown,
      text:
        matching.length > SHOWN_MAX
          ? `${SHOWN_MAX} of ${matching.length} metrics. Filter to see the others.`
          : "",
    };
  }

  function draw({ shown, text }) {
    const drawn = shown
      .map((metric) => [metric, dataOf(metric, names, answers, options)])
      .filter(([, data]) => data.lines.length);
    if (drawn.length !== charts.size || drawn.some(([{ id }]) => !charts.has(id))) {
      charts = new Map(
        drawn.map(([{ id, title, source }]) => [id, charts.get(id) ?? makeChart(title, source)]),
      );
      for (const [at, grid] of grids.entries()) {
        fill(
          grid,
          drawn.map(
            ([metric]) => metric.isResource === (at === 1) && charts.get(metric.id).element,
          ),
        );
      }
    }
    axis.hidden = !drawn.some(([, data]) => data.hasSteps);
    resources.hidden = !grids[1].hasChildNodes();
    for (const [{ id }, data] of drawn) charts.get(id).draw(data);
    setText(note, text);
  }

  let asked = [];
  const refresh = poll(signal, async () => {
    const Ids = choose().shown.map((metric) => metric.id);
    const same = Ids.every((id) => asked.includes(id));
    answers = await Promise.all(
      names.map((Name, at) =>
        same && answers[at].Complete ? answers[at] : call("ReadCharts", { Name, Ids }),
      ),
    );
    asked = Ids;
    const choice = choose();
    if (choice.shown.some((metric) => !Ids.includes(metric.id))) return 0;
    draw(choice);
    return answers.every((answer) => answer.Complete) ? undefined : REFRESH_MS;
  });

  const set = (changes) => Object.assign(options, changes) && refresh();
  const axis = select(
    "Horizontal axis",
    [
      ["step", "By step"],
      ["time", "By time"],
    ],
    (by) => set({ byStep: by === "step" }),
  );
  const tools = [
    checkbox("Log scale", false, (log) => set({ log })),
    axis,
    searchBox("Filter metrics", "", (search) => set({ search })),
  ];
  return [section("Metrics", tools, grids[0], note), resources];
}
