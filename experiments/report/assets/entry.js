// One image in the gallery: its picture, each run's caption, and the references.

const wordsIn = (text) => text.toLowerCase().match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
const regionKind = (explanation) => (explanation.grid ? "cell" : "box");

/** The mean over a system's runs. */
function ciderOf(entry, system) {
  const scores = entry.cider.filter((_, run) => runs[run].system === system);
  return sum(scores) / scores.length;
}

function score(entry, run) {
  const gain = Number((entry.cider[run] - ciderOf(entry, 0)).toFixed(1));
  const [kind, sign] = gain > 0 ? ["win", "+"] : gain < 0 ? ["loss", "−"] : ["even", "±"];
  return html(
    "span",
    { class: "score" },
    html("b", {}, entry.cider[run].toFixed(1)),
    runs[run].system > 0 &&
      html("span", { class: `gain ${kind}`, title: `From ${systems[0].name}` }, sign + Math.abs(gain).toFixed(1)),
  );
}

function guideWords(entry, [name, words]) {
  const said = new Set(entry.references.flatMap(wordsIn));
  const chip = (word) => html("span", { class: said.has(word) ? "chip said" : "chip" }, word);
  return html("div", { class: "aside guide" }, html("span", {}, name), words.map(chip));
}

function readoutOf(explanation, run, at) {
  const { words, attention, thoughts, stateLosses, unplaced } = explanation;
  const sentences = [];
  if (attention) sentences.push(`${percent(attention.peaks[at])} of attention is on the outlined ${regionKind(explanation)}.`);
  if (thoughts) {
    const step = levelsOf(thoughts, at).indexOf(1) + 1;
    sentences.push(`Review step ${step} carries most (${percent(thoughts.peaks[at])}).`);
  }
  if (unplaced) sentences.push("The features have no boxes to draw attention on.");
  if (stateLosses) {
    const toCome = sum(stateLosses.slice(at + 1));
    sentences.push(`State loss ${stateLosses[at].toFixed(2)}, with ${toCome.toFixed(2)} still to come.`);
  }
  return [html("b", {}, words[at]), ` · ${runs[run].name}`, html("br", {}), sentences.join(" ")];
}

/** Pointing at a word previews it, and a click keeps it. */
function entryView(entry) {
  const [canvas, light] = entry.picture ? spotlight(entry) : [];
  const readout = html("div", { class: "readout" });
  let kept = null;

  function show(choice) {
    const explanation = choice && entry.explanations[choice.run];
    light?.(explanation, explanation?.attention, choice?.at);
    readout.replaceChildren(...(choice ? readoutOf(explanation, choice.run, choice.at) : []));
  }

  function word(explanation, run, at) {
    const losses = explanation.stateLosses;
    const button = html(
      "button",
      {
        class: `word${losses ? " measured" : ""}${at === entry.captions[run].split(" ").length ? " end" : ""}`,
        style: losses && `--share: ${losses[at] / (Math.max(...losses) || 1)}`,
        title: losses && `State loss ${losses[at].toFixed(2)}`,
        "aria-pressed": "false",
        mouseenter: () => show(choice),
        focus: () => show(choice),
        mouseleave: () => show(kept),
        blur: () => show(kept),
        click() {
          if (kept) kept.button.ariaPressed = false;
          kept = kept === choice ? null : choice;
          button.ariaPressed = kept === choice;
          show(kept);
        },
      },
      explanation.words[at],
    );
    const choice = { run, at, button };
    return [button, " "];
  }

  function row(caption, run) {
    const explanation = entry.explanations?.[run];
    const selectable = explanation?.attention || explanation?.stateLosses || explanation?.unplaced;
    const losses = explanation?.stateLosses;
    return html(
      "div",
      { class: "row run" },
      runName(run),
      html(
        "div",
        {},
        html("div", { class: "caption" }, selectable ? explanation.words.map((_, at) => word(explanation, run, at)) : caption),
        explanation?.guides.map((guide) => guideWords(entry, guide)),
        losses && html("div", { class: "aside states" }, `state loss (diagnostic), up to ${Math.max(...losses).toFixed(2)}`),
      ),
      score(entry, run),
    );
  }

  const frame = canvas && html("button", { class: "frame", title: "Open", click: () => openCloseup(entry) }, canvas);
  return html(
    "article",
    { class: "entry panel", "data-id": entry.id },
    frame && html("figure", {}, frame, readout),
    html(
      "div",
      {},
      html("div", { class: "file" }, html("span", {}, entry.file), html("span", {}, "CIDEr")),
      entry.captions.map(row),
      html(
        "div",
        { class: "row" },
        html("span", { class: "note" }, "References"),
        html("ul", { class: "references" }, entry.references.map((text) => html("li", {}, text))),
      ),
      !frame && readout,
    ),
  );
}
