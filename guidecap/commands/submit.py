import logging
import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from datamodules.io.paths import user_path
from guidecap.commands.options.cost import TimeSteps
from guidecap.errors import ExperimentError
from guidecap.runs.model_sources import HUB

if TYPE_CHECKING:
    from guidecap.slurm.cost import Submission
    from guidecap.slurm.resources import Resources

log = logging.getLogger(__name__)

COMMANDS = ("train", "study", "prepare", "evaluate", "agent")
# Everything from the inner command's name on belongs to that command.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def _cluster(help: str, *names: str, **options: Any) -> Any:
    return typer.Option(
        *names, help=help, rich_help_panel="Cluster options (a profile can store these)", **options
    )


def submit(
    context: typer.Context,
    command: Annotated[
        list[str] | None,
        typer.Argument(
            help="The command to submit, followed by its own arguments: train, study, prepare or evaluate. "
            "For a W&B sweep, write agent ENTITY/PROJECT/ID."
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Print the estimated cost and the job scripts, and submit nothing."),
    ] = False,
    time_steps: TimeSteps = False,
    after: Annotated[
        list[int] | None,
        typer.Option(help="Start only after the SLURM job with this id has succeeded. Repeatable."),
    ] = None,
    shards: Annotated[
        int, typer.Option(help="With prepare: split the work into a job array of this many tasks.", min=1)
    ] = 1,
    trials: Annotated[
        int, typer.Option(help="With agent: the number of sweep trials to run.", min=1, max=10_000)
    ] = 1,
    runs_per_gpu: Annotated[
        int | None,
        typer.Option(
            help="With study or agent: the number of runs to train at once on each of a job's GPUs.", min=1
        ),
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(
            help="Read the cluster options from this saved profile or YAML file.",
            show_default="the profile named default, if there is one",
        ),
    ] = None,
    save_profile: Annotated[
        str | None, typer.Option(help="Save the cluster options as a profile with this name.")
    ] = None,
    nodes: Annotated[int | None, _cluster("The number of nodes for each run.", show_default="1")] = None,
    gpus: Annotated[
        int | None,
        _cluster("The number of GPUs on each node. Each GPU gets one SLURM task.", show_default="1"),
    ] = None,
    gpu_type: Annotated[str | None, _cluster("The type of GPU, as SLURM names it, such as a100.")] = None,
    tasks: Annotated[
        int | None, _cluster("With --gpus 0: the number of SLURM tasks on each node.", show_default="1")
    ] = None,
    cpus: Annotated[int | None, _cluster("The number of CPUs for each task.", show_default="6")] = None,
    memory: Annotated[
        str | None, _cluster("The memory to request on each node, such as 64G.", "--memory", "--mem")
    ] = None,
    time: Annotated[
        str | None,
        _cluster(
            "The job's time limit, such as 12:00:00. A job that needs longer saves and requeues itself."
        ),
    ] = None,
    partition: Annotated[str | None, _cluster("The SLURM partition to submit to.")] = None,
    cpu_partition: Annotated[str | None, _cluster("The partition for jobs that need no GPU.")] = None,
    account: Annotated[str | None, _cluster("The SLURM account to charge.")] = None,
    directives: Annotated[
        list[str] | None,
        _cluster("An extra #SBATCH line, as in --directive=--qos=long. Repeatable.", "--directive"),
    ] = None,
    setup: Annotated[
        list[str] | None,
        _cluster("A shell command to run at the start of the job, such as 'module load java'. Repeatable."),
    ] = None,
    image: Annotated[str | None, _cluster("Run the job inside this Apptainer image.")] = None,
    warning: Annotated[
        int | None, _cluster("Save and requeue this many seconds before the time limit.", show_default="300")
    ] = None,
    max_requeues: Annotated[
        int | None, _cluster("The most times that a job may requeue itself.", show_default="100")
    ] = None,
    max_running: Annotated[
        int | None, _cluster("The most tasks of each job array that may run at once.")
    ] = None,
) -> None:
    """Submit a guidecap command to SLURM, as jobs that resume after a time limit or preemption.

    Put submit's own options before the command. It prints the id of the last job, for --after.
    Each job's script is saved beside its log, whose path is shown when the job is submitted.
    """
    from guidecap.slurm import resources as cluster

    dry_run = dry_run or time_steps
    given = {each.name: context.params[each.name] for each in fields(cluster.Resources)}
    given = {name: value for name, value in given.items() if value not in (None, (), [])}
    given |= {name: list(given[name]) for name in cluster.LISTS if name in given}
    updating = save_profile and not profile and cluster.profile_path(save_profile).is_file()
    values = cluster.with_profile(save_profile if updating else profile, given)
    if values.get("image"):
        values["image"] = _find_image(values["image"])
    resources = cluster.Resources(**values)
    if save_profile and dry_run:
        log.info("Would save %s as %s.", values, cluster.profile_path(save_profile))
    elif save_profile:
        log.info("Saved %s.", cluster.save_profile(save_profile, values))
    if save_profile and not command:
        return
    asked = _jobs(context, command or [], resources, shards, trials, runs_per_gpu or 0, after or [])

    from guidecap.slurm.submission import preview, submit_jobs

    if dry_run:
        print(
            preview(asked.jobs, after or [], asked.cost.comments() if asked.cost else ""), end="", flush=True
        )
        if asked.cost and sys.stdout.isatty():  # The scripts have pushed it off the screen.
            print(f"\n{asked.cost.summary()}", end="", file=sys.stderr)
    elif numbers := submit_jobs(asked.jobs, after or []):
        print(numbers[-1])


def _find_image(image: str) -> str:
    if "://" in image:  # Apptainer pulls it.
        return image
    if not (path := user_path(image).absolute()).exists():
        raise ExperimentError(
            f"--image {path}: there is no such file. Build the image from a clone of guidecap with "
            "`apptainer build guidecap.sif docker/guidecap.def`."
        )
    return str(path)


def _jobs(
    context: typer.Context,
    command: list[str],
    resources: "Resources",
    shards: int,
    trials: int,
    runs_per_gpu: int,
    after: list[int],
) -> "Submission":
    if not command or command[0] not in COMMANDS:
        raise ExperimentError(
            f"After its options, submit takes one of {', '.join(COMMANDS)}. For example: "
            "guidecap submit --gpus 4 train updown-hsg data=DATASET out=RUN"
        )
    name, given = command[0], {} if command[0] == "agent" else _parse(context, command)
    if trials > 1 and name != "agent":
        raise ExperimentError("--trials works only with `submit agent`.")
    if runs_per_gpu and (name not in ("study", "agent") or resources.nodes > 1):
        raise ExperimentError(
            "--runs-per-gpu works only with `submit study` and `submit agent`, and only with --nodes 1."
        )
    if shards > 1 and (name != "prepare" or given["shard"]):
        raise ExperimentError(
            "--shards works only with `submit prepare`, and cannot be combined with its --shard."
        )
    if name == "prepare" and not (given["captions"] or given["store_images"]):
        raise ExperimentError("prepare needs --captions FILE, or --store-images to add images to a dataset.")
    if name == "prepare" and shards > 1 and not given["captions"]:
        raise ExperimentError("One job adds the images to a dataset. Leave out --shards.")
    if (timed := context.params["time_steps"]) and name not in ("train", "study"):
        raise ExperimentError("--time-steps works only with `submit train` and `submit study`.")
    if name == "study" and given["as_json"]:
        raise ExperimentError("--json works only with `guidecap study --dry-run`, and not under submit.")

    from guidecap.slurm import jobs
    from guidecap.slurm.cost import Budget, Submission

    budget = Budget(resources, context.params["dry_run"] or timed, timed)
    if name == "agent":
        return Submission(jobs.agent_jobs(command, resources, trials, runs_per_gpu))
    if name == "train":
        return jobs.train_jobs(command, budget, after)
    if name == "study":
        arguments = [name, given["name"], *(given["settings"] or ())]
        arguments += [f"metrics={given['metrics']}"] if given["metrics"] else []
        if given["jobs"]:
            log.warning("--jobs does nothing in a submitted study. Put --runs-per-gpu before `study`.")
        return jobs.study_jobs(arguments, budget, after, given["tables_only"], runs_per_gpu, given["rows"])
    if name == "prepare":
        inputs = [path for each in ("captions", "features", "images") for path in given[each] or ()]
    else:
        inputs = [*given["runs"], given["images"]]
    for path in [] if after else filter(None, inputs):
        if not str(path).startswith(HUB):
            user_path(path).stat()  # Raises if it is missing.
    if name == "prepare":
        extracts = bool(given["captions"] and not given["features"])
        return Submission(
            jobs.prepare_jobs(command, Path(given["data"]), resources, shards, extracts=extracts)
        )
    return Submission(jobs.evaluate_jobs(command, [user_path(run) for run in given["runs"]], resources))


def _parse(context: typer.Context, command: list[str]) -> dict[str, Any]:
    """The inner command's own parser, so that a wrong option fails now."""
    name, root = command[0], context.find_root()
    inner = root.command.get_command(root, name)  # type: ignore[attr-defined]
    own = {option for each in context.command.params for option in each.opts}
    misplaced = own - {option for each in inner.params for option in each.opts}
    misplaced |= {"--dry-run", "--time-steps"}  # Or the job would be submitted after all.
    for word in command[1:]:
        if word.startswith("--") and (option := word.partition("=")[0]) in misplaced:
            raise ExperimentError(f"{option} is an option of submit. Put it before `{name}`.")
    return dict(inner.make_context(name, command[1:], parent=root).params)
