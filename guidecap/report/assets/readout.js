// What a chart says of the point under the cursor.

/** A point of thinning.py, which is drawn at its last step. */
const pointOf = ([steps, epochs, rows, value, extremes, notFinite]) => ({ step: steps[1], steps, epochs, rows, value, extremes, notFinite });

function brief(value) {
  const rounded = Number(value.toPrecision(5));
  const plain = !rounded || (Math.abs(rounded) >= 1e-3 && Math.abs(rounded) < 1e6);
  return plain ? rounded.toLocaleString("en", { maximumSignificantDigits: 5 }) : rounded.toExponential();
}

const stretchOf = (unit, [first, last]) => (first === last ? `${unit} ${counted(first)}` : `${unit}s ${counted(first)} to ${counted(last)}`);

/** The point that covers a step, or else the nearest. None before a line's start or after its end. */
function pointAt(points, step) {
  if (step < points[0].steps[0] || step > points.at(-1).step) return undefined;
  const distance = ({ steps: [first, last] }) => Math.max(first - step, step - last);
  return points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
}

/** A point's value, and what else must be said of it under a heading that names `headed` steps. */
function described(point, headed) {
  if (!point) return ["–", ""];
  const { steps, rows, value, extremes, notFinite } = point;
  const several = steps[0] !== steps[1];
  const shown = value === null ? notFinite.map(([name]) => name).join(", ") : `${rows > 1 ? "mean " : ""}${brief(value)}`;
  const details = [
    `${steps}` !== `${headed}` && `${stretchOf(several && rows > 1 ? "Of step" : "At step", steps)}.`,
    ...extremes.map(([step, extreme], at) => `${at ? "highest" : "Lowest"} ${brief(extreme)} at step ${counted(step)}${at ? "." : ","}`),
    ...(several ? notFinite : []).map(([name, step, count]) => `${name} ${count > 1 ? `in ${counted(count)} rows from` : "at"} step ${counted(step)}.`),
  ];
  return [shown, details.filter(present).join(" ")];
}

/** The heading, and for each line its run, its value and the details. */
function readingAt(lines, step) {
  const found = lines.map(({ points }) => pointAt(points, step));
  const here = found.filter((point) => point?.step === step);
  const steps = here[0]?.steps ?? [step, step];
  const epochs = new Set(here.map((point) => stretchOf("epoch", point.epochs)));
  const heading = stretchOf("Step", steps) + (epochs.size === 1 ? `, ${[...epochs]}` : "");
  return [heading, lines.map(({ run }, at) => [run, ...described(found[at], steps)])];
}
