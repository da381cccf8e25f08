"""Writes the report: one HTML file that needs no other."""

import base64
import hashlib
import logging
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from caption_metrics.catalogue import Metrics, load_metrics
from caption_metrics.tables import p_text
from guidecap.errors import ExperimentError
from guidecap.evaluation import verdict
from guidecap.evaluation.comparison import QUICK_METRICS, Comparison, compare
from guidecap.outputs import check_replaceable, stamped, write_output
from guidecap.report.curves import first_stage, stage_curves
from guidecap.report.diagnoses import diagnoses
from guidecap.report.gallery import gallery
from guidecap.report.scores import scores_content

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
ASSETS = Path(__file__).with_name("assets")
STYLES = ("uplot/uPlot.min.css", "page.css")
SCRIPTS = (
    *("uplot/uPlot.iife.min.js", "elements.js", "view.js", "address.js", "settings.js", "scores.js"),
    *("readout.js", "curves.js", "search.js", "spotlight.js", "entry.js", "closeup.js", "gallery.js"),
)


def write_report(
    paths: Sequence[str | Path],
    out: Path,
    *,
    pictures: int,
    diagnosis: bool = True,
    title: str | None = None,
    images: Path | None = None,
    data: Path | None = None,
    metrics: Metrics = QUICK_METRICS,
    trust_code: bool = False,
    **options: Any,
) -> None:
    """`options` are `compare`'s. At most `pictures` images are embedded and explained."""
    out, images, data = out.expanduser(), images and images.expanduser(), data and data.expanduser()
    if out.suffix.lower() not in (".html", ".htm"):
        raise ExperimentError(f"--out {out} must end in .html.")
    check_replaceable(out, "--out")
    metrics = load_metrics(metrics)
    if not any(metric.name == "cider" for metric in metrics):  # The gallery needs a score for each image.
        metrics += load_metrics("cider")
    comparison = compare(
        paths, data=data, metrics=metrics, images_folder=images, trust_code=trust_code, **options
    )
    systems = comparison.systems
    stages = stage_curves([run for system in systems for run in system.runs])
    content = {
        "formatVersion": FORMAT_VERSION,
        **scores_content(comparison),
        "stages": stages,
        "firstStage": first_stage(stages),
        **gallery(comparison, data, images, pictures, trust_code),
    }
    page = _render(
        title or "Caption report", comparison, diagnoses(systems, data) if diagnosis else {}, content
    )
    # A name that is not valid Unicode, as a folder's can be, costs only its own odd letters.
    write_output(out, stamped(page.encode(errors="replace")))
    log.info(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")


def _render(title: str, comparison: Comparison, diagnosed: Mapping[int, Any], content: dict[str, Any]) -> str:
    pages = Environment(
        loader=FileSystemLoader(ASSETS), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = f"/* uPlot:\n{_joined(['uplot/LICENSE'])}*/\n{_joined(SCRIPTS)}"
    gaps = [pair.differences[comparison.deciding] for pair in comparison.leads]
    ends = [0, *(-end for gap in gaps for end in gap.interval)]
    return pages.get_template("page.html").render(
        title=title,
        mark=f"Made by guidecap {version('guidecap')}",
        comparison=comparison,
        systems=comparison.systems,
        verdict=comparison.verdict,
        meaning=verdict.meaning(comparison),
        pairs_table=verdict.pairs_table(comparison),
        p_text=p_text,
        gap_range=(min(ends), max(ends)) if any(ends) else (-1, 1),
        diagnoses=diagnosed,
        style=_joined(STYLES),
        content=content,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _joined(assets: Sequence[str]) -> str:
    return "\n".join((ASSETS / name).read_text(encoding="utf-8") for name in assets)
