import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules.features.record import grid_boxes
from guidecap.errors import ExperimentError
from guidecap.report.attention_plot import check_plot_path, save_attention_plot
from guidecap.report.explanation import Explanation
from guidecap.report.replacing import MARK, check_replaceable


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
    (tmp_path / name).write_text(f"Notes on the figure that was {MARK}")
    with pytest.raises(ExperimentError, match="did not make it"):
        plot(at_home)


def test_a_page_that_quotes_a_report_is_kept(tmp_path):
    (tmp_path / "blog.html").write_text(f"<!doctype html><p>My scores</p><footer>{MARK} 0.1.0</footer>")
    with pytest.raises(ExperimentError, match="did not make it"):
        check_replaceable(tmp_path / "blog.html", "--out")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_paper_that_includes_a_plot_is_kept(tmp_path):
    plot(tmp_path / "figure.pdf")
    (tmp_path / "paper.tex").write_text(
        r"\pdfobjcompresslevel=0 \pdfximage{figure.pdf}\shipout\hbox{\pdfrefximage\pdflastximage}\bye"
    )
    subprocess.run(["pdftex", "-interaction=batchmode", "paper"], cwd=tmp_path, check=True)
    assert MARK.encode() in (tmp_path / "paper.pdf").read_bytes()
    with pytest.raises(ExperimentError, match="did not make it"):
        plot(tmp_path / "paper.pdf")
