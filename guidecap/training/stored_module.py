"""A stored model as a module again."""

from guidecap.config.keys import build_config
from guidecap.config.methods import build_module
from guidecap.config.schema import Config
from guidecap.errors import ExperimentError
from guidecap.runs.model_sources import StoredModel, is_export
from lightning_modules.base import CaptioningModule
from lightning_modules.options import DataShape


def rebuild(stored: StoredModel, trust_code: bool) -> tuple[Config, CaptioningModule]:
    """Its config, and its module, frozen and on the CPU."""
    path, header = stored.path, stored.header
    config = build_config(header.config)
    if config.datamodule and is_export(path) and not trust_code:
        raise ExperimentError(
            f"{path} would import and run {config.datamodule}. If you trust that code, give --trust-code "
            "(trust_code=true as a setting, or trust_code=True in Python)."
        )
    module = build_module(config, DataShape(**header.shape, origin=header.origin))
    for name in module.training_only if is_export(path) else ():
        delattr(module, name)
    try:
        module.load_state_dict(stored.weights)
    except RuntimeError as error:
        raise ExperimentError(f"The weights of {path} do not fit {config.method}. {error}") from error
    return config, module.requires_grad_(False).eval()
