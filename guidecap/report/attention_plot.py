"""One caption's attention as a figure, with a panel for each word. assets/spotlight.js draws the same."""

import io
import math
import textwrap
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from guidecap.errors import ExperimentError
from guidecap.outputs import check_replaceable, write_output
from guidecap.report.explanation import Explanation

SUFFIXES = (".png", ".pdf", ".svg")
SIDE = 384
DARKEST = 0.2  # The brightness of what gets no attention.
HAZE = 0.3  # White mixed into the picture, so that light on its dark parts shows.
COLUMNS = 6
PANEL_INCHES = 2.0


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ExperimentError(f"--plot {path} must end in {' or '.join(SUFFIXES)}.")
    check_replaceable(path.expanduser(), "--plot")


def save_attention_plot(path: Path, picture: Image.Image, explanation: Explanation) -> None:
    figure = io.BytesIO()
    attention_figure(picture, explanation).savefig(figure, format=path.suffix.lower()[1:], dpi=150)
    write_output(path.expanduser(), figure.getvalue())


def attention_figure(picture: Image.Image, explanation: Explanation) -> Figure:
    assert explanation.attention is not None and explanation.boxes is not None
    scale = SIDE / max(picture.size)
    picture = picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))
    panels = 1 + len(explanation.words)
    rows = math.ceil(panels / COLUMNS)
    columns = math.ceil(panels / rows)
    width, height = (PANEL_INCHES * side / SIDE for side in picture.size)
    figure = Figure((columns * max(width, 1.3), rows * (height + 0.4) + 0.4), layout="constrained")
    first, *others = axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for panel in axes:
        panel.set_axis_off()

    whole = (0, picture.width, picture.height, 0)
    first.imshow(picture, extent=whole)
    hazy = HAZE + (1 - HAZE) * np.asarray(picture) / 255
    for panel, word, weights in zip(others, explanation.words, explanation.attention, strict=False):
        light = spotlight(explanation, weights, picture.size)
        panel.imshow(hazy * (DARKEST + (1 - DARKEST) * light[..., None]), extent=whole)
        x0, y0, x1, y1 = explanation.boxes[weights.argmax()] * np.tile(picture.size, 2)
        panel.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, edgecolor="#ffd43b", linewidth=1.5))
        panel.set_title(f"{word} · {weights.max():.0%}", fontsize=11, parse_math=False)
    through = "" if explanation.review_attention is None else ", through the review steps"
    note = f"Brighter is more attention{through}. The percentage is the outlined region's share."
    figure.supxlabel(textwrap.fill(note, int(14 * figure.get_figwidth())), fontsize=9, color="#555")
    return figure


def spotlight(explanation: Explanation, weights: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(height, width), up to 1. A grid is smoothed; where boxes overlap, their weights add up."""
    if explanation.grid:
        cells = Image.fromarray((weights / weights.max()).reshape(explanation.grid).astype(np.float32))
        return np.asarray(cells.resize(size, Image.Resampling.BILINEAR)).clip(0, 1)
    assert explanation.boxes is not None
    light = np.zeros(size[::-1])
    corners = np.rint(explanation.boxes * np.tile(size, 2)).astype(int)
    for (x0, y0, x1, y1), weight in zip(corners, weights, strict=True):
        light[y0:y1, x0:x1] += weight
    return light / (light.max() or 1)
