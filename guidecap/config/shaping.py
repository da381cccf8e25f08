"""Which settings shape which stage, and so decide what may be resumed or shared."""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import translate
from functools import lru_cache

from guidecap.config.declarations import keys_of, method_class
from guidecap.config.keys import Flat, flat_config, flatten
from guidecap.config.methods import declared_stages, outside_teacher, stages_of
from guidecap.config.schema import Config
from lightning_modules.arguments import sections_of, to_plain
from lightning_modules.catalogue import ALWAYS_RECORDED, basis_of, with_end_to_end
from lightning_modules.options import StageOptions

TRAINER = (
    *(
        "trainer.precision",
        "trainer.accumulate_*",
        "trainer.gradient_*",
        "trainer.limit_*",
        "trainer.max_steps",
    ),
    *("trainer.overfit_batches", "trainer.*val_check*", "trainer.check_val_*", "trainer.callbacks"),
)
FOR_EVERY_STAGE = ("init", "datamodule", "captions", "trainer")
FOR_EVERY_METHOD = ("captions", "search", "loader", "checkpoint", "trainer", "wandb")


def stages_reading(key: str, method: str, stages: Sequence[str]) -> list[str]:
    """Those of `stages` whose training the setting changes."""
    section, declared = key.partition(".")[0], keys_of(method).get(key)
    if f"{section}.epochs" in keys_of(method) and f"{section}.source" in keys_of(method):
        return [stage for stage in stages if stage == section]
    metadata = declared.metadata if declared else {}
    if only := metadata.get("stage"):
        return [stage for stage in stages if basis_of(stage) in ([only] if isinstance(only, str) else only)]
    apart = method_class(method).standalone_stages if key != "seed" else {}
    return [
        stage
        for stage in stages
        if basis_of(stage) not in metadata.get("not_in", ())
        and (stage not in apart or key in apart[stage] or section in FOR_EVERY_STAGE)
    ]


def has_effect(key: str, config: Config, until: str | None = None) -> bool:
    """False for a setting of a part that the method lacks, or that only stages off or after `until` read."""
    kind, (section, _, name) = method_class(config.method), key.partition(".")
    stages = declared_stages(config)
    stages = stages[: stages.index(until) + 1] if until in stages else stages
    if _is_switched_off(key, config):
        return False
    if not name or section in FOR_EVERY_METHOD or (section in stages and name in ("epochs", "source")):
        return True
    on = [stage for stage in stages_of(config) if stage in stages]
    return section in ("options", *sections_of(kind), *on) and bool(stages_reading(key, config.method, on))


def _is_switched_off(key: str, config: Config) -> bool:
    section, _, name = key.partition(".")
    if name in ("decay_factor", "decay_epochs") and section in declared_stages(config):
        return config.stage(section).schedule not in ("step", "plateau")
    if name == "encoder_learning_rate" and section in declared_stages(config):
        return not config.stage(section).encoder_blocks
    if section == "hsg":
        return name in (config.hsg.papers_only if config.hsg.teacher else config.hsg.outside_only)
    if key == "language_model.rank":
        return config.language_model.train != "lora"
    if key == "language_model.rate":
        return config.language_model.train == "frozen"
    if section in config.hsg.replaced_stages and outside_teacher(config):
        return True
    if key == "captions.min_count":
        return config.captions.tokenizer.startswith("hf:")
    return (key == "model.lstm_init_range" and config.model.init_range is not None) or (
        key == "search.length_penalty" and config.search.beam == 1
    )


def shapes_the_network(key: str, method: str) -> bool:
    """Such a setting cannot have one value in one stage and another in the next."""
    section, declared = key.partition(".")[0], keys_of(method).get(key)
    of_a_stage = section in with_end_to_end(method_class(method).stages) or (declared and declared.metadata)
    return not (of_a_stage or section in ("trainer", "seed"))


def shaping_settings(config: Config) -> Flat:
    """Leaves out paths, devices, logging, and whatever the method never reads."""
    stages, borrowed = stages_of(config), borrowed_stages(config)
    sections = ["captions", "options", *sections_of(method_class(config.method)), *stages[len(borrowed) :]]
    patterns = ["method", "seed", "init", "guides", "datamodule", *TRAINER]
    patterns += [f"{section}.*" for section in sections]
    patterns += [f"{stage}.source" for stage in borrowed]
    values = flat_config(config) | {f"{stage}.epochs": config.epochs(stage) for stage in stages}
    del values["hsg.teacher_data"]  # Like `data`, it may move, and is known by its digest.
    return _recorded(read_in(matching(values, patterns), config.method, stages), config)


def search_settings(config: Config) -> Flat:
    return _recorded(flatten({"search": to_plain(config.search)}), config)


def borrowed_stages(config: Config) -> list[str]:
    """A stage with a `source` comes from that run together with every stage before it."""
    stages = stages_of(config)
    sourced = [index for index, stage in enumerate(stages) if config.stage(stage).source]
    return stages[: sourced[-1] + 1] if sourced else []


def read_in(settings: Flat, method: str, stages: Sequence[str]) -> Flat:
    return {key: value for key, value in settings.items() if stages_reading(key, method, stages)}


def settings_until(config: Config, stage: str) -> Flat:
    """What shapes the result of `stage`, apart from the seed."""
    stages = stages_of(config)
    return without(
        read_in(shaping_settings(config), config.method, stages[: stages.index(stage) + 1]), ["seed"]
    )


def matching(values: Flat, patterns: Iterable[str]) -> Flat:
    match = _any_of(*patterns).match
    return {key: value for key, value in values.items() if match(key)}


@lru_cache
def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)")


def without(values: Flat, patterns: Iterable[str]) -> Flat:
    unwanted = matching(values, patterns)
    return {key: value for key, value in values.items() if key not in unwanted}


def with_defaults(settings: Flat, keys: Collection[str], method: str) -> Flat:
    """Also has those `keys` that were left unrecorded because they were at their defaults."""
    declared, sections = keys_of(method), {key.partition(".")[0] for key in settings}
    sections |= {"init", "guides", "datamodule", "options", *sections_of(method_class(method))}
    implied = (key for key in keys if key in declared and key.partition(".")[0] in sections)
    return {key: declared[key].default for key in implied} | settings


def differences(theirs: Flat, ours: Flat) -> str:
    """One line for each key that differs, or for each section that only one side uses."""
    method, keys = ours["method"], theirs.keys() | ours.keys()
    theirs, ours = (with_defaults(each, keys, method) for each in (theirs, ours))
    their_sections, sections = ({key.partition(".")[0] for key in each} for each in (theirs, ours))
    added = (stage for stage in with_end_to_end(method_class(method).stages) if stage not in their_sections)
    lines = [
        f"\n  {key}: {theirs[key]} there, {ours.get(key, 'unused')} here"
        if (section := key.partition(".")[0]) in sections
        else f"\n  {section}.*: used there, unused here"
        for key in theirs
        if theirs[key] != ours.get(key)
    ]
    lines += [f"\n  {stage}.*: unused there, used here" for stage in added if stage in sections]
    return "".join(dict.fromkeys(lines))


def _recorded(values: Flat, config: Config) -> Flat:
    built_in = keys_of()
    return {
        key: value
        for key, value in values.items()
        if key not in built_in or value != built_in[key].default or _always_recorded(key, config)
    }


def _always_recorded(key: str, config: Config) -> bool:
    section, _, name = key.partition(".")
    lists = (section, "STAGE") if isinstance(getattr(config, section), StageOptions) else (section,)
    return key in ("method", "seed") or any(name in ALWAYS_RECORDED.get(each, "").split() for each in lists)
