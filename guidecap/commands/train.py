import logging
from typing import Annotated

import typer

from guidecap.commands.options.cost import TimeSteps
from guidecap.config.built_in import preset_names
from guidecap.streams import never_fail
from guidecap.training.launch.parent_watch import end_with_parent

log = logging.getLogger(__name__)

CONTEXT_SETTINGS = {"ignore_unknown_options": True}  # For --key=value, which a W&B agent writes.


def train(
    preset: Annotated[
        str,
        typer.Argument(
            help="What to train: a preset such as updown-hsg, your own YAML file, or a run folder to resume."
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            help="data=DATASET and out=RUN, then any other config keys as key=value, such as size=small or "
            "seed=1."
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Print the estimated cost, the resolved config and the stages, and write nothing.",
        ),
    ] = False,
    time_steps: TimeSteps = False,
) -> None:
    """Train every stage of a preset on a dataset.

    It writes the checkpoints, config, metrics and log to the run folder that out= names.
    To resume an unfinished run, run the same command again, or `guidecap train RUN`.

    Presets: {presets}.
    """
    end_with_parent()
    from guidecap.config.recipes import check_paths, layered

    config, dry_run = layered(preset, settings or []), dry_run or time_steps
    check_paths(config, needs_out=not (dry_run or config.trainer.fast_dev_run))

    from callbacks.preemption import Interrupted
    from guidecap.training import experiment, trials
    from guidecap.training.launch.allocator import keep_freed_memory
    from guidecap.training.launch.devices import best_device, is_first_process
    from guidecap.training.launch.failing_rank import exit_without_teardown

    if "cpu" in (config.trainer.accelerator, best_device().type) and (time_steps or not dry_run):
        keep_freed_memory()
    if dry_run:
        from guidecap.training.costs.total import cost_of_run

        plan, cost = trials.describe_plan(config), cost_of_run(config, time_steps)
        print(cost.comments() + plan)
        cost.check_disk(dry_run=True)
        return
    never_fail("stdout")  # A user's callback may print.
    try:
        experiment.train(config)
    except Interrupted as stop:
        # Only one rank fails, or Lightning and srun would kill it for another's failure as it tidies up.
        if is_first_process():
            log.info("Stopped by %s, after saving. Run the same command again to resume.", stop)
            raise typer.Exit(stop.exit_status) from stop
    except Exception:
        exit_without_teardown()
        raise


train.__doc__ = (train.__doc__ or "").format(presets=", ".join(preset_names()))
