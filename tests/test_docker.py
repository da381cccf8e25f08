"""What can be checked of the images without building them."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from caption_metrics import spice

ROOT = Path(__file__).parent.parent
DOCKER = ROOT / "docker"
DOCKERFILE, DEFINITION = ((DOCKER / name).read_text() for name in ("Dockerfile", "guidecap.def"))
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SOURCE = ["pyproject.toml", "constraints.txt", "README.md", "LICENSE", "docker"]
SOURCE += PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
SOURCE += PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
NOBODY = 65534

COMMANDS_IN_ONE_PROCESS = """
import json, sys
from guidecap import cli

assert cli.__file__.startswith(sys.argv[1]), cli.__file__
for command in json.loads(sys.argv[2]):
    try:
        cli.main(command)
    except SystemExit as stop:
        assert not stop.code, (command, stop.code)
"""


def run(*command, **options):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("linter", [["dockerfile-utils", "lint"], ["hadolint"]], ids=lambda words: words[0])
def test_the_dockerfile_passes_its_linter(linter):
    assert run(*linter, DOCKER / "Dockerfile").stdout.strip() == ""


def test_the_shell_lines_of_both_images_pass_shellcheck():
    lines = re.findall(r"^RUN (?:--mount=\S+ )?(.*)", DOCKERFILE.replace("\\\n", ""), re.MULTILINE)
    sections = re.findall(r"^%(?:post|environment|runscript|test)\n((?: .*\n)+)", DEFINITION, re.MULTILINE)
    assert lines and len(sections) == 4
    for script in ["\n".join(lines), *sections]:
        run("shellcheck", "--shell=sh", "-", input=script)


def test_both_images_take_the_same_bases_and_all_of_the_source():
    bases = re.findall(r"^FROM (\S+)", DOCKERFILE, re.MULTILINE)
    assert bases == re.findall(r"^From: (\S+)", DEFINITION, re.MULTILINE)
    assert int(re.match(r"eclipse-temurin:(\d+)", bases[0])[1]) <= spice.NEWEST_JAVA
    assert re.findall(r"^ +(\S+) /source/\1$", DEFINITION, re.MULTILINE) == SOURCE
    assert re.findall(r"^!(.+)", (DOCKER / "Dockerfile.dockerignore").read_text(), re.MULTILINE) == SOURCE


def test_both_images_install_the_locked_versions_of_every_extra_for_users():
    extras = ",".join(sorted(PROJECT["project"]["optional-dependencies"].keys() - {"dev", "docs"}))
    for recipe in (DOCKERFILE, DEFINITION):
        installs = re.findall(r"pip install .*", recipe)
        assert all(re.search(r"--constraint \S+/constraints.txt ", line) for line in installs)
        assert f'"/source[{extras}]"' in installs[-1]


def test_the_build_puts_spices_jars_where_guidecap_looks(tmp_path):
    script = runpy.run_path(str(DOCKER / "fetch_spice.py"))
    assert script["ARCHIVE"] == spice.CORENLP_ARCHIVE
    with zipfile.ZipFile(tmp_path / "corenlp.zip", "w") as archive:
        for name in (*spice.CORENLP_JARS, "other.jar"):
            archive.writestr(f"stanford-corenlp-full-2015-12-09/{name}", name)
    script["fetch"](tmp_path / "spice", (tmp_path / "corenlp.zip").as_uri())
    found = {path.name: path.read_text() for path in (tmp_path / "spice").iterdir()}
    assert found == {name: name for name in spice.CORENLP_JARS}
    for recipe in (DOCKERFILE, DEFINITION):
        assert f"{spice.FOLDER_VARIABLE}=/opt/spice" in recipe and "fetch_spice.py /opt/spice" in recipe


@pytest.fixture
def public_folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.mark.slow
def test_an_ordinary_user_runs_a_read_only_install(scenes_data, quick, public_folder, tmp_path):
    """As in a container: the package, its libraries, the data and the home folder are all read-only."""
    namespaces = ["unshare", "--mount", "--net"]
    if os.geteuid() or not shutil.which("setpriv") or subprocess.run([*namespaces, "true"]).returncode:
        pytest.skip("needs root, setpriv, and the right to make namespaces")
    for name in SOURCE:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    install, work, home = (public_folder / name for name in ("install", "work", "home"))
    run(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", install, tmp_path)
    work.mkdir()
    home.mkdir()
    os.chown(work, NOBODY, NOBODY)
    sources = {"python": sys.base_prefix, "libraries": sysconfig.get_path("purelib"), "install": install}
    sources |= {"scenes": shutil.copytree(scenes_data.parent, public_folder / "scenes"), "home": home}
    mounts = []
    for name, source in sources.items():
        (public_folder / name).mkdir(exist_ok=True)
        (public_folder / name).chmod(0o755)
        mounts.append(shlex.join(["mount", "--bind", "-o", "ro", str(source), str(public_folder / name)]))

    inputs = ["--captions", "../scenes/captions.json", "--images", "../scenes/images"]
    settings = [*quick, "data=../scenes/data", "wandb.mode=auto", "wandb.checkpoints=true"]
    commands = [
        ["prepare", "data", *inputs, "--backbone", "pixels"],
        ["submit", "--dry-run", "study", "hsg-table1", *settings, "out=study"],
        ["train", "fc-hsg", *settings, "out=run"],
        ["evaluate", "run", "--metrics", "bleu,cider"],
        ["caption", "run", "../scenes/images/val-0048.png"],
        ["report", "run", "--images", "../scenes/images", "--out", "report.html"],
    ]
    python = (
        public_folder / "python" / Path(sys.executable).resolve().relative_to(Path(sys.base_prefix).resolve())
    )
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    program = [*user, str(python), "-c", COMMANDS_IN_ONE_PROCESS, str(install), json.dumps(commands)]
    variables = {
        "PATH": "/usr/sbin:/usr/bin:/bin",
        "HOME": str(home),
        "PYTHONPATH": f"{install}:{public_folder / 'libraries'}",
        "LD_LIBRARY_PATH": str(public_folder / "python" / "lib"),
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "OMP_NUM_THREADS": "1",
    }
    done = run(*namespaces, "sh", "-ec", "\n".join([*mounts, shlex.join(program)]), cwd=work, env=variables)
    # Matplotlib says that it is using a temporary folder for its settings, and works.
    lines = [line for line in done.stderr.splitlines() if "matplotlib" not in line]
    assert not [
        line for line in lines if re.search("W&B failed|did not reach W&B|Read-only|denied|Traceback", line)
    ]
    assert "#SBATCH" in done.stdout and "CIDEr" in done.stdout
    assert (work / "report.html").stat().st_uid == NOBODY
    sent = json.loads((work / "run/wandb/ledger.json").read_text())
    assert "test/CIDEr" in sent["scores"] and "self_critical" in sent["checkpoints"]
