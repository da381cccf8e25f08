// The copy buttons, and any two runs head to head.

const pText = (p) => (p < 0.001 ? "< 0.001" : p.toFixed(3));

/** The tests of `ours` against `theirs` by metric, and what they compare. Only whole systems have them. */
function testsOf(ours, theirs) {
  const find = (a, b) => content.pairs.find(({ system, against }) => system === a.system && against === b.system);
  if (!(ours.whole && theirs.whole)) return {};
  const turned = (pair) => ({ ...pair, tests: pair.tests.map((test) => ({ ...test, interval: [-test.interval[1], -test.interval[0]] })) });
  return find(ours, theirs) ?? turned(find(theirs, ours));
}

function testsNote(compares) {
  if (!compares) return "Intervals are for whole systems, with all their seeds.";
  return `* marks a Holm's p under 0.05.${compares === "methods" ? "" : ` This compares ${compares}, and cannot judge the methods.`}`;
}

function pairScores(ours, theirs) {
  const { tests, compares } = testsOf(ours, theirs);
  const testHeadings = tests ? ["95% interval", "p", "Holm's p"] : [];
  const rows = content.metrics.map(({ heading, sign }, at) => {
    const [a, b] = [ours, theirs].map((each) => mean(each.runs.map((run) => runs[run].scores[at])));
    const test = tests?.[at];
    const kind = !test?.apart ? "even" : compares !== "methods" ? "of-runs" : sign * (a - b) > 0 ? "win" : "loss";
    const gain = html("b", { class: kind }, signed(a - b), test?.apart && "*");
    const tested = test ? [test.interval.map(signed).join(" to "), pText(test.p), pText(test.holm)] : [];
    return bodyRow(heading, [a.toFixed(1), b.toFixed(1), gain, ...tested], [null, null, null, ...testHeadings]);
  });
  const headings = ["Metric", subjectName(ours), subjectName(theirs), "Difference"];
  return [
    table("Their scores", [...headings, ...testHeadings], rows, "tested"),
    html("p", { id: "pair-note", class: "note" }, testsNote(compares)),
  ];
}

function pairCaptions(ours, theirs) {
  const gains = entries.map((entry) => gainOf(entry, ours, theirs));
  const [wins, losses] = [1, -1].map((sign) => gains.filter((gain) => Math.sign(gain) === sign).length);
  const images = (count) => `${counted(count)} ${count === 1 ? "image" : "images"}`;
  const link = (order, count) => {
    const click = () => goTo("gallery", { order, search: "", pictured: "", shown: DEFAULTS.shown });
    return count ? html("button", { class: "link", click }, images(count)) : images(count);
  };
  if (!wins && !losses) return html("p", { id: "tally" }, `By ${metric().label}, they tie on every image.`);
  const ties = counted(entries.length - wins - losses);
  return html("p", { id: "tally" }, `By ${metric().label}, ${ours.name} wins on `, link("wins", wins), ", loses on ", link("losses", losses), ` and ties on ${ties}.`);
}

watch(["run", "against", "metric"], () => {
  const pair = [subject("run"), subject("against")];
  const settings = settingsOf(pair, "Settings that differ", "pair-other-settings");
  const parts =
    pair[0] === pair[1]
      ? html("p", { class: "note" }, "Choose two different runs.")
      : [html("div", {}, pairScores(...pair), pairCaptions(...pair)), settings.length > 0 && html("div", { id: "pair-settings", class: "settings" }, settings)];
  byId("pair").replaceChildren(...nodes(parts));
});

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    const [text, byHand] = [content.tables[button.dataset.copy], byId("by-hand")];
    try {
      await navigator.clipboard.writeText(text);
      byId("copied").textContent = `Copied as ${button.textContent}.`;
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      Object.assign(byHand, { value: text, hidden: false }).select();
      byId("copied").textContent = "Press Ctrl+C to copy.";
    }
  });
}
