// The page's data, and the one way that elements are made. Strings become text nodes, never markup.

const content = JSON.parse(document.getElementById("content").textContent);
const { systems, runs, entries } = content;
const byId = (id) => document.getElementById(id);
const present = (item) => item !== undefined && item !== null && item !== false;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (present(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(present));
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const colourOf = (run) => systems[runs[run].system].colour;
const named = (name, colour) => html("span", { class: "name", style: `--colour: ${colour}` }, name);
const runName = (run) => named(runs[run].name, colourOf(run));
const counted = (number) => number.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
