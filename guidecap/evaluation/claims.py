"""The sentences of a verdict. A method beats another only where both have seeds that were trained apart."""

from collections.abc import Sequence

from caption_metrics.significance import Scope
from guidecap.evaluation.external.source import LABEL
from guidecap.evaluation.systems import Pair, System

MOST_NAMED = 3


def lead_in_words(leads: Sequence[Pair], key: str, title: str) -> list[str]:
    """`leads` set the best system against each of the others. `title` is such as "best CIDEr"."""

    def score(system: System) -> str:
        return f"({100 * system.scores[key].value:.1f})"

    def named(pairs: list[Pair], word: str = "and") -> str:
        names = [f"{pair.against.name} {score(pair.against)}" for pair in pairs]
        return _listed([name.replace(f"{LABEL} (", f"{LABEL[:-1]}; ") for name in names], word)

    def briefly(pairs: list[Pair]) -> str:
        if len(pairs) == len(leads) > 1:
            return "all the others"
        return named(pairs) if len(pairs) <= MOST_NAMED else f"{len(pairs)} others"

    best, apart = leads[0].system, [pair for pair in leads if pair.significant(key)]
    claims = []
    if beaten := [pair for pair in apart if pair.compares is Scope.METHODS]:
        claims.append(f"beats {briefly(beaten)} by more than noise")
    if behind := [pair for pair in apart if pair.compares is not Scope.METHODS]:
        claims.append(f"leads {briefly(behind)} by more than the choice of images explains")
    opening = f"{best.name} has the {title} {score(best)}"
    if all(pair.compares is not Scope.METHODS for pair in leads):
        two = len(best.runs) + sum(len(pair.against.runs) for pair in leads) == 2
        opening = f"Of these {'two ' * two}runs, {opening}"
    rivals = [pair for pair in leads if not pair.significant(key)]
    ending = (
        f"but is not significantly different from {named(rivals, 'or')}" if rivals else f"and {claims.pop(0)}"
    )
    return [f"{opening}, {ending}.", *(f"It {claim}." for claim in claims)]


def untested_in_words(systems: Sequence[System]) -> list[str]:
    """Why some of these cannot be judged as methods."""

    def cannot_judge(names: list[str]) -> str:
        whose = (
            "the methods" if len(names) == len(systems) else "their methods" if names[1:] else "its method"
        )
        return f"this cannot judge {whose}"

    sentences = []
    if lone := [system.name for system in systems if len(system.runs) == 1]:
        which = "each" if len(lone) == len(systems) else _listed(lone)
        sentences.append(
            f"With one run of {which}, {cannot_judge(lone)}: another seed could change the order."
        )
    if sharing := [system.name for system in systems if system.shared_stages]:
        stages = sorted({stage for system in systems for stage in system.shared_stages})
        sources = {"init": "one init= model", "hsg.teacher": "one teacher"}
        shared = _listed([sources.get(stage, f"one {stage} stage") for stage in stages])
        sentences.append(
            f"The seeds of {_listed(sharing)} share {shared}, whose random variation is not measured, "
            f"so {cannot_judge(sharing)}."
        )
    unknown = [each for each in systems if each.runs[1:] and not all(run.source.is_run for run in each.runs)]
    if unknown:
        sentences.append(
            f"This assumes that the models of {_listed([each.name for each in unknown])} were trained "
            "independently, which an export or a results file cannot show."
        )
    return sentences


def _listed(names: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
