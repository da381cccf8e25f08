// One image in the gallery: its picture, each run's caption, and the references.

const wordsIn = (text) => text.toLowerCase().match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
const regionKind = (explanation) => (explanation.grid ? "cell" : "box");

function runsOnShow() {
  const chosen = [...subject("run").runs, ...subject("against").runs];
  return [...new Set(view.chosen ? chosen : [...chosen, ...runs.keys()])];
}

function score(entry, run) {
  const against = subject("against");
  const gain = gainOf(entry, { runs: [run] }, against);
  const kind = gain > 0 ? "win" : gain < 0 ? "loss" : "even";
  return html(
    "span",
    { class: "score" },
    !against.runs.includes(run) && html("span", { class: `gain ${kind}`, title: `Against ${against.name}` }, gain ? signed(metric().sign * gain) : "tie"),
    html("b", {}, scoreOf(entry, { runs: [run] }).toFixed(1)),
  );
}

function guideWords(entry, [name, words]) {
  const said = new Set(entry.references.flatMap(wordsIn));
  const chip = (word) => html(said.has(word) ? "b" : "span", { class: "chip" }, word);
  return html("div", { class: "aside guide" }, html("span", {}, name), words.map(chip));
}

function retrievedCaptions([name, captions]) {
  const quote = (text) => html("q", { dir: "auto" }, text);
  return html("div", { class: "aside retrieved" }, html("span", {}, `${name} found`), captions.map(quote));
}

function readoutOf(explanation, run, at) {
  const { words, attention, thoughts, stateLosses, gates, blind, unplaced } = explanation;
  const sentences = [];
  if (blind) sentences.push(`${runs[run].method} has no attention.`);
  if (attention) sentences.push(`${percent(attention.peaks[at])} of attention is on the outlined ${regionKind(explanation)}.`);
  if (thoughts) {
    const step = levelsOf(thoughts, at).indexOf(1) + 1;
    sentences.push(`Review step ${step} carries most (${percent(thoughts.peaks[at])}).`);
  }
  if (unplaced) sentences.push("The features have no boxes to draw attention on.");
  if (gates) sentences.push(`Gates: ${gates.map(([name, values]) => `${name} ${values[at].toFixed(2)}`).join(", ")}.`);
  if (stateLosses) {
    const toCome = sum(stateLosses.slice(at + 1));
    sentences.push(`State loss ${stateLosses[at].toFixed(2)}, with ${toCome.toFixed(2)} still to come.`);
  }
  return [html("b", {}, words[at]), ` · ${runs[run].name}`, html("br", {}), sentences.join(" ")];
}

/** `view.words` has an item for each image with a clicked word: the places of the image, the run and the word. */
const wordKey = (entry, run, at) => [entries.indexOf(entry), run, at].join(".");
const wordsElsewhere = (entry) => listOf("words").filter((key) => !key.startsWith(`${entries.indexOf(entry)}.`));
const showKeptWord = new WeakMap(); // For each entry's element

/** Pointing at a word previews it, and a click keeps it. `patterns` gives the search's terms for each part. */
function entryView(entry, patterns) {
  const [canvas, light] = entry.picture ? spotlight(entry) : [];
  const readout = html("div", { class: "readout", "aria-live": "polite" });
  const notice = html("span", { class: "notice", hidden: "" }, "No attention");
  const choices = [];
  let kept;

  function show(choice) {
    const explanation = choice && entry.explanations[choice.run];
    light?.(explanation, explanation?.attention, choice?.at);
    notice.hidden = !explanation?.blind;
    readout.replaceChildren(...(choice ? readoutOf(explanation, choice.run, choice.at) : []));
  }

  function showKept() {
    const [keys, before] = [listOf("words"), kept];
    kept = choices.find(({ key }) => keys.includes(key));
    if (kept === before) return;
    for (const choice of nodes(before, kept)) choice.button.ariaPressed = choice === kept;
    show(kept);
  }

  function word(explanation, run, at, label) {
    const losses = explanation.stateLosses;
    const button = html(
      "button",
      {
        class: `word${losses ? " measured" : ""}${at === entry.captions[run].split(" ").length ? " end" : ""}`,
        style: losses && `--share: ${losses[at] / (Math.max(...losses) || 1)}`,
        tabindex: at ? -1 : 0,
        "aria-pressed": "false",
        mouseenter: () => show(choice),
        focus: () => show(choice),
        mouseleave: () => show(kept),
        blur: () => show(kept),
        click: () => choose(button, { words: nodes(wordsElsewhere(entry), kept !== choice && choice.key).join(" ") }),
      },
      label,
    );
    const choice = { run, at, button, key: wordKey(entry, run, at) };
    choices.push(choice);
    return button;
  }

  /** One tab stop, in which the arrow keys go from word to word. */
  function explainedCaption(explanation, run) {
    const words = explanation.words.map((each) => each.normalize());
    const stretch = marker(patterns(run), words.join(" "));
    let start = 0;
    const buttons = words.map(({ length }, at) => word(explanation, run, at, stretch(start, (start += length + 1) - 1)));
    const toolbar = {
      role: "toolbar",
      "aria-label": `${runs[run].name}: ${entry.captions[run]}`,
      focusin: ({ target }) => buttons.forEach((button) => (button.tabIndex = button === target ? 0 : -1)),
      keydown: (event) => buttons[moved(event, buttons.indexOf(event.target), buttons.length)]?.focus(),
    };
    return html("div", { class: "caption", dir: "auto", ...toolbar }, buttons.map((button) => [button, " "]));
  }

  function row(run) {
    const explanation = entry.explanations?.[run];
    const losses = explanation?.stateLosses;
    return html(
      "div",
      { class: "row run" },
      runName(run),
      html(
        "div",
        {},
        explanation && (canvas || losses || explanation.gates)
          ? explainedCaption(explanation, run)
          : html("div", { class: "caption", dir: "auto" }, marked(patterns(run), entry.captions[run])),
        explanation?.guides.map((guide) => guideWords(entry, guide)),
        explanation?.retrieved?.map(retrievedCaptions),
        losses && html("div", { class: "aside states" }, `state loss (diagnostic), up to ${Math.max(...losses).toFixed(2)}`),
      ),
      score(entry, run),
    );
  }

  const opens = { class: "frame", "aria-label": `Every word's attention for ${entry.file}`, click: () => openCloseup(article, entry) };
  const references = entry.references.map((text) => html("li", { dir: "auto" }, marked(patterns("references"), text)));
  const article = html(
    "article",
    { id: `image-${entry.id}`, class: "entry panel", "data-id": entry.id, tabindex: -1, "aria-label": entry.file },
    canvas && html("figure", {}, html("button", opens, canvas, notice), readout),
    html(
      "div",
      {},
      html("div", { class: "file" }, html("span", {}, marked(patterns("file"), entry.file)), html("span", {}, metric().heading)),
      runsOnShow().map(row),
      html("div", { class: "row" }, html("span", { class: "note" }, "References"), html("ul", { class: "references" }, references)),
      !canvas && readout,
    ),
  );
  showKeptWord.set(article, showKept);
  showKept();
  return article;
}

watch(["words"], () => [...byId("entries").children].forEach((article) => showKeptWord.get(article)()));
