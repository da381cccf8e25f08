"""Which runs can be compared, which are seeds of one system, and what to call that system."""

import logging
import os
import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from caption_metrics.errors import name_some
from guidecap.errors import ExperimentError
from guidecap.evaluation.compared_runs import ComparedRun
from guidecap.evaluation.external.source import LABEL
from guidecap.runs.lineage import SOURCES

log = logging.getLogger(__name__)

SEPARATORS = "-_./=, "
SEED_WORD = re.compile(rf"(seed|(?<![^\W_])s)?[{SEPARATORS}]*$", re.IGNORECASE)


def check_comparable(first: ComparedRun, other: ComparedRun) -> None:
    ours, theirs = first.scores.signature, other.scores.signature
    if ours.get("candidates") != theirs.get("candidates"):
        raise ExperimentError(
            f"{first.source} has {ours.get('candidates')} captions for each image and {other.source} has "
            f"{theirs.get('candidates')}, so their diversity cannot be compared. For runs, give one --beam."
        )
    if ours["split"] and theirs["split"] and ours["split"] != theirs["split"]:
        problem = f"different splits ({ours['split']} and {theirs['split']})"
    elif alone := sorted(set(map(str, first.predictions)) ^ set(map(str, other.predictions))):
        if ours["references"] == theirs["references"]:  # Images without references are never scored.
            return
        problem = f"different images ({ours['images']:,} and {theirs['images']:,}; only one has {alone[0]})"
    elif ours["references"] != theirs["references"]:
        problem = f"different references (digests {ours['references']} and {theirs['references']})"
    else:
        return
    raise ExperimentError(
        f"{first.source} and {other.source} are scored on {problem}. "
        "Compare captions of the same images against the same references."
    )


def group_seeds(runs: Sequence[ComparedRun]) -> list[list[ComparedRun]]:
    groups: list[list[ComparedRun]] = []
    for run in runs:
        group = next((group for group in groups if _same_system(group[0], run)), None)
        if group and (twin := next((other for other in group if _same_seed(other, run)), None)):
            # As a further seed it would hide the spread of the real ones.
            log.warning(
                f"{run.source} repeats {twin.source}, so it is shown separately, not as another seed."
            )
            group = None
        if group:
            group.append(run)
        else:
            groups.append([run])
    for first, *others in groups:
        ours = _identity(first)
        theirs = [_identity(run) for run in others if ours and run.settings]
        if keys := sorted({key for each in theirs for key in ours | each if ours.get(key) != each.get(key)}):
            log.warning(
                f"The runs named {first.source.name} count as seeds, but differ in {name_some(keys)}."
            )
    return groups


def shared_stages(group: Sequence[ComparedRun]) -> list[str]:
    """The stages, and the sources, that some of these seeds have in common."""
    return sorted(
        {stage for one, other in combinations(group, 2) for stage in one.lineage.shared_with(other.lineage)}
    )


def _identity(run: ComparedRun) -> dict[str, Any]:
    """Its settings, without the path of a source whose content is known."""
    settings = run.settings or {}
    return {
        key: value for key, value in settings.items() if key not in SOURCES or f"{key}_digest" not in settings
    }


def _same_system(first: ComparedRun, other: ComparedRun) -> bool:
    if first.source.is_external or other.source.is_external:  # Even under one name, it is nothing's seed.
        return False
    if first.source.name or other.source.name:
        return first.source.name == other.source.name
    return None not in (first.settings, other.settings) and _identity(first) == _identity(other)


def _same_seed(first: ComparedRun, other: ComparedRun) -> bool:
    if first.seed is None:
        return first.predictions == other.predictions
    return (first.seed, _identity(first)) == (other.seed, _identity(other))


def system_names(groups: Sequence[Sequence[ComparedRun]]) -> list[str]:
    """Paths without the folder that they all share. Seeds get what their paths have in common."""
    local = [run.source.path.absolute() for group in groups for run in group if not run.source.on_hub]
    shared = Path(os.path.commonpath([path.parent for path in local] or [Path("/")]))
    paths = [
        [
            str(run.source.path if run.source.on_hub else run.source.path.absolute().relative_to(shared))
            for run in group
        ]
        for group in groups
    ]
    stages = [f":{group[0].source.stage}" if group[0].source.stage else "" for group in groups]
    short = [
        group[0].source.name or (_common_part(own) or shared.name) + stage
        for group, own, stage in zip(groups, paths, stages, strict=True)
    ]
    names: list[str] = []
    for group, name, own, stage in zip(groups, short, paths, stages, strict=True):
        if not group[0].source.name and (short.count(name) > 1 or name == stage):
            name = ", ".join(own if len(own) < 4 else [own[0], "…", own[-1]]) + stage
        name += f" {LABEL}" * group[0].source.is_external
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return names


def _common_part(paths: Sequence[str]) -> str:
    """`fc` for `fc-seed0` and `fc-seed1`, and also for `seed0/fc` and `seed1/fc`."""
    if len(paths) == 1:
        return paths[0]
    words = [re.findall(r"\d+|[^\W\d_]+|.", path) for path in paths]
    start = os.path.commonprefix(words)  # noqa: RUF071 (these are lists of words)
    end = os.path.commonprefix([each[len(start) :][::-1] for each in words])[::-1]  # noqa: RUF071
    stem = SEED_WORD.sub("", "".join(start)).rstrip(SEPARATORS)
    return (stem + "".join(end)).strip(SEPARATORS)


def differing_settings(groups: Sequence[Sequence[ComparedRun]]) -> list[dict[str, Any] | None]:
    """Of every run: where those under one name disagree, the value lists what each has."""
    known = [[run.settings for run in group if run.settings is not None] for group in groups]
    every = [settings.items() for group in known for settings in group]

    def differing(group: list[dict[str, Any]]) -> dict[str, Any]:
        keys = (key for own in group for key in own if not all((key, own[key]) in other for other in every))
        values = {key: [own.get(key, "-") for own in group] for key in keys}
        return {
            key: each[0] if each.count(each[0]) == len(each) else f"by run: {', '.join(map(str, each))}"
            for key, each in values.items()
        }

    return [differing(group) if group else None for group in known]
