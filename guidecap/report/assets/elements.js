// The page's data, and the one way that elements are made. Strings become text nodes, never markup.

const content = JSON.parse(document.getElementById("content").textContent);
const { systems, runs, entries } = content;
const byId = (id) => document.getElementById(id);
const present = (item) => item !== undefined && item !== null && item !== false;
const nodes = (...children) => children.flat(Infinity).filter(present);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (present(value)) node.setAttribute(name, value);
  }
  node.append(...nodes(children));
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const bodyRow = (label, cells, labels = []) =>
  html("tr", {}, html("th", { scope: "row" }, label), cells.map((cell, at) => html("td", { "data-label": labels[at] }, cell)));

function table(label, headings, rows, kind) {
  const head = html("thead", {}, html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading))));
  const frame = { class: "scrolls", tabindex: 0, role: "group", "aria-label": label };
  return html("div", frame, html("table", { class: kind }, head, html("tbody", {}, rows)));
}

const colourOf = (run) => systems[runs[run].system].colour;
const named = (name, colour) => html("span", { class: "name", style: `--colour: ${colour}` }, name);
const runName = (run) => named(runs[run].name, colourOf(run));
const counted = (number) => number.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const signed = (value) => (value <= -0.05 ? "−" : "+") + Math.abs(value).toFixed(1);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const mean = (values) => sum(values) / values.length;

/** Where an arrow key, Home or End leads among `count` things. Undefined for any other key. */
function moved(event, at, count) {
  const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: count - 1 }[event.key];
  if (to === undefined || event.altKey || event.metaKey || event.ctrlKey) return undefined;
  event.preventDefault();
  return Math.min(Math.max(to, 0), count - 1);
}
