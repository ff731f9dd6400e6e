// A job's log. Only a window of it is in the document, which moves as the reader scrolls.
import { call, poll } from "./api.js";
import { fill, h, searchBox, section, select, setText } from "./dom.js";
import { clock, count, date } from "./format.js";

const REFRESH_MS = 500;
const WINDOW_LINES = 1200;
const LINE_CHARS = 2000; // until the reader asks for the rest
const NEAR_PX = 600; // to an edge of the window, at which more is fetched
const STREAMS = ["", "out", "err", "ours"];
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it removes
const TERMINAL_CODES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))|[\0-\x08\x0b-\x1f]/g;

/** As on the server, only ASCII letters match in either case. */
function marked(text, search) {
  if (!search) return text;
  const fold = (any) => any.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
  let at = 0;
  const take = (length) => {
    at += length;
    return text.slice(at - length, at);
  };
  return fold(text)
    .split(fold(search))
    .map((plain, index) => [index > 0 && h("mark", {}, take(search.length)), take(plain.length)]);
}

function lineText(text, search) {
  const element = h("span.text", {}, marked(text.slice(0, LINE_CHARS), search));
  if (text.length > LINE_CHARS) {
    const onclick = () => fill(element, marked(text, search));
    element.append(
      h("button.more", { onclick }, count(text.length - LINE_CHARS, "more character")),
    );
  }
  return element;
}

export function logPanel(name, hosts, signal) {
  // The window covers the lines from `first` up to `end`. Without those it starts at `origin`, or
  // else at the log's end. A jump replaces this object, which voids an answer on its way.
  let place = { following: true };
  const filter = { Search: "", Host: undefined };
  let total = 0;
  const view = h("div.log", {
    tabindex: 0,
    role: "region",
    "aria-label": "Log lines",
    onscroll,
    onkeydown,
  });
  const summary = h("span.dim");
  const search = searchBox("Search the log", "", (Search) => jump({ following: true }, { Search }));
  const follow = h("button", { onclick: () => jump({ following: true }) }, "End");
  const gapBelow = () => view.scrollHeight - view.scrollTop - view.clientHeight;
  const wantsMore = () => place.following || gapBelow() < NEAR_PX;
  const heightOf = (rows) => rows.reduce((sum, row) => sum + row.getBoundingClientRect().height, 0);

  function jump(to, changes) {
    place = to;
    Object.assign(filter, changes);
    refresh();
  }

  function onscroll() {
    if (place.end === undefined) return;
    place.following = gapBelow() < 4 && (place.following || place.end >= total);
    follow.ariaPressed = place.following;
    if (!place.following && nextRequest(false)) refresh();
  }

  function onkeydown(event) {
    const to = { Home: { origin: 0 }, End: { following: true } }[event.key];
    if (to) {
      event.preventDefault();
      jump(to);
    }
  }

  function showInContext(number) {
    search.value = "";
    view.focus();
    jump({ origin: number, marked: number }, { Search: "" });
  }

  function makeRow([number, ms, host, stream, text]) {
    const label = filter.Search
      ? h(
          "button.number",
          { title: "Show among the other lines", onclick: () => showInContext(number) },
          number + 1,
        )
      : h("span.number", {}, number + 1);
    return h(
      `div.line.${STREAMS[stream]}`,
      { "data-number": number, "aria-current": number === place.marked && "true" },
      label,
      h("time", { title: date(ms / 1000) }, clock(ms / 1000)),
      hosts.length > 1 && h("span.host", {}, hosts[host]),
      lineText(text.replace(TERMINAL_CODES, ""), filter.Search),
    );
  }

  /** What the window lacks. New lines may have come only if time has passed. */
  function nextRequest(later) {
    if (place.end === undefined)
      return { Start: place.origin, Backwards: place.origin === undefined };
    // A job may print faster than anyone reads: then skip to the end, rather than fall behind.
    if (place.following && !filter.Search && total - place.end > WINDOW_LINES)
      return { Backwards: true };
    if (wantsMore() && place.end < total) return { Start: place.end };
    if (view.scrollTop < NEAR_PX && place.first > 0) return { Start: place.first, Backwards: true };
    return later && { Start: wantsMore() ? place.end : total };
  }

  function addAbove(rows, page) {
    const top = view.scrollTop;
    view.prepend(...rows.reverse());
    view.scrollTop = top + heightOf(rows);
    place.first = page.Next;
    for (const row of [...view.children].slice(WINDOW_LINES).reverse()) {
      place.end = Number(row.dataset.number);
      row.remove();
    }
  }

  function addBelow(rows, page) {
    view.append(...rows);
    place.end = page.Next;
    const dropped = [...view.children].slice(0, -WINDOW_LINES);
    const top = view.scrollTop - heightOf(dropped);
    for (const row of dropped) {
      place.first = Number(row.dataset.number) + 1;
      row.remove();
    }
    if (dropped.length) view.scrollTop = top;
  }

  /** The reader may have scrolled since it was asked for, so that it is no longer wanted. */
  function take(page, { Start, Backwards }) {
    if (place.end === undefined || (Start === undefined && place.following)) {
      fill(view);
      place.first = place.end = page.Start;
    }
    if (Backwards && page.Start === place.first) addAbove(page.Lines.map(makeRow), page);
    if (!Backwards && page.Start === place.end && wantsMore())
      addBelow(page.Lines.map(makeRow), page);
    if (place.following) view.scrollTop = view.scrollHeight;
    // Having gone to a line, leave some of those before it in sight.
    if (Backwards && page.Start === place.marked) view.scrollTop -= view.clientHeight / 3;
  }

  function describe(searching) {
    const whole = place.first === 0 && place.end >= total;
    const found = whole ? `${view.childElementCount} of ` : "Matches in ";
    setText(
      summary,
      searching ? "Searching…" : `${filter.Search ? found : ""}${count(total, "line")}`,
    );
    view.dataset.empty = searching
      ? ""
      : filter.Search
        ? "No line matches."
        : "Nothing has been printed.";
    follow.ariaPressed = Boolean(place.following);
  }

  const refresh = poll(signal, async () => {
    const asked = place;
    const request = nextRequest(true);
    const page = await call("ReadLog", { Name: name, ...filter, ...request });
    if (asked !== place) return 0;
    total = page.Total;
    take(page, request);
    const lacking = nextRequest(false);
    describe(filter.Search && lacking && page.Lines.length === 0);
    if (lacking) return 0;
    return page.Complete ? undefined : REFRESH_MS;
  });

  const chooseHost = (value) =>
    jump({ following: true }, { Host: value ? Number(value) : undefined });
  return section(
    "Log",
    [
      summary,
      search,
      hosts.length > 1 &&
        select("Host", [["", "All hosts"], ...hosts.map((host, at) => [at, host])], chooseHost),
      h("div.tabs", {}, h("button", { onclick: () => jump({ origin: 0 }) }, "Start"), follow),
    ],
    view,
  );
}
