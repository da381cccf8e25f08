"""Does the guiding vector know more than the attributes, and does the decoder take it?"""

from functools import partial
from typing import Protocol

from torch import Tensor

from datamodules.batch import Batch
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.blocks.guiding import frequent_word_counts
from lightning_modules.diagnosis.measuring import Checks, Diagnosis, Figure, Mean, Probe, measure, nll

TOP = 5
COMMONEST = 20  # Left out of each ranking, since "a" and "the" are right for any image.
LEAST_GAIN, WIDE_GAP, LEAST_USE, LOUD = 0.01, 0.1, 0.01, 1.5


class GuidedMethod(Protocol):
    """What the checks read of a method."""

    captioner: Captioner

    def guide_words(self, reading: Reading) -> dict[str, Tensor]: ...


def precision_checks(module: GuidedMethod, batch: Batch, reading: Reading | None = None) -> Checks:
    """The cheap ones: the share of each ranking's top words that are in the image's captions."""
    assert batch.images.attributes is not None
    vectors = module.guide_words(reading or module.captioner(batch.images))
    rankings = {name.replace(" ", "_"): vector for name, vector in vectors.items() if name != "attributes"}
    rankings["attribute"] = batch.images.attributes
    return {f"{name}_precision": _precision(scores, batch) for name, scores in rankings.items()}


def diagnose_ltg(module: GuidedMethod, probe: Probe) -> Diagnosis:
    train = measure(partial(_precisions, module), probe.train)
    val = measure(partial(_precisions, module), probe.val)
    precision = {name: {"train": train[name].item(), "val": val[name].item()} for name in train}
    figures: dict[str, Figure] = {**precision}
    findings = _on_knowledge(precision)
    if module.captioner.guide:
        found = {name: mean.item() for name, mean in measure(partial(_use, module), probe.val).items()}
        figures |= found
        findings.append(_on_use(found))
        if "guide_precision" in precision and found["guidance_size"] > LOUD:
            findings.append(
                f"The guiding vector's projection has {found['guidance_size']:.1f} times the norm of a word "
                "embedding, and may drown out the words. Try ltg.start=attributes, or else "
                "ltg.unit_length=true."
            )
    return Diagnosis(figures, findings)


def _precisions(module: GuidedMethod, batch: Batch) -> Checks:
    assert batch.images.attributes is not None
    by_frequency = -batch.images.attributes.new_ones(batch.images.attributes.shape).cumsum(dim=1)
    return precision_checks(module, batch) | {"frequency_precision": _precision(by_frequency, batch)}


def _precision(scores: Tensor, batch: Batch) -> Mean:
    words = scores.size(1)
    skipped = min(COMMONEST, words // 4)
    mentioned = frequent_word_counts(batch.captions, words).any(dim=1)[:, skipped:]
    hits = mentioned.gather(1, scores[:, skipped:].topk(min(TOP, words - skipped)).indices)
    return Mean(hits.sum(), hits.numel())


def _use(module: GuidedMethod, batch: Batch) -> Checks:
    captioner = module.captioner
    reading = captioner(batch.images)
    vector = reading.guiding_vectors[-1]
    sizes = captioner.guidance(vector).norm(dim=1) / captioner.decoder.embed.weight.norm(dim=1).mean()
    return {
        "nll": nll(reading, batch),
        "nll_shuffled": nll(captioner.reguided(reading, vector.roll(1, 0)), batch),
        "guidance_size": Mean(sizes.sum(), len(sizes)),
    }


def _on_knowledge(precision: dict[str, dict[str, float]]) -> list[str]:
    attribute, frequency = precision["attribute_precision"], precision["frequency_precision"]
    findings = [
        f"Of the attribute model's top {TOP} words, {attribute['val']:.0%} are in a validation image's "
        f"captions. Word frequency alone gives {frequency['val']:.0%}."
    ]
    name, ranking = "attribute model", attribute
    if guide := precision.get("guide_precision"):
        name, ranking = "guiding vector", guide
        more = "more" if guide["val"] > attribute["val"] + LEAST_GAIN else "no more"
        findings.append(
            f"The guiding vector gives {guide['val']:.0%}, so it knows {more} than the attributes."
        )
    if ranking["train"] > ranking["val"] + WIDE_GAP:
        findings.append(
            f"The {name} over-fits: it gives {ranking['train']:.0%} on training images, "
            "so the decoder may learn to trust it too much."
        )
    return findings


def _on_use(found: dict[str, float]) -> str:
    own, other = found["nll"], found["nll_shuffled"]
    verdict = "uses" if other > (1 + LEAST_USE) * own else "almost ignores"
    return (
        f"The decoder {verdict} the guiding vector: its NLL is {own:.2f} with an image's own vector, and "
        f"{other:.2f} with another image's."
    )
