"""`guidecap submit` without a cluster. test_slurm_cluster.py has the real one."""

import json
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from guidecap.runs import provenance
from guidecap.slurm.binds import PATH_VARIABLES
from guidecap.slurm.resources import Resources

AWKWARD = """a b 'c' "d" $HOME `touch ran` $(touch ran); #*"""


@pytest.fixture
def submit(guidecap, monkeypatch, tmp_path, tmp_path_factory):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    for name in PATH_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("guidecap.slurm.resources._profiles", lambda: tmp_path / "profiles")
    return lambda *arguments: guidecap("submit", *arguments)


@pytest.fixture
def train(quick):
    return ["train", "fc", *quick, "out=run"]


@pytest.fixture
def programs(monkeypatch, tmp_path):
    """Puts shell scripts first on the PATH."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def add(**scripts):
        for name, text in scripts.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / "bin" / name).chmod(0o755)

    return add


@pytest.fixture
def launched(programs):
    """Runs a script, and gives the command that it asks srun for."""
    programs(srun=r"""printf '%s\0' "$@" """, squeue="echo RUNNING None")

    def run(script):
        output = subprocess.check_output(["bash"], input=script, text=True)
        words = output.split("\0")[:-1]
        return words[words.index("--export=ALL") + 1 :]

    return run


def directives(script):
    return re.findall(r"^#SBATCH (.*)", script, re.MULTILINE)


def test_a_dry_run_prints_every_option_and_writes_nothing(submit, train, tmp_path):
    options = (
        "--nodes 2 --gpus 4 --gpu-type a100 --cpus 8 --mem 64G --time 1-00 --partition gpu --account lab"
    )
    extras = ["--directive=--qos=long", "--setup", "module load cuda", "--after", 5]
    script = submit("--dry-run", *options.split(), *extras, *train).out
    expected = "--nodes=2 --ntasks-per-node=4 --gres=gpu:a100:4 --cpus-per-task=8 --mem=64G --time=1-00"
    expected += " --partition=gpu --account=lab --qos=long --signal=USR1@300 --dependency=afterok:5 --requeue"
    assert set(expected.split()) <= set(directives(script))
    assert "\nmodule load cuda\n" in script and "step 2 4 train fc" in script
    assert not any(tmp_path.iterdir())


def test_paths_and_settings_stay_text(submit, launched, quick, monkeypatch, tmp_path):
    (tmp_path / AWKWARD).mkdir()
    monkeypatch.chdir(AWKWARD)
    command = ["train", "fc", *quick, f"out={AWKWARD}", f"wandb.name={AWKWARD}\n#SBATCH --hold\\ "]
    assert launched(submit("--dry-run", *command).out) == [sys.executable, "-P", "-m", "guidecap", *command]
    assert not list(tmp_path.rglob("ran"))


def test_an_image_sees_the_data_the_pictures_and_the_run(submit, launched, train, scenes_data, tmp_path):
    Path("my image.sif").touch()
    binds = [
        word
        for path in sorted([scenes_data, scenes_data.parent / "images", tmp_path])
        for word in ("--bind", path)
    ]
    expected = ["apptainer", "exec", "--nv", "--pwd", tmp_path, *binds, tmp_path / "my image.sif", "guidecap"]
    assert launched(submit("--dry-run", "--image", "my image.sif", *train).out) == [
        *map(str, expected),
        *train,
    ]


def test_an_image_follows_links_and_sees_the_models(submit, launched, monkeypatch, tmp_path):
    for name in ("work/images", "hop", "disk/train", "tables", "cache", "models"):
        Path(name).mkdir(parents=True)
    for name in ("work/image.sif", "tables/c.csv"):
        Path(name).touch()
    links = {
        "work/images/train": "../../hop/train",
        "hop/train": "../disk/train",
        "work/c.csv": "../tables/c.csv",
    }
    for link, target in links.items():
        Path(link).symlink_to(target)
    monkeypatch.chdir("work")
    monkeypatch.setenv("WORK", str(tmp_path / "work"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    options = ["--dry-run", "--image", "image.sif", "--setup", f"export HF_HUB_CACHE={tmp_path}/models"]
    words = launched(
        submit(*options, "prepare", "data", "--captions", "c.csv", "--images", "$WORK/images").out
    )
    bound = {
        Path(path).relative_to(tmp_path).as_posix() for flag, path in pairwise(words) if flag == "--bind"
    }
    assert bound == {"work", "hop/train", "disk/train", "tables/c.csv", "cache", "models"}


def test_a_job_that_reads_a_datasets_images_sees_them(submit, launched, scenes_data, tmp_path):
    Path("theirs").mkdir()
    for name in ("image.sif", "theirs/config.json"):
        Path(name).touch()
    evaluate = ["evaluate", "theirs", "--data", scenes_data]
    for command in (["prepare", scenes_data, "--store-images"], evaluate):
        script = submit("--dry-run", "--image", "image.sif", *command).out
        bound = [path for flag, path in pairwise(launched(script)) if flag == "--bind"]
        assert any(map(scenes_data.with_name("images").is_relative_to, bound)), command
    assert f"{tmp_path}/theirs/" not in script  # Its log is beside the model, and not in it.


def test_only_a_job_that_computes_asks_for_a_gpu(submit, quick):
    options = ["--dry-run", "--partition", "big", "--cpu-partition", "small"]
    for command, expected in [
        (["study", "hsg-table1", *quick, "out=out", "--tables-only"], {"--partition=small"}),
        (["study", "ltg-table2", *quick, "out=out", "--tables-only"], {"--partition=big", "--gres=gpu:1"}),
        (["prepare", "data", "--captions", ".", "--features", "."], {"--partition=small"}),
        (["prepare", "data", "--store-images"], {"--partition=small"}),
    ]:
        lines = directives(submit(*options, *command).out)
        assert {line for line in lines if line.startswith(("--partition", "--gres"))} == expected


def test_a_batch_too_small_for_its_gpus_is_said_aloud(submit, train):
    batches = ["cross_entropy.batch_size=32", "self_critical.batch_size=32"]
    assert "Warning" not in submit("--dry-run", "--gpus", 2, *train, *batches).err
    assert "gives each GPU 8 images" in submit("--dry-run", "--gpus", 4, *train, *batches).err


def test_the_environment_fills_gaps_but_outranks_no_directive(submit, programs, train, monkeypatch):
    for name in ("TIMELIMIT", "GPUS", "QOS", "OPEN_MODE", "ACCOUNT"):
        monkeypatch.setenv(f"SBATCH_{name}", "1")
    programs(sbatch="env | grep ^SBATCH_ >seen; echo 7")
    assert "SBATCH_TIMELIMIT" in submit("--time", 60, "--directive=-q long", *train).err
    assert Path("seen").read_text() == "SBATCH_ACCOUNT=1\n"


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_agents_that_share_gpus_get_a_sound_script(submit):
    options = ["--dry-run", "--gpus", 2, "--runs-per-gpu", 3, "--cpus", 2, "--trials", 8]
    script = submit(*options, "agent", "team/captions/a1b2").out
    assert {"--array=0-1", "--gres=gpu:2", "--ntasks-per-node=1", "--cpus-per-task=12"} <= {
        *directives(script)
    }
    assert script.count("agent --count 1 team/captions/a1b2") == 8
    subprocess.run(["shellcheck", "-"], input=script, text=True, check=True)


def test_a_study_is_shared_stages_then_arrays_then_the_table(submit, quick):
    output = submit(
        "--dry-run", "--gpus", 2, "--max-running", 3, "study", "hsg-table1", *quick, "out=out"
    ).out
    scripts = ["#!/bin/bash" + text for text in output.split("#!/bin/bash")[1:]]
    jobs = [dict(line.partition("=")[::2] for line in directives(script)) for script in scripts]
    assert [job.get("--array") for job in jobs] == ["0-5%3", *["0-1%3"] * 6, "0-5%3", None]
    names = [f"<{job['--job-name']}>" for job in jobs]
    waits = [
        None,
        *(f"afterok:{names[0]}_{teacher}" for teacher in range(6)),  # One for each decoder and seed.
        None,
        ":".join(["afterany", *names[:-1]]),
    ]
    assert [job.get("--dependency") for job in jobs] == waits
    assert (jobs[0]["--gres"], jobs[-1].get("--gres")) == ("gpu:2", None)
    if shutil.which("shellcheck"):
        subprocess.run(["shellcheck", "-"], input=scripts[1], text=True, check=True)


@pytest.fixture
def queue(programs):
    """A SLURM that numbers its jobs from 1 and keeps them waiting, as the lines of the file `queue`."""
    programs(
        sbatch=r"""number=$(($(cat count 2>/dev/null) + 1)); echo $number | tee count; cat >script-$number
name=$(sed -n 's/^#SBATCH --job-name=//p' script-$number)
for task in "" $(seq -f _%g 0 9); do echo $number$task $name PENDING >>queue; done""",
        squeue="cat queue",
    )
    return lambda number: Path(f"script-{number}").read_text()


def test_twins_share_their_cross_entropy_stage_as_they_do_locally(submit, queue, guidecap, quick, tmp_path):
    submit("study", "fc", *quick, "out=out", "seeds=0,1", "self_critical.learning_rate=1e-4,2e-4")
    assert queue(1).count("until=cross_entropy") == 2 and "evaluate" not in queue(1)
    for seed in (0, 1):
        script, lender = queue(2 + seed), f"out/runs/fc,self_critical.learning_rate=0.0001/seed-{seed}"
        assert f"--dependency=afterok:1_{seed}" in directives(script)
        assert re.findall(r"cross_entropy.source=(\S+)", script) == [str(tmp_path / lender)]

    Path("queue").write_text("")
    guidecap("train", "fc", *quick, f"out={lender}", "seed=1", "until=cross_entropy")
    script = submit(
        "--dry-run", "study", "fc", *quick, "out=out", "seeds=1", "self_critical.learning_rate=1e-4,2e-4"
    ).out
    assert "until=" not in script and "afterok" not in script and script.count("cross_entropy.source=") == 1


def test_a_run_that_is_queued_is_not_queued_again(submit, queue, quick):
    study = [*quick, "out=out", "seeds=0"]
    assert submit("study", "ltg-soft-attention,soft-attention", *study).out == "4\n"
    outcome = submit("study", "lstm-a5,soft-attention", *study)
    assert outcome.out == "6\n" and "Skipping 2 runs already queued in job 1, 3" in outcome.err
    assert "train lstm-a5" in queue(5) and "--dependency=afterok:1" in directives(queue(5))
    assert "--dependency=afterany:5:1:3" in directives(queue(6))

    run = ["train", "soft-attention", *quick, "out=out/runs/soft-attention/seed-0"]
    assert "already queued as job 3" in submit(*run).err
    assert "model.hidden: 16 there, 8 here" in submit(*run, "model.hidden=8").err
    assert "step 1 1 train" in submit("--dry-run", "--after", 3, *run).out
    shutil.copytree("out", "copy")
    assert "step 1 1 train" in submit("--dry-run", *run, "out=copy/runs/soft-attention/seed-0").out
    for lines in ("", "3 another-job PENDING", Path("queue").read_text().replace("PENDING", "COMPLETING")):
        Path("queue").write_text(lines)
        assert "step 1 1 train" in submit("--dry-run", *run).out
    Path("queue").unlink()
    assert "squeue failed" in submit(*run).err


def test_a_finished_run_is_not_submitted_but_can_be_evaluated(submit, trained, quick):
    outcome = submit("train", "fc", *quick, f"out={trained('fc')}")
    assert (outcome.code, outcome.out) == (0, "") and "nothing to submit" in outcome.err
    assert "step 1 1 evaluate" in submit("--dry-run", "--gpus", 4, "evaluate", trained("fc"), "--beam", 2).out
    assert "other settings" in submit("train", "fc", *quick, f"out={trained('fc')}", "seed=5").err


def test_a_profile_is_saved_extended_and_overridden(submit, train):
    assert submit("--save-profile", "default", "--time", "12:00:00", "--setup", "one", "--gpus", 4).code == 0
    assert submit("--save-profile", "default", "--account", "007").code == 0
    script = submit("--dry-run", "--gpus", 2, "--setup", "two", *train).out
    assert {"--time=12:00:00", "--account=007", "--gres=gpu:2"} <= set(directives(script))
    assert "\none\ntwo\n" in script


def test_a_dry_run_shows_a_profile_and_does_not_save_it(submit, train):
    outcome = submit("--dry-run", "--save-profile", "default", "--account", "007")
    assert outcome.code == 0 and "Would save" in outcome.err and "007" in outcome.err
    assert "--account=007" not in directives(submit("--dry-run", *train).out)


def test_a_profile_written_by_hand_keeps_its_time(submit, train):
    Path("mine.yaml").write_bytes(
        b"\xef\xbb\xbftime: 12:00:00\r\ngpu-type: a100\r\ndirectives: [--qos=a]\r\nsetup: echo a,b\r\n"
    )
    script = submit("--dry-run", "--profile", "mine.yaml", *train).out
    assert {"--time=12:00:00", "--gres=gpu:a100:1", "--qos=a"} <= set(directives(script))
    assert "\necho a,b\n" in script


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpu: 4", "no key gpu"),
        ("gpus: four", "gpus must be a whole number"),
        ("setup: {a: b}", "setup must be a list"),
        ("- gpus", "key: value"),
        ("a: 1\nb: [", "line 2"),
        ("format_version: 2", "newer guidecap"),
    ],
)
def test_a_wrong_profile_is_named(submit, train, text, message):
    Path("mine.yaml").write_text(text)
    error = submit("--profile", "mine.yaml", *train).err
    assert "mine.yaml" in error and message in error
    submit("--save-profile", "other")
    assert submit("--profile", "other", "--save-profile", "mine.yaml").code == 1
    assert Path("mine.yaml").read_text() == text


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        (["--gpus", 4], ["trainer.devices=2"], "trainer.devices=2 conflicts"),
        (["--gpus", 0], ["trainer.accelerator=gpu"], "needs --gpus"),
        (["--gpus", 8, "--nodes", 8], [], "batch"),
        (["--gpus", 2, "--tasks", 3], [], "Each GPU gets one task"),
        (["--nodes", 0], [], "--nodes must be at least 1"),
        (["--time", "2h"], [], "12:00:00"),
        (["--time", "5", "--warning", 300], [], "must be shorter than --time"),
        (["--memory", "1.5G"], [], "such as 64G"),
        (["--partition", "a\nb"], [], "not a valid SLURM name"),
        (["--directive", "qos=long"], [], "such as --qos=long"),
        (["--directive=--qos=a\necho"], [], "one line"),
        (["--directive=--qos=a -n4"], [], "Use --gpus or --tasks"),
        (["--image", "absent.sif"], [], "no such file"),
        (["--profile", "absent"], [], "no profile"),
        (["--shards", 2], [], "--shards works only with `submit prepare`"),
        (["--runs-per-gpu", 2], [], "only with `submit study` and `submit agent`"),
        ([], ["out=$GUIDECAP_UNSET/run"], "is not set"),
        ([], ["sed=1"], "Did you mean seed"),
        ([], ["data=absent"], "no such dataset"),
        ([], ["out=a\\b"], "cannot write a log"),
        ([], ["--gpus", 2], "Put it before `train`"),
    ],
)
def test_a_mistake_fails_before_the_queue(submit, train, options, settings, message):
    outcome = submit("--dry-run", *options, *train, *settings)
    assert (outcome.code, outcome.out) == (1, "") and message in outcome.err


def test_the_inner_command_is_checked(submit):
    assert "takes one of" in submit("demo").err
    assert "ENTITY/PROJECT/ID" in submit("agent", "sweep.yaml").err
    assert "--captions" in submit("prepare", "data").err
    assert "Leave out --shards" in submit("--shards", 2, "prepare", "data", "--store-images").err
    assert "absent.json" in submit("prepare", "data", "--captions", "absent.json").err
    assert submit("--dry-run", "--after", 5, "train", "fc", "data=due", "out=run").code == 0


@pytest.mark.parametrize(
    ("time", "warning"), [("4", 60), ("4:00", 60), ("0:04:00", 60), ("0-0:4", 60), ("1-0", 300)]
)
def test_a_short_job_gets_a_short_warning(time, warning):
    assert Resources(time=time).warning_seconds == warning


def test_a_study_that_slurm_takes_only_in_part_is_cancelled(submit, programs, quick, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_CPU_BIND", "mask_cpu:0x1")
    programs(
        sbatch="[ -e seen ] && echo QOSMaxSubmitJobPerUserLimit >&2 && exit 1\n"
        "env | cut -d= -f1 >seen; echo Notice; echo '7;east'",
        scancel='echo "$@" >cancelled',
    )
    outcome = submit("study", "hsg-table1", *quick, "out=out", "seeds=0")
    assert outcome.code == 1 and "QOSMaxSubmitJobPerUserLimit" in outcome.err
    assert Path("cancelled").read_text() == "7\n"
    assert "SLURM_CPU_BIND" not in Path("seen").read_text()


def test_without_sbatch_nothing_is_written(submit, train, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "sbatch is not on the PATH" in submit(*train).err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("changed", [False, True])
def test_a_job_notices_other_code_than_submitted_it(monkeypatch, tmp_path, caplog, changed):
    monkeypatch.setattr(provenance, "EXPERIMENTS", tmp_path / "experiments")
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments" / "preset.yaml").write_text("seed: 0")
    monkeypatch.setenv(provenance.SUBMITTED_CODE, json.dumps(submitted := provenance.code_version()))
    (tmp_path / "experiments" / "preset.yaml").write_text(f"seed: {int(changed)}")
    launch = provenance.describe_launch()
    assert launch["submitted_code"] == submitted
    assert (launch["code"] != submitted) == ("changed since this job was submitted" in caplog.text) == changed


def test_an_export_is_evaluated_without_logs_in_it(submit, scenes_data, tmp_path):
    Path("model").mkdir()
    Path("model/guidecap.json").touch()
    for source in ("model", "hf:team/model"):
        script = submit("--dry-run", "evaluate", source, "--data", scenes_data).out
        assert f"--output={tmp_path}/evaluate-model-%j.log" in script
