// Builds elements. Strings become text nodes, so nothing that a job says is ever read as markup.

function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style")
      Object.assign(element.style, value); // the policy bans the attribute
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** Replaces the children. Lists are flattened, and what is false, null or empty is left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** `tag` may have classes, as in "p.dim". */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(" ");
  return furnish(element, attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return furnish(element, attributes, children);
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const shown = new WeakMap();

/** Rebuilds only when `data` has changed, so that focus and selection outlive a refresh. */
export function show(element, data, build) {
  const key = JSON.stringify(data ?? null);
  if (shown.get(element) !== key) {
    shown.set(element, key);
    fill(element, build(data));
  }
}

export function section(title, tools, ...children) {
  return h(
    "section.card",
    { "aria-label": title },
    h("header", {}, h("h2", {}, title), tools),
    children,
  );
}

/** The "/" key goes to the first of these on the page. */
export function searchBox(label, value, onChange) {
  let timer;
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, value });
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => input.isConnected && onChange(input.value), 150);
  });
  return input;
}

export function checkbox(label, checked, onChange) {
  const onchange = (event) => onChange(event.target.checked);
  return h("label", {}, h("input", { type: "checkbox", checked, onchange }), label);
}

/** `options` are pairs of value and text. */
export function select(label, options, onChange) {
  const onchange = (event) => onChange(event.target.value);
  const items = options.map(([value, text]) => h("option", { value }, text));
  return h("select", { "aria-label": label, onchange }, items);
}
