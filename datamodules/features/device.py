"""The device that networks run on, with a warning where a GPU goes unused."""

import logging
import os
import subprocess
from functools import cache

import torch

log = logging.getLogger(__name__)

WHEELS = "https://download.pytorch.org/whl"


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    _warn_of_unused_gpu()
    return torch.device("cpu")


def has_bf16(device: torch.device) -> bool:
    """In hardware: where it is emulated, it is slower than 32 bits."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@cache
def _warn_of_unused_gpu() -> None:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):  # Hidden on purpose
        return
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap,name", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
        driver, capability, name = answer.splitlines()[0].split(", ", 2)
        # CUDA 13, the default wheel's, needs driver 580 and leaves out GPUs before Turing, such as the V100.
        cuda = "12.6" if int(driver.partition(".")[0]) < 580 or float(capability) < 7.5 else "13.0"
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return
    index = f"{WHEELS}/cu{cuda.replace('.', '')}"
    mend = (
        "The wheel fits it, so check CUDA_VISIBLE_DEVICES and that the job was given a GPU."
        if (torch.version.cuda or "")[:2] == cuda[:2]
        else f"Install one that can: pip install --force-reinstall torch torchvision --index-url {index}"
    )
    log.warning(
        "Using the CPU: torch %s cannot use the %s with driver %s. %s", torch.__version__, name, driver, mend
    )
