// Every word's attention at once, for one image.

const TILE_SIDE = 300;

function tiles(entry, explanation, maps, labels) {
  const tile = (label, row) => {
    const [canvas, light] = spotlight(entry, TILE_SIDE);
    light(explanation, maps, row);
    const share = html("span", { class: "note" }, `· ${percent(maps.peaks[row])}`);
    return html("figure", {}, canvas, html("figcaption", {}, label, " ", share));
  };
  return html("div", { class: "tiles" }, labels.map(tile));
}

function runCloseup(entry, run) {
  const explanation = entry.explanations?.[run];
  const { attention, reviews, words, blind } = explanation ?? {};
  return [
    html("h3", {}, runName(run), entry.captions[run]),
    attention && tiles(entry, explanation, attention, words),
    reviews && [
      html("p", { class: "note" }, "Each word's attention is its own mixture of these review steps:"),
      tiles(entry, explanation, reviews, reviews.peaks.map((_, step) => `step ${step + 1}`)),
    ],
    !attention && html("p", { class: "note" }, blind ? `${runs[run].method} has no attention.` : "No attention to show."),
  ];
}

/** It gets its own step in the history, so that Back closes it. */
function openCloseup(node, entry) {
  choose(node, {});
  history.pushState({ closeup: true }, "");
  change({ image: entry.id });
}

watch(["image"], () => {
  const [dialog, entry] = [byId("closeup"), entries.find(({ id, picture }) => picture && id === view.image)];
  if (!entry) return dialog.close();
  const close = html("button", { click: () => dialog.close() }, "Close");
  dialog.replaceChildren(
    html(
      "div",
      {},
      html("div", { class: "heading" }, html("h2", {}, entry.file), close),
      html("p", { class: "note" }, "Brighter is more attention. The percentage is the outlined region's share."),
      runsOnShow().map((run) => runCloseup(entry, run)),
    ),
  );
  // The page loses its scrollbar meanwhile, and must not be laid out anew.
  const root = document.documentElement;
  if (!dialog.open) root.style.setProperty("--scrollbar", `${innerWidth - root.clientWidth}px`);
  dialog.showModal();
  dialog.scrollTop = 0;
});
byId("closeup").addEventListener("close", ({ target }) => {
  if (target.open || !view.image) return;
  if (history.state?.closeup) history.back();
  else change({ image: "" });
});
