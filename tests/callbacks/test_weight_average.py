import pytest
import torch
from torch.testing import assert_close

from guidecap.config.recipes import resolve
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.training.experiment import train
from lightning_modules.base import CaptioningModule

NAME = "captioner.decoder.embed.weight"


def watched_run(settings):
    """A run, its weights after each step, and those that each validation saw."""
    stepped, validated = {}, {}

    def keep(seen):
        return lambda module, *_: seen.update({module.global_step: module.state_dict()[NAME].clone()})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CaptioningModule, "on_train_batch_end", keep(stepped))
        patch.setattr(CaptioningModule, "on_validation_epoch_start", keep(validated))
        return train(resolve("fc", settings)), stepped, validated


def test_the_average_is_validated_and_kept_and_never_trained(quick, tmp_path):
    settings = [*quick, "until=cross_entropy", "trainer.max_epochs=2", "cross_entropy.batch_size=8"]
    settings += ["trainer.accumulate_grad_batches=2", "loader.workers=0"]
    _, plain, _ = watched_run([*settings, f"out={tmp_path}/plain"])
    run, stepped, validated = watched_run([*settings, f"out={tmp_path}/ema", "cross_entropy.ema=0.8"])
    assert [*validated] == [3, 6]
    assert_close([stepped[step] for step in (3, 6)], [plain[step] for step in (3, 6)], rtol=0, atol=0)
    for last, seen in validated.items():
        shares = {step: 0.8 ** (last - step) for step in range(1, last + 1)}
        assert_close(seen, sum(share * plain[step] for step, share in shares.items()) / sum(shares.values()))
    best = read_checkpoint(run.best("cross_entropy"))[1]
    assert torch.equal(best["state_dict"][NAME], validated[best["global_step"]])
