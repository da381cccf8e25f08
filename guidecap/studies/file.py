"""A study's YAML file: the rows of one table, and how each is trained and scored."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from caption_metrics.catalogue import BUILT_IN, load_metrics, parse_metrics
from caption_metrics.metric import Metric
from datamodules.io.paths import user_path
from guidecap.config.built_in import STUDIES, preset_names
from guidecap.config.declarations import keys_of
from guidecap.config.keys import Flat, checked, flatten
from guidecap.config.suggestions import nearest
from guidecap.config.values import literal, read_yaml, typed
from guidecap.errors import ExperimentError
from guidecap.studies.command_line import CommandLine, check_size

LARGEST_FILE = 2**20
SCORES = {key: name for name, kind in BUILT_IN.items() for key in kind.labels}
OTHER_COLUMNS = {
    "distinct_words": "Distinct words",
    "mean_length": "Mean length",
    "copied_share": "Copied %",
    "dangling_share": "Dangling %",
    "val_cider": "Greedy val CIDEr",
    "val_nll": "Val NLL",
    "unigram_nll": "Unigram NLL",
    "saturated_share": "Saturated LSTM gates %",
    "minutes": "Minutes",
}
# The columns that are read from metrics.csv, at the scored stage's best validation.
LOGGED = {"val_nll": "val/loss", "unigram_nll": "val/unigram_nll", "saturated_share": "val/saturated_gates"}
USUAL_COLUMNS = ("Bleu_4", "METEOR", "ROUGE_L", "CIDEr")
QUICK_COLUMNS = ("val_cider", "Bleu_4", "ROUGE_L", "CIDEr")  # For a study with no file.

Part = TypeVar("Part")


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
    split: str = ""  # by default val if there is a grid, so that nothing is chosen on test
    beam: int | None = None
    unseen_only: bool = False  # Leave out the images that trained any row's init= model or teacher.
    metrics: list[str] = field(default_factory=list)  # as --metrics names them
    columns: list[str] = field(default_factory=list)
    against_first: bool = False  # Every row is tested against the first.

    @cached_property
    def scorers(self) -> list[Metric]:
        return load_metrics(self.metrics)

    @property
    def labels(self) -> dict[str, str]:
        return {key: label for metric in self.scorers for key, label in metric.labels.items()}


def read_study(name: str, given: CommandLine | None = None) -> tuple[str, StudyFile]:
    """The study's short name, and its content with every row named. `name` may also list presets."""
    given, names = given or CommandLine({}, {}, {}), sorted(path.stem for path in STUDIES.glob("*.yaml"))
    path = STUDIES / f"{name}.yaml" if name in names else user_path(name)
    if name not in preset_names() and path.is_file() and path.stat().st_size > LARGEST_FILE:
        raise ExperimentError(
            f"{path} is over the limit of 1 MB for a study. Give fewer rows, values or seeds."
        )
    content = read_yaml(path) if path.is_file() and name not in preset_names() else None
    if content is not None and not isinstance(content.get("preset"), str):
        _check_size(content, given)
        short_name, study = path.stem, _read(StudyFile, content, path)
    else:
        presets = name.split(",") if content is None else [path.name]
        for unknown in set(presets) - set(preset_names()) if content is None else ():
            raise ExperimentError(
                f"There is no study, preset or file {unknown!r}.{nearest(unknown, names + preset_names())} "
                f"The studies are {', '.join(names)}."
            )
        short_name = "-".join([*(Path(preset).stem for preset in presets), *given.grid])[:150]
        _check_size({"presets": presets}, given)
        study = StudyFile(presets=presets, columns=list(QUICK_COLUMNS))
        study.against_first = True
    rows = [*(Row(preset) for preset in study.presets), *study.rows]
    if not rows or not all(row.preset for row in rows):
        raise ExperimentError(f"{path} needs `presets:`, or `rows:` that each name a `preset:`.")
    # A single value on the command line replaces the file's several.
    single = {key: value for key, value in given.settings.items() if key in flatten(study.grid)}
    grid = {key: _listed(values) for key, values in flatten(study.grid).items()}
    grid |= {key: [value] for key, value in single.items()} | given.grid
    for key, values in grid.items():
        distinct = [repr(checked({key: value}, str(path)).get(key)) for value in values]
        if not distinct or len(set(distinct)) < len(distinct):
            raise ExperimentError(
                f"The grid has {'the same value twice' if distinct else 'no values'} for {key}."
            )
    usual = "val" if any(values[1:] for values in grid.values()) else "test"
    split = given.own.get("split", study.split or usual)
    if split not in ("val", "test") or (study.beam is not None and study.beam < 1):
        raise ExperimentError(f"{path}: split must be val or test, and beam must be at least 1.")
    if not isinstance(unseen := literal(given.own.get("unseen_only", str(study.unseen_only))), bool):
        raise ExperimentError(f"unseen_only must be true or false, not {unseen!r}.")
    study.unseen_only = unseen
    rows = [_written_out(row, path) for row in rows]
    if split != (study.split or "test"):  # They were published for the other split.
        rows = [replace(row, published={}) for row in rows]
    _check_controls(rows, path)
    metrics, columns = _metrics_and_columns(study, given.own.get("metrics"), path)
    settings = checked(flatten(study.settings), str(path))
    return short_name, replace(
        study, rows=rows, grid=grid, split=split, settings=settings, metrics=metrics, columns=columns
    )


def _check_size(content: dict[str, Any], given: CommandLine) -> None:
    """From the lengths alone, as checking a million values would take minutes."""
    rows = [
        row if isinstance(row, dict) else {}
        for key in ("presets", "rows")
        for row in _listed(content.get(key, []))
    ]
    grid = flatten(content["grid"]) if isinstance(content.get("grid"), dict) else {}
    grid = {key: values for key, values in grid.items() if key not in given.settings} | given.grid
    asked = given.seeds
    seeds = sum(len(_listed(asked or row.get("seeds") or content.get("seeds"))) for row in rows)
    check_size(seeds * math.prod(len(_listed(values)) for values in grid.values()))


def _listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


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
    names = Counter(row.name for row in rows)
    for row in rows:
        for control in row.against:
            if names[control] != 1 or control == row.name:
                raise ExperimentError(
                    f"{path}: the row {row.name} has `against: {control}`, which must name exactly one "
                    "other row." + ("" if control in names else nearest(control, names))
                )


def _read(kind: type[Part], content: Any, path: Path, place: str = "") -> Part:
    """The study or one of its rows, with each value read by its key's type."""
    if not isinstance(content, dict):
        raise ExperimentError(f"{path}: {place.rstrip('.')} should hold `key: value` lines.")
    hints, values = get_type_hints(kind), dict[str, Any]()
    for key, value in content.items():
        if key not in hints:
            raise ExperimentError(f"{path}: there is no key {place}{key}.{nearest(key, hints)}")
        if key == "rows":
            values[key] = [_read(Row, row, path, f"rows[{at}].") for at, row in enumerate(_listed(value))]
        elif hints[key] == dict[str, Any]:  # These are settings, which their own keys' types will read.
            if not isinstance(value, dict):
                raise ExperimentError(f"{path}: {place}{key} should hold `key: value` lines.")
            values[key] = value
        else:
            try:
                values[key] = typed(value, hints[key])
            except ValueError as error:
                raise ExperimentError(f"{path}: {place}{key} must be {error}, not {value!r:.80}.") from error
    return kind(**values)


def _written_out(row: Row, path: Path) -> Row:
    own = flatten(row.settings)
    settings = checked(own, str(path))
    words = [Path(row.preset).stem, *in_words(own), row.stage, "(ensemble)" if row.ensemble else None]
    return replace(
        row,
        preset=row.preset if row.preset in preset_names() else _beside(path, row.preset),
        name=row.name or " ".join(filter(None, words)),
        settings=settings,
    )


def _beside(study: Path, recipe: str) -> str:
    return str((study.parent / recipe).absolute()) if Path(recipe).suffix else recipe


def in_words(settings: Flat) -> list[str]:
    """Only the value of a numeric key is read as a number: a name such as 007 stays as it is."""
    read, known = checked(settings, "the study"), keys_of()
    return [
        f"{key}={literal(value)}"
        if isinstance(value, str) and key in known and not isinstance(read[key], str)
        else f"{key}={value}"
        for key, value in settings.items()
    ]
