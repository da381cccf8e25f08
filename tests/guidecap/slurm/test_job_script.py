import subprocess

import pytest


@pytest.mark.parametrize(("own", "expected"), [("", "/tmp/triton-"), ("/local/mine", "/local/mine")])
def test_a_gpu_job_keeps_tritons_cache_on_its_node(guidecap, quick, tmp_path, monkeypatch, own, expected):
    for name, text in {"srun": 'echo "$TRITON_CACHE_DIR"', "squeue": "echo RUNNING None"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", own)
    script = guidecap("submit", "--dry-run", "--gpus", 1, "train", "fc", *quick, f"out={tmp_path}/run").out
    assert subprocess.check_output(["bash"], input=script, text=True).startswith(expected)
