"""The DataModule that a config names, with the tokenizer that its run has to use."""

from contextlib import suppress

from datamodules.karpathy import KarpathyDataModule
from datamodules.origin import Origin
from datamodules.pieces import HUB, Pieces
from guidecap.config.declarations import import_named
from guidecap.config.schema import Config
from guidecap.errors import ExperimentError
from guidecap.runs.checkpoint_files import DamagedCheckpoint, read_checkpoint
from guidecap.runs.folder import RunFolder


def datamodule_class(config: Config) -> type[KarpathyDataModule]:
    kind = import_named(config.datamodule, "datamodule") if config.datamodule else KarpathyDataModule
    if not (isinstance(kind, type) and issubclass(kind, KarpathyDataModule)):
        raise ExperimentError(f"datamodule={config.datamodule} must be a subclass of KarpathyDataModule.")
    return kind


def tokenizer_of(config: Config, init: Origin | None) -> str | Pieces:
    """The copy that `init` or the run has stored, if any, since the hub's may change or be out of reach."""
    name = config.captions.tokenizer
    if init and init.tokenizer != name and (init.tokenizer_json or name.startswith(HUB)):
        raise ExperimentError(
            f"init={config.init} uses the tokenizer {init.tokenizer}, and this run asks for {name}. Leave "
            "captions.tokenizer out."
        )
    stored = (init or _own_origin(RunFolder(config.out))) if name.startswith(HUB) else None
    return (stored.vocabulary.pieces or name) if stored and stored.tokenizer == name else name


def _own_origin(run: RunFolder) -> Origin | None:
    for stage in run.record().stages if run.holds_run(run.path) else ():
        for path in (run.best(stage), run.last(stage), run.previous(stage)):
            with suppress(FileNotFoundError, DamagedCheckpoint):
                return read_checkpoint(path)[0].origin
    return None
