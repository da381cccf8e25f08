// A picture, bright where attention fell. attention_plot.py draws the same.

const DARKEST = 0.2; // The brightness of what gets no attention.
const HAZE = 0.3; // White mixed into the picture, so that light on its dark parts shows.
const CANVAS_SIDE = 560;
const MASK_SIDE = 140;

/** One row of `maps`, as shares of its largest weight. */
function levelsOf(maps, row) {
  const bytes = atob(maps.levels);
  const width = bytes.length / maps.peaks.length;
  return Array.from({ length: width }, (_, at) => bytes.charCodeAt(row * width + at) / 255);
}

function boxOf({ grid, boxes }, region) {
  if (!grid) return boxes[region];
  const [rows, columns] = grid;
  const [row, column] = [Math.floor(region / columns), region % columns];
  return [column / columns, row / rows, (column + 1) / columns, (row + 1) / rows];
}

/** A grid's levels, bilinear. A browser without a GPU would enlarge it in 16 coarse steps. */
function gridLight([rows, columns], levels) {
  const between = (pixel, count, valueAt) => {
    const place = Math.min(Math.max(((pixel + 0.5) * count) / MASK_SIDE - 0.5, 0), count - 1);
    return (1 - (place % 1)) * valueAt(Math.floor(place)) + (place % 1) * valueAt(Math.ceil(place));
  };
  return Float32Array.from({ length: MASK_SIDE ** 2 }, (_, at) =>
    between(Math.floor(at / MASK_SIDE), rows, (row) =>
      between(at % MASK_SIDE, columns, (column) => levels[row * columns + column]),
    ),
  );
}

/** Where boxes overlap, their levels add up. */
function boxLight(boxes, levels) {
  const light = new Float32Array(MASK_SIDE ** 2);
  levels.forEach((level, region) => {
    const [x0, y0, x1, y1] = boxes[region].map((side) => Math.round(side * MASK_SIDE));
    for (let y = y0; y < y1; y++) for (let x = x0; x < x1; x++) light[y * MASK_SIDE + x] += level;
  });
  const brightest = Math.max(...light) || 1;
  return light.map((value) => value / brightest);
}

/** Black with holes, to be stretched over the picture. */
function shade({ grid, boxes }, levels) {
  const light = grid ? gridLight(grid, levels) : boxLight(boxes, levels);
  const pixels = new ImageData(MASK_SIDE, MASK_SIDE);
  light.forEach((value, at) => (pixels.data[4 * at + 3] = 255 * (1 - DARKEST) * (1 - value)));
  const mask = html("canvas", { width: MASK_SIDE, height: MASK_SIDE });
  mask.getContext("2d").putImageData(pixels, 0, 0);
  return mask;
}

/** A canvas, and a function that redraws it: plain, or lit by one row of an explanation's `maps`. */
function spotlight(entry, side = CANVAS_SIDE) {
  const canvas = html("canvas", { width: side, height: side, role: "img", "aria-label": entry.file });
  const picture = html("img", { src: entry.picture });
  let lit = [];

  function draw() {
    if (!picture.naturalWidth) return;
    const scale = side / Math.max(picture.naturalWidth, picture.naturalHeight);
    const width = (canvas.width = Math.ceil(picture.naturalWidth * scale));
    const height = (canvas.height = Math.ceil(picture.naturalHeight * scale));
    canvas.style.width = percent(width / side);
    const pen = canvas.getContext("2d");
    pen.drawImage(picture, 0, 0, width, height);
    const [explanation, maps, row] = lit;
    if (!maps) return;
    const levels = levelsOf(maps, row);
    pen.fillStyle = `rgb(255 255 255 / ${HAZE})`;
    pen.fillRect(0, 0, width, height);
    pen.drawImage(shade(explanation, levels), 0, 0, width, height);
    const [x0, y0, x1, y1] = boxOf(explanation, levels.indexOf(1));
    Object.assign(pen, { strokeStyle: "#ffd43b", lineWidth: 4 });
    pen.strokeRect(x0 * width + 2, y0 * height + 2, (x1 - x0) * width - 4, (y1 - y0) * height - 4);
  }

  picture.addEventListener("load", draw);
  return [canvas, (...light) => ((lit = light), draw())];
}
