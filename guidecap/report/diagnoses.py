"""What `guidecap diagnose` says of each system."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from guidecap.errors import ExperimentError
from guidecap.evaluation.systems import System

log = logging.getLogger(__name__)


def diagnoses(systems: Sequence[System], data: Path | None) -> dict[int, dict[str, Any]]:
    """By each system's place. Its first run stands for it, and only a run has one."""
    found = {}
    for place, system in enumerate(systems):
        run = system.runs[0]
        if not run.source.is_run:
            continue
        # These import torch, which results files do not need.
        from guidecap.evaluation.diagnosis import diagnose
        from guidecap.evaluation.loading import load_model

        log.info(f"Diagnosing {run.source}")
        model = load_model(run.source.path, run.stage)
        moved = data and Dataset(data).manifest.fingerprint == model.header.fingerprint
        try:
            parts = diagnose(model, data if moved else None, run=run.source.path)
            findings = [finding for part in parts.values() for finding in part.findings]
        except (DataError, ExperimentError) as error:
            log.warning(f"No diagnosis: {error}")
            findings = [f"No diagnosis: {error}"]
        found[place] = {"seed": run.seed, "findings": findings}
    return found
