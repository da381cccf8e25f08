"""`init=`: the trained model that a run starts from. The run keeps a copy, so the source may change or go."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from datamodules.io.paths import user_path
from guidecap.config.declarations import keys_of, method_class
from guidecap.config.keys import Flat, build_config, changed, flat_config
from guidecap.config.methods import outside_teacher
from guidecap.config.schema import Config
from guidecap.config.shaping import shapes_the_network
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder
from guidecap.runs.model_sources import HUB, find_checkpoint, read_model
from lightning_modules.arguments import sections_of

NOT_INHERITED = ("model.init_range", "model.lstm_init_range", "hsg.teacher", "hsg.teacher_data", "hsg.match")


def init_source(init: str, out: str) -> Path:
    folder = RunFolder(out)
    kept = out and folder.init.exists() and folder.settings().get("init") == init
    return folder.init if kept else Path(init)


def _in_full(source: str) -> str:
    return source if source.startswith(HUB) else str(user_path(source).absolute())


def with_teachers_paths(config: Config) -> Config:
    """In full, so that the run resumes from any folder."""
    if not outside_teacher(config):
        return config
    paths = {"hsg.teacher": config.hsg.teacher, "hsg.teacher_data": config.hsg.teacher_data}
    return changed(config, {key: _in_full(path) for key, path in paths.items() if path})


def with_inherited_network(config: Config) -> Config:
    """The config with its source's widths and the like. A user's own that differ are refused."""
    if not config.init:
        return config
    from lightning_modules.ltg import LearningToGuide  # Here, because it imports torch.

    init = _in_full(config.init)
    config, source = replace(config, init=init), find_checkpoint(init_source(init, config.out))
    ours, theirs = (
        flat_config(config),
        _settings(source, config.trust_code, source.exists() and source.stat().st_mtime_ns),
    )
    methods = (config.method, theirs["method"])
    sections = set.intersection(*({"options", *sections_of(method_class(each))} for each in methods))
    carried = {
        key: theirs[key]
        for key in keys_of(config.method)
        if key.partition(".")[0] in sections
        and key not in NOT_INHERITED
        and shapes_the_network(key, config.method)
        # A user's option may be a loss's weight as well as a width, so theirs stands.
        and (key in keys_of() or key not in config.given)
        and theirs.get(key, ours.get(key)) != ours.get(key)
    }
    if not all(issubclass(method_class(each), LearningToGuide) for each in methods):
        carried.pop("ltg.start", None)  # A control has the setting, but no guiding network.
    if "captions.tokenizer" not in config.given:
        carried["captions.tokenizer"] = theirs["captions.tokenizer"]
        if theirs["captions.tokenizer"].startswith(HUB) and "captions.max_length" not in config.given:
            carried["captions.max_length"] = theirs["captions.max_length"]  # A preset's counts whole words.
    if conflicts := [
        f"\n  {key}: {theirs[key]} there, {ours[key]} here" for key in carried if key in config.given
    ]:
        raise ExperimentError(
            f"init={config.init} has a different architecture from this run:{''.join(conflicts)}\nLeave "
            "those settings out."
        )
    return changed(config, carried)


@lru_cache
def _settings(source: Path, trust_code: bool, _version: object) -> Flat:
    return flat_config(build_config(read_model(source, None, trust_code).header.config))
