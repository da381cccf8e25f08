// Filtering, sorting and paging. Only the entries on show are ever built.

let found = [];
let patterns = () => [];

/** For each order: its label, what it sorts by (the highest first), and, if it leaves out 0 and below, what those are. */
function orders() {
  const [ours, theirs, all] = [subject("run"), subject("against"), { runs: [...runs.keys()] }];
  const { label } = metric();
  const gain = (entry) => gainOf(entry, ours, theirs);
  return {
    dataset: ["Dataset order", () => 0],
    lowest: [`Lowest ${label} of ${ours.name}`, (entry) => -scoreOf(entry, ours)],
    highest: [`Highest ${label} of ${ours.name}`, (entry) => scoreOf(entry, ours)],
    ...(runs.length > 1 && {
      differ: ["Where the two differ most", (entry) => Math.abs(gain(entry)), "ties"],
      wins: [`Largest wins of ${ours.name}`, gain, "ties and losses"],
      losses: [`Largest losses of ${ours.name}`, (entry) => -gain(entry), "ties and wins"],
      hardest: [`Lowest mean ${label} of all runs`, (entry) => -scoreOf(entry, all)],
      easiest: [`Highest mean ${label} of all runs`, (entry) => scoreOf(entry, all)],
    }),
  };
}

/** For each scope: its label, and the parts that it searches. A number is a run's caption. */
function scopes() {
  const own = (key) => [`In ${subject(key).name}`, subject(key).runs];
  return {
    anywhere: ["Anywhere", ["file", "id", "references", ...runsOnShow()]],
    references: ["In references", ["references"]],
    run: own("run"),
    ...(runs.length > 1 && { against: own("against") }),
  };
}

const picked = (choices, key) => choices[Object.hasOwn(choices, view[key]) ? view[key] : DEFAULTS[key]];
const menu = (choices) => () => Object.entries(choices()).map(([value, [label]]) => [value, label]);

/** Says why the search found nothing, or what hides some of what it found. */
function absences(matching, inOrder, leftOut) {
  const images = (count) => `${counted(count)} ${view.search.trim() && "matching "}${count === 1 ? "image" : "images"}`;
  const hiddenBy = (count, sentence, label, changes) => {
    const click = () => goTo("gallery", { ...changes, shown: DEFAULTS.shown });
    return count > 0 && html("p", {}, sentence(images(count)), " ", html("button", { class: "link", click }, label));
  };
  const narrowed = picked(scopes(), "scope")[0] !== "Anywhere";
  const advice = narrowed ? ", or search anywhere" : runsOnShow().length < runs.length ? ', or untick "Only these two"' : "";
  return nodes(
    !matching && html("p", {}, `No image matches. Try fewer words${advice}.`),
    hiddenBy(matching - inOrder, (some) => `This order leaves out ${leftOut}, which hides ${some}.`, "Use the dataset's order", { order: DEFAULTS.order }),
    hiddenBy(inOrder - found.length, (some) => `"With a picture" hides ${some}.`, "Include those without", { pictured: "" }),
  );
}

function refresh() {
  const [terms, [, parts], [, key, leftOut]] = [queryPatterns(view.search), picked(scopes(), "scope"), picked(orders(), "order")];
  const textsOf = (entry) => parts.flatMap((part) => entry[part] ?? entry.captions[part]);
  const matching = entries.filter((entry) => matchesAll(terms, textsOf(entry)));
  const ranked = matching.map((entry) => [entry, key(entry)]).filter(([, value]) => !leftOut || value > 0);
  patterns = (part) => (parts.includes(part) ? terms : []);
  found = ranked
    .filter(([entry]) => entry.picture || !view.pictured)
    .sort(([, a], [, b]) => b - a)
    .map(([entry]) => entry);
  byId("count").textContent = `${counted(found.length)} of ${counted(entries.length)}`;
  byId("absent").replaceChildren(...absences(matching.length, ranked.length, leftOut));
  byId("absent").className = found.length ? "note" : "panel";
  byId("download").disabled = !found.length;
  const scrolled = byId("entries").childElementCount && byId("gallery").getBoundingClientRect().top < 0;
  byId("entries").replaceChildren();
  if (scrolled) byId("gallery").scrollIntoView();
}

function build() {
  const [list, wanted] = [byId("entries"), Math.max(Number(view.shown) || 0, PAGE)];
  while (list.childElementCount > wanted) list.lastChild.remove();
  list.append(...found.slice(list.childElementCount, wanted).map((entry) => entryView(entry, patterns)));
  byId("more").hidden = wanted >= found.length;
}

function showMore() {
  const shown = byId("entries").childElementCount;
  change({ shown: String(shown + PAGE) });
  const first = byId("entries").children[shown];
  choose(first, {});
  first.focus({ preventScroll: true });
}

/** A browser takes what lies under the sticky bar, or under a narrow screen's picture, to be in view. */
function uncover({ target }) {
  const [figure, box] = [target.closest(".entry").querySelector("figure"), target.getBoundingClientRect()];
  const covers = nodes(byId("controls"), !target.contains(figure) && !figure?.contains(target) && figure)
    .map((cover) => cover.getBoundingClientRect())
    .filter(({ left, right }) => left < box.right && right > box.left);
  const hidden = Math.max(...covers.map(({ bottom }) => bottom)) - box.top;
  if (hidden > 0 && target.matches(":focus-visible")) scrollBy(0, -hidden - 8);
}

function saveCsv() {
  // A spreadsheet would run a cell that starts like a formula.
  const cell = (value) =>
    typeof value === "number" ? value : `"${value.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  const shown = runsOnShow().sort((a, b) => a - b);
  const keys = imageMetrics.map(({ key }) => key);
  const rows = found.flatMap(({ id, file, captions, scores }) =>
    shown.map((run) => [id, file, runs[run].name, captions[run], ...keys.map((key) => scores[key][run])]),
  );
  const headings = ["image_id", "file", "run", "caption", ...keys.map((key) => `${key.toLowerCase()}_x100`)];
  const lines = [headings, ...rows].map((row) => `${row.map(cell)}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  html("a", { href, download: "captions.csv" }).click();
}

/** Explains only what this report has. */
function key() {
  const explanations = entries.flatMap((entry) => entry.explanations ?? []).filter(present);
  const withPicture = entries.filter((entry) => entry.picture).length;
  const parts = [
    explanations.some(({ attention }) => attention) && [
      "Attention:",
      "point at a word, click it, or reach it with Tab and the arrow keys, to light up where it looked. " +
        "Click a picture to see every word at once.",
    ],
    explanations.some(({ guides }) => guides.length) && [
      "Guide:",
      "the top words of each guide that steers the decoder, in bold where a reference has them.",
    ],
    explanations.some(({ gates }) => gates) && ["Gates:", "point at a word to see how strongly the decoder followed each guide there."],
    explanations.some(({ stateLosses }) => stateLosses) && [
      "State loss:",
      "the bar under a word is the distance from the state of a teacher that has read the references. " +
        "A diagnostic, not a score.",
    ],
    withPicture === 0 && ["Text only:", "this report has no pictures."],
    withPicture > 0 &&
      withPicture < entries.length && ["Pictures:", `${counted(withPicture)} are included, for the images that come first in each order of ${imageMetrics[0].label}.`],
  ];
  byId("pictured-choice").hidden = withPicture === 0 || withPicture === entries.length;
  return parts.filter(present).map(([label, text]) => html("p", {}, html("b", {}, label), " ", text));
}

const FILTERS = ["run", "against", "metric", "search", "scope", "order", "chosen", "pictured"];
bind("scope", menu(scopes), ["run", "against"]);
bind("metric", () => imageMetrics.map(({ key, label }) => [key, label]));
bind("order", menu(orders), ["run", "against", "metric"]);
for (const name of ["search", "chosen", "pictured"]) bind(name);
watch(FILTERS, refresh);
watch([...FILTERS, "shown"], build);
byId("key").append(...key());
byId("more").addEventListener("click", showMore);
byId("download").addEventListener("click", saveCsv);
// A frame later, when the browser has done its own scrolling.
byId("entries").addEventListener("focusin", (event) => requestAnimationFrame(() => event.target.isConnected && uncover(event)));
const measureBar = () => byId("gallery").style.setProperty("--bar", `${byId("controls").offsetHeight}px`);
watch(FILTERS, measureBar); // The observer would be too late for the first scroll.
new ResizeObserver(measureBar).observe(byId("controls"));
followAddress();
