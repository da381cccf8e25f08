"""Which code is running."""

import hashlib
import json
import logging
import os
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from guidecap.config.built_in import EXPERIMENTS

log = logging.getLogger(__name__)

VERSION = "0.2.0"  # Here, because an editable install's metadata stays as it was when the code changes.
SUBMITTED_CODE = "GUIDECAP_SUBMITTED_CODE"  # Set by a job's script.
ROOT = Path(__file__).parents[2]
PACKAGES = ("guidecap", "callbacks", "lightning_modules", "datamodules", "caption_metrics")
LIBRARIES = ("torch", "pytorch-lightning", "torchmetrics", "timm", "numpy")


def code_version() -> dict[str, str | None]:
    """The digest covers the source as it lies on disk, so it also tells uncommitted edits apart."""
    digest = hashlib.sha256()
    for package in PACKAGES:
        for path in sorted((ROOT / package).rglob("*.py")):
            digest.update(path.relative_to(ROOT).as_posix().encode() + path.read_bytes())
    for path in sorted(EXPERIMENTS.rglob("*.yaml")):
        digest.update(path.relative_to(EXPERIMENTS).as_posix().encode() + path.read_bytes())
    return {"version": VERSION, "commit": _commit(), "digest": digest.hexdigest()[:12]}


def describe_launch() -> dict[str, Any]:
    """Warns if a job is not running the code that submitted it."""
    code, submitted = code_version(), _submitted_code()
    if submitted and submitted["digest"] != code["digest"]:
        log.warning(
            "The code has changed since this job was submitted, from %s to %s. run.json records both.",
            in_words(submitted),
            in_words(code),
        )
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": platform.node(),
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
        "code": code,
        "submitted_code": submitted,
        "python": platform.python_version(),
        "libraries": {name: version(name) for name in LIBRARIES},
    }


def in_words(code: dict[str, str | None]) -> str:
    commit = f"commit {str(code['commit'])[:10]}, " if code["commit"] else ""
    return f"{code['version']} ({commit}digest {code['digest']})"


def _submitted_code() -> dict[str, str | None] | None:
    with suppress(KeyError, ValueError, TypeError):
        code = json.loads(os.environ[SUBMITTED_CODE])
        return {key: code[key] for key in ("version", "commit", "digest")}
    return None


def _commit() -> str | None:
    if (ROOT / ".git").exists():  # An installed copy may lie inside someone else's repository.
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.check_output(
                ["git", "rev-parse", "HEAD"], cwd=ROOT, text=True, stderr=subprocess.DEVNULL, timeout=10
            ).strip()
    return None
