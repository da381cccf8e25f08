"""Crossing a study's rows with its grid, so that no row is named after a value that it does not use."""

import itertools
from dataclasses import replace

from guidecap.config.keys import Flat, checked, overridden
from guidecap.config.methods import check_method, stages_of
from guidecap.config.recipes import layered
from guidecap.config.schema import Config
from guidecap.config.shaping import has_effect, without
from guidecap.errors import ExperimentError
from guidecap.studies.file import Row, StudyFile, in_words

# These choose which files are read, and how.
LAYERING = ("method", "size", "captions.tokenizer", "language_model.name")


class Configs:
    """The config of each row. A recipe is read once, as reading it takes longer than all else."""

    def __init__(self, common: Flat) -> None:
        self.common = common
        self._recipes: dict[tuple, Config] = {}

    def of(self, preset: str, settings: Flat) -> Config:
        """Its method has yet to check it."""
        first = {key: settings[key] for key in LAYERING if key in settings}
        if (name := (preset, *first.items())) not in self._recipes:
            self._recipes[name] = layered(preset, self.common | first)
        config, rest = self._recipes[name], without(settings, LAYERING)
        return overridden(config, checked(rest, "the settings", config.method)) if rest else config


def crossed(file: StudyFile, configs: Configs) -> list[tuple[Row, Config]]:
    """A row's own settings beat the grid's. It is made once for all values of a key that it does not use."""
    points = [dict(zip(file.grid, values, strict=True)) for values in itertools.product(*file.grid.values())]
    made: dict[tuple[int, str], tuple[Row, Config]] = {}
    at_points: list[list[Row]] = []
    used: set[str] = set()
    for place, row in enumerate(file.rows):
        at_points.append([])
        for point in points:
            settings = checked(point, "the grid") | row.settings
            config = configs.of(row.preset, settings)
            own = {
                key: point[key]
                for key in point
                if key not in row.settings and has_effect(key, config, row.stage)
            }
            name = _named(row, own)
            if (place, name) not in made:
                check_method(config)
                _check_not_overridden([*row.settings, *own], config, file)
                made[place, name] = replace(row, name=name, settings=settings, against=[]), config
                used.update(own)
            at_points[place].append(made[place, name][0])
    for key in file.grid.keys() - used:
        raise ExperimentError(
            f"Varying {key} would change nothing, because every row either sets that key itself or does not "
            "use it. Leave it out of the grid, or add a preset that uses it."
        )
    by_name = {row.name: rows for row, rows in zip(file.rows, at_points, strict=True)}
    for row, rows in zip(file.rows, at_points, strict=True):
        for control in row.against:
            for ours, theirs in zip(rows, by_name[control], strict=True):
                ours.against += [theirs.name] * (theirs.name not in ours.against)
    first, *others = (row for row, _ in made.values())
    for row in others if file.against_first else ():
        row.against = [first.name]
    return list(made.values())


def _named(row: Row, settings: Flat) -> str:
    name = row.name.removesuffix(" (ensemble)")
    return " ".join([name, *in_words(settings)]) + row.name.removeprefix(name)


def _check_not_overridden(keys: list[str], config: Config, file: StudyFile) -> None:
    trainer = config.trainer
    stronger = {"search.beam": "the study's `beam`"} if file.beam not in (None, config.search.beam) else {}
    for stage in stages_of(config):
        if config.epochs(stage) != config.stage(stage).epochs:
            stronger[f"{stage}.epochs"] = f"trainer.max_epochs={trainer.max_epochs}"
    if trainer.max_steps > 0:
        lengths = (key for key in file.grid if key == "trainer.max_epochs" or key.endswith(".epochs"))
        stronger |= dict.fromkeys(lengths, f"trainer.max_steps={trainer.max_steps}")
    for key in (key for key in keys if key in stronger):
        raise ExperimentError(
            f"{stronger[key]} overrides {key}, so a row would be labelled with a value that it does not "
            "use. Leave one of the two out."
        )
