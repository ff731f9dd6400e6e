// One job: what is wrong with it, where it stands, and what it has made.
import { call, complain, poll } from "./api.js";
import { chartsPanel } from "./charts.js";
import { fill, h, section, setText, show } from "./dom.js";
import { downloadsPanel } from "./downloads.js";
import {
  badge,
  count,
  date,
  duration,
  jobLink,
  size,
  statusOf,
  tagLinks,
  title,
} from "./format.js";
import { logPanel } from "./log.js";
import { savesPanel } from "./saves.js";
import { commitText, settings } from "./settings.js";
import { timelinePanel } from "./timeline.js";
import { trialsPanel } from "./trials.js";

const REFRESH_MS = 1000;
const SHORT_COMMIT_DIGITS = 7;
const LAG_WORTH_TELLING_S = 30;

function alarm(tone, title, ...children) {
  return h(`section.alarm.${tone}`, { role: "alert" }, h("h2", {}, title), children);
}

function excerpt(title, lines, open) {
  const text = [lines ?? []].flat().join("\n");
  return text && h("details", { open }, h("summary", {}, title), h("pre", { tabindex: 0 }, text));
}

function alarms({ reason, diagnosis, notice, stall, stacks, mirrorError, nan, fired }) {
  const stalled = stall?.Summary;
  const fatal = stalled && reason?.includes(stalled);
  return [
    reason &&
      !fatal &&
      alarm(
        "bad",
        reason,
        diagnosis?.Hint && h("p", {}, `Hint: ${diagnosis.Hint}`),
        excerpt("From the log", diagnosis?.Traceback, true),
        excerpt("Set aside as effects", diagnosis?.Effects),
        excerpt("Also seen", diagnosis?.Others),
      ),
    notice && alarm("warn", notice.Summary, excerpt("From the log", notice.Traceback, true)),
    stalled &&
      alarm(
        fatal ? "bad" : "warn",
        fatal ? reason : stalled,
        h(
          "p",
          {},
          `Last progress at ${date(stall.LastProgressTime)}; the limit was ${duration(stall.LimitSeconds)}.`,
        ),
        excerpt("Where it is stuck", stacks, true),
      ),
    mirrorError && alarm("warn", "Checkpoints are not being stored", h("p", {}, mirrorError)),
    nan &&
      alarm(
        "warn",
        "The numbers have stopped being finite",
        h("p", {}, "The last finite save is kept. A retry, or spotter resume, goes on from it."),
      ),
    fired.map((rule) =>
      alarm(
        "warn",
        `The rule ${rule.RuleConfigurationName} has fired`,
        h("p", {}, rule.StatusDetails),
      ),
    ),
  ];
}

function checkpointFact({ SafeSave, SafeSaveTime, LagSeconds, PendingBytes }, now) {
  const age = SafeSave ? `Save ${SafeSave}, ${duration(now - SafeSaveTime)} ago` : "None";
  if (LagSeconds >= LAG_WORTH_TELLING_S)
    return [age, `${duration(LagSeconds)} behind, ${size(PendingBytes)} to send`];
  return [age, SafeSave ? date(SafeSaveTime) : "This job has stored none"];
}

/** `search` has the two tiles of a tuning job. */
function facts(job, search) {
  const { Attempt, Hosts, Mirror, ExitCode, Stall, Kind } = job.Spotter;
  const now = job.SecondaryStatusTransitions.at(-1);
  const stalled = statusOf(job, Stall?.Summary) === "Stalled";
  const detail = job.FailureReason ? (search ? "" : `Exit code ${ExitCode}`) : now.StatusMessage;
  return [
    [
      "Status",
      stalled ? "Stalled" : now.Status,
      stalled ? `Since ${date(Stall.LastProgressTime)}` : detail,
    ],
    search?.[0] ??
      (Kind === "training"
        ? ["Last safe checkpoint", ...checkpointFact(Mirror, job.Now)]
        : ["Kind", `A ${Kind} job`, count(job.Outputs?.length ?? 0, "output")]),
    [
      "Time",
      duration((job.TrainingEndTime ?? job.Now) - job.CreationTime),
      `Started ${date(job.CreationTime)}`,
    ],
    search?.[1] ?? ["Attempt", String(Attempt), count(Hosts.length, "host")],
  ];
}

function subtitle({ Command, Git, Parent }) {
  return [
    Parent && h("span", {}, "A trial of ", jobLink(Parent)),
    h("code", { title: Command }, Command),
    Git && h("span", {}, commitText(Git, SHORT_COMMIT_DIGITS)),
  ];
}

function rulesPanel(rules) {
  const item = (rule) =>
    h(
      "li",
      {},
      h("b", {}, rule.RuleConfigurationName),
      badge(rule.RuleEvaluationStatus),
      h("span.dim", {}, rule.StatusDetails),
    );
  return rules.length > 0 && section("Rules", null, h("ul.rules", {}, rules.map(item)));
}

function confirmStop(job, onStopped) {
  const Name = job.TrainingJobName;
  const stop = () => {
    dialog.close();
    call("StopJob", { Name }).then(onStopped, complain);
  };
  const dialog = h(
    "dialog",
    { "aria-label": `Stop ${Name}`, onclose: () => dialog.remove() },
    h("h2", {}, `Stop ${Name}?`),
    h(
      "p",
      {},
      `${job.Spotter.Kind === "tuning" ? "No further trial starts. Each running" : "The"} script gets SIGTERM and ${duration(job.StopGraceMs / 1000)} to save. Then its checkpoints and model are stored.`,
    ),
    h(
      "footer",
      {},
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Keep running"),
      h("button.danger", { onclick: stop }, "Stop the job"),
    ),
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

export function jobView(name, signal) {
  document.title = `${name} · Spotter`;
  let job;
  let searchFacts;
  const view = h("div.job");
  const status = h("span", { role: "status" });
  const stop = h("button.danger", { onclick: () => confirmStop(job, refresh) }, "Stop");
  const trouble = h("div.alarms");
  const tiles = Array.from({ length: 4 }, () => h("div", {}, h("dt"), h("dd.figure"), h("dd.dim")));
  const rules = h("div");
  const tags = h("span.tags");
  const about = h("p.subtitle");
  const given = h("dl.settings");
  const downloads = downloadsPanel(name);
  const timeline = timelinePanel();
  const saves = savesPanel(name);

  function showFacts(search = searchFacts) {
    searchFacts = search;
    for (const [at, texts] of facts(job, search).entries()) {
      for (const [part, text] of texts.entries()) setText(tiles[at].children[part], text);
    }
  }

  function searchPanels() {
    return [
      trialsPanel(name, signal, showFacts),
      logPanel(name, job.Spotter.Hosts.slice(0, 1), signal),
      section("Settings", null, given),
    ];
  }

  function layOut() {
    fill(
      view,
      h("div.heading", {}, title(name), status, tags, stop),
      about,
      trouble,
      h("dl.card.facts", {}, tiles),
      job.Spotter.Kind === "tuning" ? searchPanels() : scriptPanels(),
    );
  }

  function scriptPanels() {
    const charts = chartsPanel([name], signal);
    return [
      charts.first,
      logPanel(name, job.Spotter.Hosts, signal),
      charts.rest,
      rules,
      job.Spotter.Kind === "training" && saves.element,
      timeline.element,
      h("div.pair", {}, downloads.element, section("Settings", null, given)),
    ];
  }

  function update() {
    const { Stall, Diagnosis, Mirror, Git, Python, Parent, Kind } = job.Spotter;
    const statuses = job.DebugRuleEvaluationStatuses ?? [];
    show(status, statusOf(job, Stall?.Summary, Mirror.NaN), badge);
    stop.hidden = job.TrainingJobStatus !== "InProgress";
    show(
      trouble,
      {
        reason: job.FailureReason,
        diagnosis: Diagnosis,
        notice: job.Spotter.Notice,
        stall: Stall,
        stacks: job.Stacks,
        mirrorError: Mirror.LastError,
        nan: Mirror.NaN,
        fired: statuses.filter((rule) => rule.RuleEvaluationStatus === "IssuesFound"),
      },
      alarms,
    );
    showFacts();
    show(rules, statuses, rulesPanel);
    timeline.update(job);
    if (Kind === "training") saves.update(job);
    if (Kind !== "tuning") downloads.update(job);
    show(tags, job.Tags, tagLinks);
    show(about, { Command: job.Command, Git, Parent }, subtitle);
    show(given, [Git, Python, job.ClusterId], () => settings(job));
  }

  const refresh = poll(signal, async () => {
    const created = job?.CreationTime;
    try {
      job = await call("DescribeJob", { Name: name });
    } catch (error) {
      if (error.code !== "NotFound") throw error;
      fill(
        view,
        h(
          "section.card.notice",
          {},
          h("h1", {}, "No such job"),
          h("p", {}, error.message),
          h("a", { href: "#/" }, "All jobs"),
        ),
      );
      return undefined;
    }
    if (!created) layOut();
    else if (created !== job.CreationTime) location.reload(); // another job has taken the name
    update();
    return job.TrainingEndTime ? 10 * REFRESH_MS : REFRESH_MS;
  });
  return view;
}
