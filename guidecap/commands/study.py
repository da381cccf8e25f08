import json
import logging
from typing import Annotated

import typer

from guidecap.commands.options.cost import TimeSteps
from guidecap.errors import ExperimentError

log = logging.getLogger(__name__)


def study(
    name: Annotated[
        str,
        typer.Argument(
            help="ltg-table1 to ltg-table5, hsg-table1, flickr8k, flickr8k-decoders, flickr8k-siglip, "
            "flickr8k-best, flickr8k-dinov2, paper-size, your own YAML file, or presets such as fc,fc-hsg."
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            help="data=DATASET out=FOLDER, then seeds=0,1,2, split=val, records=FOLDER or any key of "
            "`train`. key=a,b,c gives a row for each value, scored on val unless you give split=test."
        ),
    ] = None,
    tables_only: Annotated[
        bool, typer.Option("--tables-only", help="Train nothing: write the tables from what has finished.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Runs to train at once on each GPU, or on a CPU's cores.")
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="LIST", help="As in `evaluate`, in place of the study's own scores.")
    ] = None,
    rows: Annotated[
        str | None, typer.Option(metavar="LIST", help="Only these rows of the table, such as 1,3.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the cost of the work that remains. Write nothing.")
    ] = False,
    time_steps: TimeSteps = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a dry run's figures as JSON.")] = False,
) -> None:
    """Train and score presets × settings × seeds, and write the table. The same command resumes."""
    dry_run = dry_run or time_steps
    if as_json and not dry_run:
        raise ExperimentError("--json is for --dry-run. A study writes its scores to a CSV file in out=.")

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
        log.info("Stopped by %s. The same command resumes the study.", stop)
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
