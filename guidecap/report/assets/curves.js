// Training curves, one stage at a time, drawn by uPlot.

const CHARTS_SHOWN = 3;
const CHART_HEIGHT = 200;
const FEW_POINTS = 20;
// Lines that coincide show through each other's gaps.
const DASHES = [[], [8, 5], [2, 4], [12, 4, 2, 4], [4, 8], [16, 6], [2, 3, 2, 9], [8, 3, 2, 3, 2, 3]];
// Greys that show on white and on black alike, so that a dark page prints well.
const AXIS = { stroke: "#7b8593", font: "11px system-ui, sans-serif", grid: { stroke: "#80889430", width: 1 }, ticks: { show: false } };

const plots = [];
const dashOf = (run) => DASHES[run % DASHES.length];
const hiddenRuns = () => listOf("hidden").map(Number);
const swatch = (run) =>
  svg("svg", { class: "swatch", "aria-hidden": "true" }, svg("line", { x2: "100%", y1: "50%", y2: "50%", stroke: colourOf(run), "stroke-dasharray": dashOf(run).join(" ") }));

/** The range of the lines with their spikes, in a unit that keeps it small. uPlot draws no axis for an exploded loss. */
function valueScale(lines) {
  const points = lines.flatMap((line) => line.points);
  const values = points.flatMap(({ value, extremes }) => [value, ...extremes.map(([, extreme]) => extreme)]).filter(present);
  const unit = 10 ** Math.floor(Math.log10(Math.max(0, ...values.map(Math.abs)) || 1));
  return { unit, range: values.length ? uPlot.rangeNum(Math.min(...values) / unit, Math.max(...values) / unit, 0.1, true) : [0, 1] };
}

/** What a line of means cannot show: a bar over each point's range, and a cross above rows that are not finite. */
function drawExtremes(plot, { run, points }, at, unit) {
  const [pen, pixel] = [plot.ctx, devicePixelRatio];
  const [x, y] = [(step) => plot.valToPos(step, "x", true), (value) => plot.valToPos(value / unit, "y", true)];
  const [bars, marks] = [new Path2D(), new Path2D()];
  const segment = (path, x0, y0, x1, y1) => (path.moveTo(x0, y0), path.lineTo(x1, y1));
  points.forEach(({ step, value, extremes, notFinite }, place) => {
    const [left, top, arm] = [x(step), plot.bbox.top + 7 * (at % 4) * pixel, 3 * pixel];
    if (extremes.length) segment(bars, left, y(extremes[0][1]), left, y(extremes[1][1]));
    if (notFinite.length) for (const side of [-arm, arm]) segment(marks, left - side, top - arm, left + side, top + arm);
    // A value between two gaps is on no line.
    const alone = present(value) && points.length > 1 && ![points[place - 1], points[place + 1]].some((each) => present(each?.value));
    if (alone) marks.rect(left - pixel, y(value) - pixel, 2 * pixel, 2 * pixel);
  });
  pen.save();
  pen.setLineDash([]);
  Object.assign(pen, { strokeStyle: colourOf(run), lineWidth: 1.5 * pixel }).stroke(marks);
  Object.assign(pen, { globalAlpha: 0.5 }).stroke(bars);
  pen.restore();
}

function chart({ metric: key, title, lines: packed }) {
  const lines = packed.map(({ run, points }) => ({ run, points: points.map(pointOf) }));
  const shown = lines.filter(({ run }) => !hiddenRuns().includes(run));
  const { unit, range } = valueScale(shown);
  const data = uPlot.join(lines.map(({ points }) => [points.map(({ step }) => step), points.map(({ value }) => value && value / unit)]));
  const steps = data[0];
  const readout = html("div", { class: "values", hidden: "" });
  const slider = { role: "slider", tabindex: 0, "aria-label": title, "aria-valuemin": steps[0], "aria-valuemax": steps.at(-1), "aria-valuenow": steps[0] };
  const frame = html("div", { class: "plot", style: `--height: ${CHART_HEIGHT}px`, ...slider });

  function read({ cursor }) {
    readout.hidden = !present(cursor.idx);
    if (readout.hidden) return;
    const step = steps[cursor.idx];
    const [heading, values] = readingAt(shown, step);
    readout.replaceChildren(
      html("b", {}, heading),
      ...values.flatMap(([run, value, details]) =>
        nodes(html("div", {}, swatch(run), html("span", {}, runs[run].name), html("b", {}, value)), details !== "" && html("small", {}, details)),
      ),
    );
    const { top, bottom } = frame.getBoundingClientRect();
    readout.classList.toggle("left", cursor.left > frame.clientWidth / 2 - 30);
    readout.classList.toggle("above", bottom + readout.offsetHeight > innerHeight && top > readout.offsetHeight);
    frame.ariaValueNow = step;
    frame.ariaValueText = [heading, ...values.map(([run, ...said]) => [runs[run].name, ...said].join(" ").trim())].join("; ");
  }

  const series = ({ run, points }) => ({
    stroke: colourOf(run),
    width: 2,
    dash: dashOf(run).map((length) => length * devicePixelRatio),
    show: !hiddenRuns().includes(run),
    // A lone point has no dashes, so it is a ring of its run's own size.
    points: points.length > 1 ? { show: points.length <= FEW_POINTS, size: 5, fill: colourOf(run) } : { show: true, size: 7 + 4 * (run % 4), width: 1.5, fill: "transparent" },
  });
  const options = {
    width: 360,
    height: CHART_HEIGHT,
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { size: 8, fill: (_, at) => colourOf(lines[at - 1].run) } },
    scales: { x: { time: false, range: [0, steps.at(-1) || 1] }, y: { range } },
    axes: [
      { ...AXIS, size: 24, space: 60, values: (_, ticks) => ticks.map((tick) => (tick % 1 ? "" : counted(tick))) },
      { ...AXIS, size: 54, values: (_, ticks) => ticks.map((tick) => brief(tick * unit)) },
    ],
    padding: [8, 22, 0, 0],
    series: [{}, ...lines.map(series)],
    hooks: { setCursor: [read], drawAxes: [(plot) => shown.forEach((line, at) => drawExtremes(plot, line, at, unit))] },
  };
  const plot = new uPlot(options, data, frame);
  const resizing = new ResizeObserver(() => frame.clientWidth && plot.setSize({ width: frame.clientWidth, height: CHART_HEIGHT }));
  resizing.observe(frame);
  plots.push({ plot, lines, resizing });

  function point(at) {
    plot.setCursor({ left: plot.valToPos(steps[at], "x"), top: 1 });
    readout.scrollIntoView({ block: "nearest" });
  }
  fill(frame, {
    // A frame later, when the browser has done its own scrolling.
    focus: () => requestAnimationFrame(() => document.activeElement === frame && point(plot.cursor.idx ?? steps.length - 1)),
    blur: () => plot.setCursor({ left: -10, top: -10 }),
    keydown(event) {
      const at = moved(event, plot.cursor.idx ?? steps.length - 1, steps.length);
      if (present(at)) point(at);
    },
  }, [readout]);
  return html("figure", { class: "chart", "data-metric": key }, html("figcaption", {}, title), frame);
}

function legendItem(run) {
  const input = ({ target }) => choose(target, { hidden: toggled("hidden", String(run), !target.checked) });
  return html("label", {}, html("input", { type: "checkbox", value: run, input }), swatch(run), html("span", {}, runs[run].name));
}

const stageOnShow = () => [view.stage, DEFAULTS.stage].map((name) => content.stages.find((each) => each.name === name)).find(present);

watch(["stage"], () => {
  const stage = stageOnShow();
  if (!stage) return;
  for (const tab of byId("stages").children) tab.ariaPressed = tab.value === stage.name;
  const drawn = new Set(stage.charts.flatMap(({ lines }) => lines.map(({ run }) => run)));
  byId("legend").replaceChildren(
    ...[...drawn].sort((a, b) => a - b).map(legendItem),
    ...stage.borrowed.map(({ run, source }) => html("span", { class: "note" }, `${runs[run].name} took this stage from ${source}.`)),
  );
});

watch(["stage", "hidden"], () => {
  const stage = stageOnShow();
  if (!stage) return;
  for (const box of byId("legend").querySelectorAll("input")) box.checked = !hiddenRuns().includes(Number(box.value));
  for (const { plot, resizing } of plots.splice(0)) resizing.disconnect(), plot.destroy();
  const [shown, others] = [stage.charts.slice(0, CHARTS_SHOWN), stage.charts.slice(CHARTS_SHOWN)];
  const [summary, rest] = byId("more-charts").children;
  byId("charts").replaceChildren(...shown.map(chart));
  byId("more-charts").hidden = !others.length;
  summary.textContent = `${others.length} more ${others.length > 1 ? "curves" : "curve"}`;
  rest.replaceChildren(...others.map(chart));
  const points = plots.flatMap(({ lines }) => lines).flatMap((line) => line.points);
  byId("means-note").hidden = !points.some(({ rows }) => rows > 1);
  byId("not-finite-note").hidden = !points.some(({ notFinite }) => notFinite.length);
});

byId("stages").append(
  ...content.stages.map(({ name, title }) => html("button", { value: name, click: ({ target }) => choose(target, { stage: name }) }, title)),
);
