// Searching, sorting and paging. Only the entries on show are ever built.

const PAGE = 12;
const [search, scope, order, pictured] = ["search", "scope", "order", "pictured"].map(byId);
const scopes = [
  ["Anywhere", (entry) => [entry.file, entry.id, ...entry.captions, ...entry.references]],
  ["In references", (entry) => entry.references],
  ...systems.map(({ name }, system) => [
    `In ${name}`,
    (entry) => entry.captions.filter((_, run) => runs[run].system === system),
  ]),
];
let found = [];

/** A term matches from the start of a word, so that "man" does not find "woman". */
function queryPatterns(query) {
  return [...query.normalize().matchAll(/"([^"]+)"|[^\s"]+/g)].map(([term, phrase]) => {
    const literal = (phrase ?? term).replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
    const start = /^[a-z]/i.test(literal) ? "(?<!\\p{L})" : "";
    return new RegExp(start + literal + (phrase ? "(?!\\p{L})" : ""), "iu");
  });
}

function refresh() {
  const patterns = queryPatterns(search.value);
  const textsOf = scopes[scope.selectedIndex][1];
  const matches = (entry) => {
    const text = textsOf(entry).join("\n").normalize();
    return patterns.every((pattern) => pattern.test(text));
  };
  found = content.orders[order.selectedIndex].entries
    .map((at) => entries[at])
    .filter((entry) => (entry.picture || !pictured.checked) && matches(entry));
  byId("count").textContent = `${counted(found.length)} of ${counted(entries.length)}`;
  byId("entries").replaceChildren();
  showMore();
  if (byId("gallery").getBoundingClientRect().top < 0) byId("gallery").scrollIntoView();
}

function showMore() {
  const shown = byId("entries").childElementCount;
  byId("entries").append(...found.slice(shown, shown + PAGE).map(entryView));
  byId("more").hidden = shown + PAGE >= found.length;
}

function saveCsv() {
  // A spreadsheet would run a cell that starts like a formula.
  const cell = (value) =>
    typeof value === "number" ? value : `"${value.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  const rows = found.flatMap(({ id, file, captions, cider }) =>
    runs.map(({ name }, run) => [id, file, name, captions[run], cider[run]]),
  );
  const lines = [["image_id", "file", "run", "caption", "cider_x100"], ...rows].map((row) => `${row.map(cell)}\r\n`);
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
      "point at a word, or click it, to light up where it looked. Click a picture to see every word at once.",
    ],
    explanations.some(({ guides }) => guides.length) && [
      "Guide:",
      "the top words of the guiding vector (or of the attributes in its place), blue where a reference has them.",
    ],
    explanations.some(({ stateLosses }) => stateLosses) && [
      "State loss:",
      "the bar under a word is the distance from the state of a teacher that has read the references. " +
        "A diagnostic, not a score.",
    ],
    withPicture === 0 && ["Text only:", "this report has no pictures."],
    withPicture > 0 &&
      withPicture < entries.length && ["Pictures:", `${counted(withPicture)} are included, for the images that come first in each order.`],
  ];
  byId("pictured-choice").hidden = withPicture === 0 || withPicture === entries.length;
  return parts.filter(present).map(([label, text]) => html("p", {}, html("b", {}, label), " ", text));
}

byId("key").append(...key());
scope.append(...scopes.map(([label]) => html("option", {}, label)));
order.append(...content.orders.map(({ label }) => html("option", {}, label)));
for (const control of [search, scope, order, pictured]) control.addEventListener("input", refresh);
byId("more").addEventListener("click", showMore);
byId("download").addEventListener("click", saveCsv);
refresh();
