"""A comparison as the page's scripts need it. Scores are ×100."""

from typing import Any

from guidecap.evaluation.compared_runs import ComparedRun
from guidecap.evaluation.comparison import Comparison
from guidecap.evaluation.systems import System
from guidecap.evaluation.verdict import formatted

# Each shows on the light page and on the dark one.
COLOURS = ("#2b83e2", "#e8590c", "#12a074", "#b35bd6", "#b58900", "#e0457b", "#1098ad", "#7b8593")
SIGNATURE_NOTES = {
    "seen_left_out": "Images that were used in training are left out: {:,}.",
    "training_copies": "Images that have a copy in the training split are included: {:,}.",
}


def scores_content(comparison: Comparison) -> dict[str, Any]:
    systems, keys = comparison.systems, list(comparison.labels)
    place = {system.name: at for at, system in enumerate(systems)}
    runs = [
        {
            "system": at,
            "name": f"{system.name} · {label}" if system.runs[1:] else system.name,
            "label": label,
            "method": (run.settings or {}).get("method"),
            "scores": [100 * run.scores.values[key] for key in keys],
            "settings": _settings(run),
            **_provenance(run),
        }
        for at, system in enumerate(systems)
        for run, label in zip(system.runs, _run_labels(system), strict=True)
    ]
    pairs = [
        {
            "system": place[pair.system.name],
            "against": place[pair.against.name],
            "compares": pair.compares.value,
            "tests": [
                {
                    "interval": [100 * end for end in pair.differences[key].interval],
                    "p": pair.differences[key].p_value,
                    "holm": pair.holm[key],
                    "apart": pair.significant(key),
                }
                for key in keys
            ],
        }
        for pair in comparison.pairs
    ]
    behind = [pair.against for pair in comparison.leads]
    return {
        "systems": [{"name": system.name, "colour": _colour(at)} for at, system in enumerate(systems)],
        "ranking": [place[system.name] for system in (comparison.best, *behind)],
        "metrics": [
            {
                "key": key,
                "label": label,
                "heading": comparison.heading(key),
                "sign": -1 if key in comparison.lower_is_better else 1,
            }
            for key, label in comparison.labels.items()
        ],
        "runs": runs,
        "notes": _by_note(runs),
        "pairs": pairs,
        "tables": {style: formatted(comparison, style) for style in ("markdown", "latex", "csv")},
    }


def _provenance(run: ComparedRun) -> dict[str, Any]:
    """The stage that last changed the scored weights, and sentences on what the scores hide."""
    signature, stage = run.scores.signature, run.stage
    notes = [text.format(signature[key]) for key, text in SIGNATURE_NOTES.items() if signature.get(key)]
    if run.stage:
        from guidecap.evaluation.loading import load_model  # It imports torch.

        stage = load_model(run.source.path, run.stage, "cpu").trained_until or "init"
        if stage != run.stage:
            notes.append(
                f"No step of {run.stage} improved on validation, so these are the weights of {stage}."
            )
    return {"stage": stage, "notes": [*notes, *run.scores.notes]}


def _by_note(runs: list[dict[str, Any]]) -> list[tuple[str, list[str]]]:
    notes = dict.fromkeys(note for run in runs for note in run["notes"])
    return [(note, [run["name"] for run in runs if note in run["notes"]]) for note in notes]


def _run_labels(system: System) -> list[str]:
    """What tells each of a system's runs from the others."""
    seeds = [run.seed for run in system.runs]
    by_seed = None not in seeds and len(set(seeds)) == len(seeds)
    return [f"seed {run.seed}" if by_seed else str(run.source) for run in system.runs]


def _settings(run: ComparedRun) -> dict[str, str] | None:
    if run.settings is None:
        return None
    # A setting that is None reads the same as one that was never recorded.
    settings = run.settings | {"seed": run.seed}
    return {key: "not set" if value is None else str(value) or '""' for key, value in settings.items()}


def _colour(place: int) -> str:
    return COLOURS[place] if place < len(COLOURS) else f"hsl({place * 137 % 360} 55% 50%)"
