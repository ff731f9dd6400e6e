// A job's files. Its results come from its own store, which may be slow or out of reach.
import { call, complain } from "./api.js";
import { fill, h, section } from "./dom.js";
import { size } from "./format.js";

export function downloadsPanel(Name) {
  const results = h(
    "div.files",
    {},
    h("p.dim", {}, "The model and the output come when the job has ended."),
  );
  let listed = false;

  const problem = (text) => [
    h("p.problem", { role: "alert" }, text),
    h("button", { onclick: list }, "Try again"),
  ];

  function save({ Url, Trouble }) {
    if (Trouble) fill(results, problem(Trouble));
    else h("a", { href: Url, download: "" }).click();
  }

  function button(File, label, note) {
    const onclick = () => call("LinkFile", { Name, File }).then(save, complain);
    return h("button.download", { onclick }, label, h("span.dim", {}, note));
  }

  async function list() {
    fill(results, h("p.dim", {}, "Asking the job's store…"));
    const failed = (error) => ({ Trouble: error.message });
    const { Files = [], Note, Trouble } = await call("ListFiles", { Name }).catch(failed);
    Files.sort((a, b) => a.Key.localeCompare(b.Key));
    fill(
      results,
      Files.map(({ Key, Bytes }) => button(`output/${Key}`, Key, size(Bytes))),
      Note && h("p.dim", {}, Note),
      Trouble && problem(Trouble),
    );
  }

  function update(job) {
    if (job.TrainingEndTime && !listed) list();
    listed = Boolean(job.TrainingEndTime);
  }

  const own = h("div.files", {}, button("log", "Log", "text"), button("metrics", "Metrics", "CSV"));
  return { element: section("Downloads", null, results, own), update };
}
