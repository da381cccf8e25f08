"""A study's YAML file: the rows of one table, and how each is trained and scored."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import ConfigKeyError, OmegaConfBaseException

from caption_metrics.catalogue import BUILT_IN, load_metrics, parse_metrics
from caption_metrics.metric import Metric
from datamodules.io.paths import user_path
from experiments.config.keys import checked, flatten
from experiments.config.recipes import preset_names
from experiments.config.suggestions import nearest
from experiments.config.values import literal, read_yaml
from experiments.errors import ExperimentError
from experiments.studies.command_line import CommandLine

STUDIES = Path(__file__).parent
SCORES = {key: name for name, kind in BUILT_IN.items() for key in kind.labels}
OTHER_COLUMNS = {
    "distinct_words": "Distinct words",
    "mean_length": "Mean length",
    "copied_share": "Copied %",
    "dangling_share": "Dangling %",
    "val_cider": "Greedy val CIDEr",
    "val_nll": "Val NLL",
    "unigram_nll": "Unigram NLL",
    "saturated_share": "Saturated gates %",
    "minutes": "Minutes",
}
# The columns that are read from metrics.csv, at the scored stage's best validation.
LOGGED = {"val_nll": "val/loss", "unigram_nll": "val/unigram_nll", "saturated_share": "val/saturated_gates"}
USUAL_COLUMNS = ("Bleu_4", "METEOR", "ROUGE_L", "CIDEr")
QUICK_COLUMNS = ("val_cider", "Bleu_4", "ROUGE_L", "CIDEr")  # For a study with no file.


@dataclass
class Row:
    preset: str = ""
    name: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    stage: str | None = None
    seeds: list[int] | None = None  # by default the study's
    ensemble: bool = False
    against: list[str] = field(default_factory=list)  # the names of its controls
    published: dict[str, float] = field(default_factory=dict)


@dataclass
class StudyFile:
    title: str = ""
    rows: list[Row] = field(default_factory=list)
    presets: list[str] = field(default_factory=list)  # short for rows that name only a preset
    grid: dict[str, Any] = field(default_factory=dict)  # each row is run with every combination
    seeds: list[int] = field(default_factory=lambda: [0])
    settings: dict[str, Any] = field(default_factory=dict)
    share: bool = True
    split: str = "test"
    beam: int | None = None
    metrics: list[str] = field(default_factory=list)  # as --metrics names them
    columns: list[str] = field(default_factory=list)

    @cached_property
    def scorers(self) -> list[Metric]:
        return load_metrics(self.metrics)

    @property
    def labels(self) -> dict[str, str]:
        return {key: label for metric in self.scorers for key, label in metric.labels.items()}


def read_study(name: str, given: CommandLine | None = None) -> tuple[str, StudyFile]:
    """The study's short name, and its content with every row written out. `name` may also list presets."""
    given, names = given or CommandLine({}, {}, {}), sorted(path.stem for path in STUDIES.glob("*.yaml"))
    path = STUDIES / f"{name}.yaml" if name in names else user_path(name)
    content = read_yaml(path) if path.is_file() and name not in preset_names() else None
    if has_file := content is not None and not isinstance(content.get("preset"), str):
        short_name, study = path.stem, _typed(content, path)
    else:
        presets = name.split(",") if content is None else [path.name]
        for unknown in set(presets) - set(preset_names()) if content is None else ():
            raise ExperimentError(
                f"There is no study, preset or file {unknown!r}.{nearest(unknown, names + preset_names())} "
                f"The studies are {', '.join(names)}."
            )
        short_name = "-".join([*(Path(preset).stem for preset in presets), *given.grid])[:150]
        study = StudyFile(presets=presets, columns=list(QUICK_COLUMNS))
    study.split = given.own.get("split", study.split)
    rows = [*(Row(preset) for preset in study.presets), *study.rows]
    if not rows or not all(row.preset for row in rows):
        raise ExperimentError(f"{path} needs `presets:`, or `rows:` that each name a `preset:`.")
    if study.split not in ("val", "test") or (study.beam is not None and study.beam < 1):
        raise ExperimentError(f"{path}: split must be val or test, and beam at least 1.")
    grid = {
        key: values if isinstance(values, list) else [values]
        for key, values in (flatten(study.grid) | given.grid).items()
    }
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    rows = [_written_out(row, point, path) for row in rows for point in points]
    if not has_file:
        rows[1:] = [replace(row, against=[rows[0].name]) for row in rows[1:]]
    _check_controls(rows, path)
    metrics, columns = _metrics_and_columns(study, given.own.get("metrics"), path)
    settings = checked(flatten(study.settings), str(path))
    return short_name, replace(study, rows=rows, settings=settings, metrics=metrics, columns=columns)


def _metrics_and_columns(study: StudyFile, asked: str | None, path: Path) -> tuple[list[str], list[str]]:
    """Either follows from the other. Metrics that are `asked` for take the place of the file's scores."""
    named = study.metrics if asked is None else [asked]
    keys = [key for metric in (load_metrics(named) if named else ()) for key in metric.labels]
    if asked is None:
        columns = study.columns or keys or list(USUAL_COLUMNS)
    else:
        columns = keys + [column for column in study.columns if column in OTHER_COLUMNS]
    for column in columns:
        if column not in (known := dict.fromkeys([*SCORES, *keys, *OTHER_COLUMNS])):
            raise ExperimentError(f"{path}: there is no column {column}. Choose among {', '.join(known)}.")
    implied = [SCORES[key] for key in ("CIDEr", *columns) if key in SCORES and key not in keys]
    return list(parse_metrics(",".join([*named, *implied]))), columns


def _check_controls(rows: list[Row], path: Path) -> None:
    names = [row.name for row in rows]
    for row in rows:
        for control in row.against:
            if names.count(control) != 1 or control == row.name:
                raise ExperimentError(
                    f"{path}: {row.name} is against {control!r}, which must name one other row."
                    + ("" if control in names else nearest(control, names))
                )


def _typed(content: Any, path: Path) -> StudyFile:
    try:
        study = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(StudyFile), content))
    except ConfigKeyError as error:
        known = [*StudyFile.__dataclass_fields__, *Row.__dataclass_fields__]
        raise ExperimentError(
            f"{path}: there is no key {error.key}.{nearest(str(error.key), known)}"
        ) from error
    except (OmegaConfBaseException, TypeError) as error:
        key = getattr(error, "full_key", None) or "a value"
        raise ExperimentError(f"{path}: {key} is wrong: {str(error).splitlines()[0]}.") from error
    assert isinstance(study, StudyFile)
    return study


def _written_out(row: Row, point: dict[str, Any], path: Path) -> Row:
    own = flatten(row.settings)
    name = row.name or " ".join([Path(row.preset).stem, *_words(own), *([row.stage] if row.stage else [])])
    return replace(
        row,
        preset=row.preset if row.preset in preset_names() else _beside(path, row.preset),
        name=" ".join([name, *_words(point), *(["(ensemble)"] if row.ensemble and not row.name else [])]),
        against=[" ".join([control, *_words(point)]) for control in row.against],
        settings=checked(own | point, str(path)),
    )


def _beside(study: Path, recipe: str) -> str:
    return str((study.parent / recipe).absolute()) if Path(recipe).suffix else recipe


def _words(settings: dict[str, Any]) -> list[str]:
    return [f"{key}={literal(value) if isinstance(value, str) else value}" for key, value in settings.items()]
