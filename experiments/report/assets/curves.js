// Training curves, one stage at a time.

const CHART = { width: 380, height: 190, left: 44, right: 10, top: 8, bottom: 32 };
const CHARTS_SHOWN = 3;
const STAGE_LABELS = { cross_entropy: "Cross-entropy", self_critical: "Self-critical" };
const METRIC_LABELS = {
  "val/cider": "Validation CIDEr, greedy",
  "val/teacher_cider": "Teacher's CIDEr (a diagnostic: it reads the references)",
  "val/loss": "Validation loss",
  "train/words": "Training loss on the words alone",
  "train/sample_reward": "Reward of the sampled captions",
  "train/loss": "Training loss, with every term",
};

const brief = (value) =>
  value && Math.abs(value) < 1e-3 ? Number(value.toPrecision(3)).toExponential() : String(Number(value.toPrecision(6)));

/** Round numbers from at most `low` to at least `high`. */
function ticks(low, high, smallestStep = 0) {
  if (low === high) [low, high] = [low - (Math.abs(low) / 10 || 1), high + (Math.abs(high) / 10 || 1)];
  const rough = Math.max((high - low) / 5, smallestStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

function chart({ metric, lines }) {
  const factor = metric.endsWith("cider") ? 100 : 1;
  const points = lines.flatMap((line) => line.points);
  const values = points.map(([, value]) => factor * value);
  const lastStep = Math.max(1, ...points.map(([step]) => step));
  const levels = ticks(Math.min(...values), Math.max(...values));
  const [right, bottom] = [CHART.width - CHART.right, CHART.height - CHART.bottom];
  const x = (step) => CHART.left + (step / lastStep) * (right - CHART.left);
  const y = (value) => bottom - ((value - levels[0]) / (levels.at(-1) - levels[0])) * (bottom - CHART.top);
  const label = (text, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, text);

  const curve = ({ run, points }) => [
    svg("polyline", {
      stroke: colourOf(run),
      points: points.map(([step, value]) => `${x(step)},${y(factor * value)}`).join(" "),
    }),
    points.map(([step, value, epoch]) =>
      svg(
        "circle",
        { cx: x(step), cy: y(factor * value), r: 2.6, fill: points.length > 20 ? "transparent" : colourOf(run) },
        svg("title", {}, `${runs[run].name}\n${brief(factor * value)} at step ${counted(step)}, epoch ${epoch}`),
      ),
    ),
  ];
  const title = METRIC_LABELS[metric] ?? metric;
  return html(
    "figure",
    { class: "chart", "data-metric": metric },
    html("figcaption", {}, title),
    svg(
      "svg",
      { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": title },
      levels.map((level) => [
        svg("line", { x1: CHART.left, x2: right, y1: y(level), y2: y(level) }),
        label(brief(level), CHART.left - 6, y(level) + 4, "end"),
      ]),
      ticks(0, lastStep, 1)
        .filter((step) => step <= lastStep)
        .map((step) => label(counted(step), x(step), bottom + 14, "middle")),
      label("steps", (CHART.left + right) / 2, CHART.height - 3, "middle"),
      lines.map(curve),
    ),
  );
}

function showStage(stage) {
  for (const tab of byId("stages").children) tab.ariaPressed = tab.value === stage.name;
  const drawn = new Set(stage.charts.flatMap(({ lines }) => lines.map(({ run }) => runs[run].system)));
  byId("legend").replaceChildren(
    ...[...drawn].map((system) => named(systems[system].name, systems[system].colour)),
    ...stage.borrowed.map(({ run, source }) =>
      html("span", { class: "note" }, `${runs[run].name} took this stage from ${source}.`),
    ),
  );
  const [shown, others] = [stage.charts.slice(0, CHARTS_SHOWN), stage.charts.slice(CHARTS_SHOWN)];
  const [summary, rest] = byId("more-charts").children;
  byId("charts").replaceChildren(...shown.map(chart));
  byId("more-charts").hidden = !others.length;
  summary.textContent = `${others.length} more curves`;
  rest.replaceChildren(...others.map(chart));
}

for (const stage of content.stages) {
  const label = STAGE_LABELS[stage.name] ?? stage.name[0].toUpperCase() + stage.name.slice(1);
  byId("stages").append(html("button", { value: stage.name, click: () => showStage(stage) }, label));
}
if (content.stages.length) {
  showStage(content.stages.find(({ name }) => name === "cross_entropy") ?? content.stages.at(-1));
}
