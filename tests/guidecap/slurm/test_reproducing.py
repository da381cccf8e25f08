"""Follows docs/how-to/reproducing.md on real SLURM daemons, as the rehearsal that it describes."""

import csv
import re
from pathlib import Path

import pytest

from tests.manual.pages import blocks, prose
from tests.manual.shell import check_without_running, commands_in
from tests.slurm_cluster import Cluster, why_no_cluster
from tests.stand_ins import public_datasets

PAGE = "reproducing.md"
# What this cluster and this machine lack: that partition, real GPUs, and the backbones' weights.
OURS = {
    "--partition gpu": "--partition normal --gpus 0 --cpus 1",
    "--shards 8": "--shards 1",
    "--backbone inception_v3 --layer Mixed_7a": "--backbone pixels --grid 2",
    "--backbone facebook/dinov2-base --grid 6": "--backbone pixels --grid 3",
    "module load java": "export WANDB_MODE=disabled",
}


@pytest.mark.slow
def test_the_page_leads_to_every_table(guidecap, scenes_data, tmp_path, monkeypatch):
    if reason := why_no_cluster():
        pytest.skip(reason)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    changes = OURS | {"options=()": re.search(r"options=\(.+?\)", prose(PAGE))[0]}
    with Cluster() as cluster, public_datasets(scenes_data.parent, monkeypatch):
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        for block in blocks(PAGE):
            script = re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], block.text)
            for words in commands_in(script):
                if words[0] == "guidecap":
                    outcome = guidecap(*words[1:])
                    assert outcome.code == 0, f"{words}\n{outcome.err}"
                else:
                    check_without_running(words)
            assert set(cluster.drain().values()) <= {"COMPLETED"}, _logs()

    tables = sorted(Path("studies").glob("*/*-table?.csv"))
    assert [path.stem for path in tables] == ["hsg-table1", *(f"ltg-table{each}" for each in range(1, 6))]
    for path in tables:
        (row,) = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
        assert row["seeds"] == "1" and path.with_suffix(".md").exists()
    assert (
        _logs().count("attributes: best") == 1
    )  # Three of the tables have a run of their own that takes it.
    assert "nothing to do" not in _logs()
    assert not list(Path("studies/ltg").rglob("last.ckpt"))


def _logs():
    return "\n".join(path.read_text() for path in Path().glob("**/*slurm/*.log"))
