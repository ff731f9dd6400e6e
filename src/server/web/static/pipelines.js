// The executions of pipelines: a list of the newest, and the graph of one.
import { call, poll } from "./api.js";
import { h, section, show, svg } from "./dom.js";
import { badge, date, jobLink, tone } from "./format.js";

const REFRESH_MS = 2000;
const NODE = { width: 190, height: 76, across: 240, down: 92 }; // in pixels

const isRunning = ({ Status }) => Status === "Executing" || Status === "Stopping";
const label = (name) => name.replace("/execution/", " · ");

function executionsTable(executions) {
  if (executions.length === 0) return h("p.empty", {}, "No pipeline has run yet");
  const rows = executions.map(({ Name, Status, StartTime }) =>
    h(
      "tr",
      {},
      h("td", {}, h("a", { href: `#/execution/${encodeURIComponent(Name)}` }, label(Name))),
      h("td", {}, badge(Status)),
      h("td", {}, date(StartTime)),
    ),
  );
  const heads = ["Execution", "Status", "Started"].map((text) => h("th", {}, text));
  return h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, rows));
}

export function executionsView(signal) {
  document.title = "Pipelines · Spotter";
  const body = h("div");
  poll(signal, async () => {
    show(body, (await call("ListExecutions", {})).Executions, executionsTable);
    return REFRESH_MS;
  });
  return section("Pipelines", null, body);
}

/** Each step stands to the right of all that it needs. */
function placeSteps(steps) {
  const heights = [];
  const places = new Map();
  for (const { Name, Depth } of steps) {
    const row = heights[Depth] ?? 0;
    heights[Depth] = row + 1;
    places.set(Name, { x: Depth * NODE.across, y: row * NODE.down });
  }
  return places;
}

function edge(from, to) {
  const [x1, y1] = [from.x + NODE.width, from.y + NODE.height / 2];
  const [x2, y2] = [to.x, to.y + NODE.height / 2];
  const bend = (NODE.across - NODE.width) / 2;
  return svg("path", { d: `M${x1} ${y1} C${x1 + bend} ${y1} ${x2 - bend} ${y2} ${x2} ${y2}` });
}

function stepNode(step, { x, y }, execution) {
  const status = step.Status ?? (isRunning(execution) ? "Waiting" : "Not run");
  const name = step.Job ? Object.assign(jobLink(step.Job), { textContent: step.Name }) : step.Name;
  const facts = [step.Type, step.Outcome, step.IsCached && "cached"].filter(Boolean).join(" · ");
  const style = {
    left: `${x}px`,
    top: `${y}px`,
    width: `${NODE.width}px`,
    height: `${NODE.height}px`,
  };
  return h(
    `div.step.${tone(status)}`,
    { style, title: step.Name },
    h("strong", {}, name),
    h("span.dim", {}, facts),
    badge(status),
  );
}

function graph(execution) {
  const places = placeSteps(execution.Steps);
  const width = Math.max(...[...places.values()].map(({ x }) => x)) + NODE.width;
  const height = Math.max(...[...places.values()].map(({ y }) => y)) + NODE.height;
  const edges = execution.Steps.flatMap((step) =>
    step.Needs.map((need) => edge(places.get(need), places.get(step.Name))),
  );
  return section(
    label(execution.Name),
    badge(execution.Status),
    execution.FailureReason && h("p.pipeline-reason", {}, execution.FailureReason),
    h(
      "div.graph",
      {},
      svg("svg", { width, height, "aria-hidden": "true" }, edges),
      execution.Steps.map((step) => stepNode(step, places.get(step.Name), execution)),
    ),
  );
}

export function executionView(encoded, signal) {
  const Name = decodeURIComponent(encoded);
  document.title = `${label(Name)} · Spotter`;
  const body = h("div");
  poll(signal, async () => {
    const execution = await call("ReadExecution", { Name });
    show(body, execution, graph);
    return isRunning(execution) ? REFRESH_MS : undefined;
  });
  return body;
}
