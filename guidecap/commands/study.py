import logging
from typing import Annotated

import typer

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
) -> None:
    """Train and score presets × settings × seeds, and write the table. The same command resumes."""
    from callbacks.preemption import Interrupted
    from datamodules.problems import counted
    from guidecap.studies.plan import plan_study
    from guidecap.studies.results import check_scorable, collect_results
    from guidecap.studies.running import run_jobs, unfinished_jobs
    from guidecap.studies.tables import check_replaceable, write_tables

    overrides = [*(settings or []), *([f"metrics={metrics}"] if metrics else [])]
    plan = plan_study(name, overrides, needs_data=not tables_only)
    check_replaceable(plan)
    to_do = unfinished_jobs(plan)
    if to_do and not tables_only:
        check_scorable(plan)
    try:
        failed = [] if tables_only else run_jobs(plan, to_do, jobs)
    except Interrupted as stop:
        log.info("Stopped by %s. The same command resumes the study.", stop)
        raise typer.Exit(stop.exit_status) from stop
    results = collect_results(plan)
    print(write_tables(plan, results), end="")
    rows = zip(plan.file.rows, results, strict=True)
    unfinished = [
        f"{row.name} has {result.seeds} of {counted(len(row.seeds), 'seed')}"
        for row, result in rows
        if row.seeds and result.seeds < len(row.seeds)
    ]
    if lacking := failed or unfinished:
        raise ExperimentError(
            f"The table is incomplete. {'Failed' if failed else 'Unfinished'}: {'; '.join(lacking)}."
        )
