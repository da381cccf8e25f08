import re

from datamodules.io import progress


def test_each_epoch_is_counted_from_its_own_start_without_validation(guidecap, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    settings = ["trainer.max_epochs=2", "trainer.check_val_every_n_epoch=2", "self_critical.epochs=0"]
    outcome = guidecap("train", "fc", *quick, *settings, f"out={tmp_path / 'run'}")
    lines = re.findall(r"epoch (\d)/2: (\d+)/(\d+),", outcome.err)
    steps = int(lines[0][2])
    assert lines == [(epoch, str(step + 1), str(steps)) for epoch in "12" for step in range(steps)]
