"""How well any decoder writes, guided or not."""

from datamodules.batch import Batch
from lightning_modules.blocks.captioner import Captioner
from lightning_modules.decoding.rules import Rules
from lightning_modules.decoding.sampling import generate
from lightning_modules.diagnosis.measuring import Checks, Diagnosis, Mean, Probe, measure, nll

SAMPLES = 5


def diagnose_decoder(captioner: Captioner, max_length: int, probe: Probe) -> Diagnosis:
    cider = probe.cider.to(captioner.decoder.embed.weight.device)

    def checks(batch: Batch) -> Checks:
        reading, rules = captioner(batch.images), Rules(min_words=1)
        tokens = generate(reading, max_length, samples=SAMPLES, greedy=True, rules=rules).tokens
        scores = cider(tokens, batch.positions)
        return {
            "nll": nll(reading, batch),
            "greedy_cider": Mean(scores[:, -1].sum(), len(scores)),
            "sample_cider": Mean(scores[:, :-1].sum(), SAMPLES * len(scores)),
        }

    found = {name: mean.item() for name, mean in measure(checks, probe.val).items()}
    finding = (
        f"The decoder's negative log-likelihood (NLL) for a human caption is {found['nll']:.2f}. "
        f"CIDEr ×100 is {100 * found['greedy_cider']:.1f} for its greedy captions "
        f"and {100 * found['sample_cider']:.1f} for its samples."
    )
    return Diagnosis({**found}, [finding])
