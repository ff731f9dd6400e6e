// The saves that a job's checkpoints keep.
import { call, complain } from "./api.js";
import { fill, h, section } from "./dom.js";
import { date, size } from "./format.js";

const TONES = { whole: "good", unfinished: "idle", nan: "warn" };

function row(save) {
  const notes = [save.Safe && "last safe", save.Final && "final", save.Reason];
  return h(
    "tr",
    {},
    h("td", {}, String(save.Number)),
    h("td", {}, h(`span.badge.${TONES[save.State]}`, {}, save.State)),
    h("td", {}, date(save.Time)),
    h("td", {}, size(save.Bytes)),
    h("td.dim", {}, notes.filter(Boolean).join("; ")),
  );
}

function table({ Saves = [], Trouble }) {
  const titles = ["Save", "State", "Made", "Size", "Note"].map((title) => h("th", {}, title));
  const content = Trouble
    ? h("p.problem", {}, Trouble)
    : h(
        "div.wide",
        {},
        h("table.saves", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, Saves.map(row))),
      );
  return (Trouble || Saves.length > 0) && section("Saves", null, content);
}

/** The store is asked only when the job says that something has been committed. */
export function savesPanel(name) {
  const element = h("div");
  let shown;
  function update(job) {
    const { LastCommitTime, SafeSave, NaN: nan } = job.Spotter.Mirror;
    const state = JSON.stringify([LastCommitTime, SafeSave, nan, job.TrainingEndTime]);
    if (state === shown) return;
    shown = state;
    call("ListSaves", { Name: name }).then((answer) => fill(element, table(answer)), complain);
  }
  return { element, update };
}
