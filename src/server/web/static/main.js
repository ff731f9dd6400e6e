// Signs in, and shows the view that the address names.
import { complain, isSignedIn, onSignChange, signIn, signOut } from "./api.js";
import { compareView } from "./compare.js";
import { fill, h } from "./dom.js";
import { jobView } from "./job.js";
import { listView } from "./list.js";
import { executionsView, executionView } from "./pipelines.js";

const THEME = "spotter.theme";
const THEMES = ["auto", "light", "dark"];
const main = document.querySelector("main");
let leaving = new AbortController();

function signInView() {
  document.title = "Sign in · Spotter";
  return h(
    "section.card.notice",
    {},
    h("h1", {}, "Sign in"),
    h(
      "p",
      {},
      "Open the link that ",
      h("code", {}, "spotter serve"),
      " printed. Each start of the server makes a new one.",
    ),
    h("p.dim", {}, "Through a tunnel, change the link's host and port to those of this page."),
  );
}

function route() {
  const key = location.hash.match(/^#key=(\w*)/)?.[1];
  if (key !== undefined) {
    signIn(key);
    history.replaceState(null, "", "#/");
  }
  leaving.abort();
  leaving = new AbortController();
  complain();
  const [path, query] = location.hash.split("?");
  const [, view, name] = path.split("/");
  const params = new URLSearchParams(query);
  document.getElementById("sign-out").hidden = !isSignedIn();
  if (!isSignedIn()) fill(main, signInView());
  else if (view === "job" && name) fill(main, jobView(name, leaving.signal));
  else if (view === "compare") fill(main, compareView(params.getAll("job"), leaving.signal));
  else if (view === "pipelines") fill(main, executionsView(leaving.signal));
  else if (view === "execution" && name) fill(main, executionView(name, leaving.signal));
  else fill(main, listView(params, leaving.signal));
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

function setTheme(theme) {
  localStorage.setItem(THEME, theme);
  document.documentElement.dataset.theme = theme;
  document.getElementById("theme").textContent = `Theme: ${theme}`;
}

document.getElementById("theme").addEventListener("click", () => {
  setTheme(THEMES[(THEMES.indexOf(localStorage.getItem(THEME)) + 1) % THEMES.length]);
});
document.getElementById("sign-out").addEventListener("click", signOut);
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input[type=search]")) {
    event.preventDefault();
    main.querySelector("input[type=search]")?.focus();
  }
});
addEventListener("hashchange", route);
onSignChange(route);
setTheme(localStorage.getItem(THEME) ?? "auto");
route();
