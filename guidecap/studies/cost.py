"""What a study's remaining jobs will cost."""

from collections.abc import Container
from dataclasses import replace

from guidecap.studies.slots import Slots
from guidecap.studies.study import Job, Study
from guidecap.training.costs.estimator import Estimator
from guidecap.training.costs.total import Cost, uses_gpu


def study_cost(
    study: Study, to_do: list[Job], estimator: Estimator, on_gpu: bool, left_out: Container[Job] = ()
) -> Cost:
    """For one run at a time."""
    lenders, shared, runs = study.lenders(to_do), set(study.shared), []
    for job in (job for job in to_do if job not in left_out):
        config = job.taking_from(lenders[job]).config if job in lenders else job.config
        cost = estimator.run(job.name, config, (study.file.split,) * len(job.evaluations))
        runs.append(replace(cost, is_shared=job in shared))
    stages = sum(len(run.trained) for run in runs if run.is_shared)
    stages += sum(not (each in left_out or each.has_trained_beginning) for each in set(lenders.values()))
    return Cost(runs, study.out, on_gpu, shared_stages=stages)


def local_cost(study: Study, to_do: list[Job], estimator: Estimator, each: int | None) -> Cost:
    """On this machine, with `each` runs on every GPU."""
    trainer = study.runs[0].config.trainer
    cost, devices = study_cost(study, to_do, estimator, uses_gpu(trainer)), trainer.devices or 1
    places = Slots(each, trainer.accelerator).count // (devices if cost.on_gpu else 1)
    at_once = max(min(places, len(to_do)), 1)
    return replace(cost, at_once=at_once, processes=at_once * devices, runs_per_gpu=min(each or 1, at_once))
