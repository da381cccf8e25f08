// What the reader has chosen. address.js keeps it in the address.

const PAGE = 12;
const ROWS_FOR_ALL = 6; // With more runs than this, an image shows only the chosen two at first.

/** What can be chosen: each system, and each run of a system that has several. */
const subjects = systems.flatMap(({ name }, system) => {
  const own = runs.flatMap((run, at) => (run.system === system ? [at] : []));
  const singles = own.length > 1 ? own.map((run) => ({ name: runs[run].name, system, runs: [run] })) : [];
  return [{ name, system, runs: own, whole: true }, ...singles];
});

const imageMetrics = content.metrics.filter(({ key }) => Object.hasOwn(entries[0].scores, key));

const DEFAULTS = {
  metric: imageMetrics[0].key,
  run: systems[content.ranking[0]].name,
  against: systems[content.ranking[1]]?.name ?? subjects.at(-1).name,
  search: "",
  scope: "anywhere",
  order: "dataset",
  chosen: runs.length > ROWS_FOR_ALL ? "1" : "",
  pictured: "",
  shown: String(PAGE),
  image: "",
  stage: content.firstStage ?? "",
  hidden: "",
  words: "",
  open: "",
  at: "", // The id of the section or the image in which the last choice was made.
};
const view = {};
const watchers = [];

const subject = (key) => [view[key], DEFAULTS[key]].map((name) => subjects.find((each) => each.name === name)).find(present);
const subjectName = ({ name, system }) => named(name, systems[system].colour);
const metric = () => imageMetrics.find(({ key }) => key === view.metric) ?? imageMetrics[0];
const scoreOf = (entry, { runs }) => mean(runs.map((run) => entry.scores[metric().key][run]));
/** Above 0 where `ours` is better. To the decimal that is shown, so that what looks like a tie is one. */
const gainOf = (entry, ours, theirs) => metric().sign * Number((scoreOf(entry, ours) - scoreOf(entry, theirs)).toFixed(1));

/** Calls `draw` at the start, and whenever one of `keys` changes. */
const watch = (keys, draw) => watchers.push({ keys, draw });

function change(changes) {
  const changed = Object.keys(changes).filter((key) => view[key] !== changes[key]);
  Object.assign(view, changes);
  for (const { keys, draw } of watchers) if (keys.some((key) => changed.includes(key))) draw();
}

/** A change that the reader made at `node`. */
const choose = (node, changes) => change({ ...changes, at: node.closest(".entry, section").id });

/** Some keys hold a list. */
const listOf = (key) => (view[key] ?? "").split(" ").filter(Boolean);
const toggled = (key, item, on) => [...listOf(key).filter((each) => each !== item), ...(on ? [item] : [])].join(" ");
const isOpen = (id) => listOf("open").includes(id);

/** A control that is named after a key shows it and sets it. `choices` gives a menu's [value, label] pairs. */
function bind(key, choices, alsoAfter = []) {
  for (const control of document.getElementsByName(key)) {
    const box = control.type === "checkbox";
    control.addEventListener("input", () =>
      choose(control, { [key]: box ? (control.checked ? "1" : "") : control.value, shown: DEFAULTS.shown }),
    );
    if (choices) {
      watch([...alsoAfter, key], () => {
        const options = choices();
        // Rebuilding a menu while it is open would close it.
        if (`${options}` === `${[...control.options].map(({ value, textContent }) => [value, textContent])}`) return;
        control.replaceChildren(...options.map(([value, label]) => html("option", { value }, label)));
      });
    }
    watch([...alsoAfter, key], () => {
      if (box) control.checked = Boolean(view[key]);
      else if (control.value !== view[key]) control.value = view[key];
      if (control.selectedIndex < 0) control.value = DEFAULTS[key];
    });
  }
}

function goTo(id, changes = {}) {
  change({ ...changes, at: id });
  byId(id).scrollIntoView();
  byId(id).focus({ preventScroll: true });
}

for (const key of ["run", "against"]) bind(key, () => subjects.map(({ name }) => [name, name]));
// Following a link to a section would drop the view from the address.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => (event.preventDefault(), goTo(link.hash.slice(1))));
}
watch(["open"], () => document.querySelectorAll("details").forEach((each) => (each.open = isOpen(each.id))));
document.addEventListener("click", (event) => {
  const details = event.target.closest("summary")?.parentNode;
  if (!details) return;
  event.preventDefault();
  choose(details, { open: toggled("open", details.id, !details.open) });
});
