"""Trying a config without making a run: `--dry-run` and `trainer.fast_dev_run`."""

import logging
import tempfile
from dataclasses import replace

from callbacks.cuda_graphs import CudaGraphs
from guidecap.config.keys import as_yaml
from guidecap.config.methods import check_method
from guidecap.config.recipes import check_paths
from guidecap.config.schema import Config
from guidecap.training.launch.devices import is_first_process
from guidecap.training.plan import Plan
from guidecap.training.stage_trainer import build_trainer, quiet_lightning

log = logging.getLogger(__name__)


def describe_plan(config: Config) -> str:
    """The resolved config as YAML, and the stages and parameter counts as comments under it."""
    check_method(config)
    plan = _plan(config)
    module, to_do = plan.unfitted_module(), plan.to_do()
    lines = [f"{'Stage':<16}{'Epochs':>7}{'Trained parameters':>20}  State"]
    for stage in plan.stages:
        trained = sum(each.numel() for each in module.parameters_in(stage))
        state = "to do" if stage in to_do else "finished" if plan.folder.summary(stage) else "after until="
        state = f"to take from {plan.sources[stage]}" if stage in plan.sources else state
        lines.append(f"{stage:<16}{plan.config.epochs(stage):>7}{trained:>20,}  {state}")
    total = sum(each.numel() for each in module.parameters())
    lines.append(f"{total:,} parameters in all, with a vocabulary of {module.shape.vocabulary_size:,}.")
    return as_yaml(replace(plan.config, out=config.out and plan.config.out)) + "".join(
        f"\n# {line}" for line in lines
    )


def fast_dev_run(config: Config) -> None:
    """A few training and validation batches of every stage, with no logger and no checkpoint."""
    plan = _plan(replace(config, out=""))
    module = plan.build_module()
    for stage in plan.to_do():
        plan.start_stage(module, stage)
        with quiet_lightning(), plan.devices.starting_ranks():
            options, machinery = config.stage(stage), plan.devices.trainer_arguments()
            trainer = build_trainer(
                config.trainer, options, module, config.seed, [CudaGraphs()] * config.cuda_graphs, **machinery
            )
            trainer.fit(module, datamodule=plan.data)
    if is_first_process():
        log.info("Every stage ran. Nothing was saved, because of trainer.fast_dev_run.")


def _plan(config: Config) -> Plan:
    with tempfile.TemporaryDirectory() as empty:
        config = replace(config, out=config.out or empty)
        check_paths(config)
        return Plan(config, stage_data=False)
