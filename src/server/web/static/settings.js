// What a job was given, and the code and the Python that it ran.
import { h } from "./dom.js";
import { count, jobLink } from "./format.js";

const place = (uri) => uri?.replace(/^file:\/\//, "");
const pairs = (object, sign) =>
  Object.entries(object)
    .map(([name, value]) => `${name}${sign}${value}`)
    .join("\n");

function inputs(channels) {
  const source = ({ DataSource }) =>
    DataSource?.S3DataSource?.S3Uri ?? DataSource?.FileSystemDataSource?.DirectoryPath;
  return channels?.map((channel) => `${channel.ChannelName}=${place(source(channel))}`).join("\n");
}

/** `digits` is how much of the commit to give. */
export function commitText({ Commit, Branch, Dirty }, digits) {
  const commit = Commit?.slice(0, digits) ?? "no commit";
  return `${commit}${Branch ? ` on ${Branch}` : ""}${Dirty ? ", with uncommitted changes" : ""}`;
}

function packages(versions) {
  const total = Object.keys(versions ?? {}).length;
  const list = () => h("pre", { tabindex: 0 }, pairs(versions, "=="));
  return total > 0 && h("details", {}, h("summary", {}, count(total, "package")), list());
}

export function settings(job) {
  const { Git, Python, Resumes, Kind, Parent } = job.Spotter;
  const trains = Kind === "training";
  const which = Python?.OnlyDefault ? " on PATH" : "";
  return [
    ["Runs", job.Command],
    ["Parameters", pairs(job.Parameters, "=")],
    ["Commit", Git && commitText(Git)],
    ["Image", job.Image],
    [`Python${which}`, Python && [Python.Version, Python.Path].filter(Boolean).join(" at ")],
    [`Packages${which}`, packages(Python?.Packages)],
    ["Inputs", inputs(job.InputDataConfig)],
    ["Outputs", job.Outputs?.map(({ Name, Uri }) => `${Name}=${place(Uri)}`).join("\n")],
    ["Checkpoints", trains && place(job.CheckpointConfig?.S3Uri)],
    ["Model", trains && place(job.ModelArtifacts.S3ModelArtifacts)],
    [job.ClusterLabel, job.ClusterId],
    ["Trial of", Parent && jobLink(Parent)],
    ["Resumes", Resumes && jobLink(Resumes)],
  ].map(([term, value]) => value && [h("dt", {}, term), h("dd", {}, value)]);
}
