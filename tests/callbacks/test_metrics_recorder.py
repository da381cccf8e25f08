import pytest

from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics
from lightning_modules.fc import Fc


class Talkative(Fc):
    def training_step(self, batch):
        self.log("train/step_seen", float(self.global_step), batch_size=1)
        return super().training_step(batch)


def training_rows(run):
    return [row for row in read_metrics(RunFolder(run).metrics) if "train/loss" in row]


def test_a_row_has_the_mean_terms_since_the_last_and_what_the_module_logged(trained):
    settings = (f"method={__name__}:Talkative", "until=cross_entropy")
    each = training_rows(trained("fc", *settings, "trainer.log_every_n_steps=1"))
    [together] = training_rows(trained("fc", *settings))
    assert together["train/words"] == pytest.approx(sum(row["train/words"] for row in each) / 3)
    assert [row["train/step_seen"] for row in (*each, together)] == [0, 1, 2, 2]
