from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules.features.record import grid_boxes
from guidecap.errors import ExperimentError
from guidecap.report.attention_plot import check_plot_path, save_attention_plot
from guidecap.report.explanation import Explanation


def plot(path):
    check_plot_path(path)
    explanation = Explanation(
        ["dog"], grid_boxes(2, 2), np.array([[0.7, 0.1, 0.1, 0.1]]), None, None, {}, None, np.zeros(1)
    )
    save_attention_plot(path, Image.new("RGB", (8, 8)), explanation)


@pytest.mark.parametrize("name", ["a.png", "a.svg", "a.PDF"])
def test_a_plot_replaces_a_plot_even_at_home(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    at_home = Path("~") / name
    plot(at_home)
    plot(at_home)
    (tmp_path / name).write_text("Notes on the figure")
    with pytest.raises(ExperimentError, match="did not make it"):
        plot(at_home)
