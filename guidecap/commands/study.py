import json
import logging
from typing import Annotated

import typer

from guidecap.commands.options.cost import TimeSteps
from guidecap.config.built_in import STUDIES
from guidecap.errors import ExperimentError

log = logging.getLogger(__name__)


def study(
    name: Annotated[
        str,
        typer.Argument(
            help="The study to run: the name of a built-in study, your own YAML file, or a list of presets "
            "such as fc,fc-hsg."
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            help="data=DATASET and out=FOLDER, then optionally seeds=0,1,2, split=val, records=FOLDER "
            "(where to keep each run's scores) or any config key of `train`. key=a,b,c adds a row for each "
            "value, and such a grid is scored on the val split unless you give split=test."
        ),
    ] = None,
    tables_only: Annotated[
        bool,
        typer.Option(
            "--tables-only", help="Train nothing, and write the tables from the runs that have finished."
        ),
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, help="The number of runs to train at once on each GPU, or on the CPU if there is no GPU."
        ),
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="The metrics to report instead of the study's own, written as for `evaluate`.",
        ),
    ] = None,
    rows: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Train and report only these rows of the table, such as 1,3."),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Print an estimate of the steps, disk and memory that the remaining runs need, and write "
            "nothing.",
        ),
    ] = False,
    time_steps: TimeSteps = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="With --dry-run, print the estimate as JSON.")
    ] = False,
) -> None:
    """Train and score several presets, settings and seeds, and write a table of the results.

    The runs go in the out= folder, with the table as NAME.md, NAME.tex and NAME.csv.
    If the study is interrupted, run the same command again to resume it.

    Built-in studies: {studies}.
    """
    dry_run = dry_run or time_steps
    if as_json and not dry_run:
        raise ExperimentError(
            "--json works only with --dry-run. A study writes its scores to a CSV file in its out= folder."
        )

    from callbacks.preemption import Interrupted
    from datamodules.problems import counted
    from guidecap.studies.cost import local_cost
    from guidecap.studies.plan import plan_study
    from guidecap.studies.results import check_scorable, collect_results
    from guidecap.studies.running import run_jobs, unfinished_jobs
    from guidecap.studies.tables import check_replaceable, write_tables
    from guidecap.training.costs.estimator import Estimator

    overrides = [*(settings or []), *([f"metrics={metrics}"] if metrics else [])]
    plan = plan_study(name, overrides, needs_data=not tables_only, only=rows)
    check_replaceable(plan)
    to_do = unfinished_jobs(plan)
    to_do = [] if tables_only else to_do
    if to_do:
        check_scorable(plan)
    cost = local_cost(plan, to_do, Estimator(with_activations=dry_run, timed=time_steps), jobs)
    if dry_run:
        print(json.dumps(cost.as_json(), indent=2) if as_json else cost.summary().rstrip())
    cost.check_disk(dry_run)
    if dry_run:
        return
    try:
        failed = [] if tables_only else run_jobs(plan, to_do, jobs)
    except Interrupted as stop:
        log.info("Stopped by %s. Run the same command again to resume the study.", stop)
        raise typer.Exit(stop.exit_status) from stop
    results = collect_results(plan)
    print(write_tables(plan, results), end="")
    unfinished = [
        f"{row.name} has {result.seeds} of {counted(len(row.seeds), 'seed')}"
        for row, result in zip(plan.file.rows, results, strict=True)
        if row.seeds and result.seeds < len(row.seeds)
    ]
    if lacking := failed or unfinished:
        raise ExperimentError(
            f"The table is incomplete. {'Failed' if failed else 'Unfinished'}: {'; '.join(lacking)}."
        )


study.__doc__ = (study.__doc__ or "").format(
    studies=", ".join(sorted(path.stem for path in STUDIES.glob("*.yaml")))
)
