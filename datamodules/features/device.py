"""The device that networks run on, with a warning where a GPU goes unused."""

import logging
import os
import subprocess
from functools import cache

import torch

from caption_metrics.gpu import has_kernels

log = logging.getLogger(__name__)

WHEELS = "https://download.pytorch.org/whl"


def best_device() -> torch.device:
    if torch.cuda.is_available() and has_kernels(0):
        return torch.device("cuda")
    _warn_of_unused_gpu()
    return torch.device("cpu")


def has_bf16(device: torch.device) -> bool:
    """In hardware: where it is emulated, it is slower than 32 bits."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def missing_kernels(gpu: int) -> str:
    """What to tell the owner of a GPU that fails `has_kernels`."""
    major, minor = torch.cuda.get_device_capability(gpu)
    driver = found[0] if (found := _first_gpu()) else None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(gpu)}. "
        + _how_to_install(_fitting_cuda(major + minor / 10, driver))
    )


@cache
def _warn_of_unused_gpu() -> None:
    if torch.cuda.is_available():
        log.warning("Using the CPU: %s", missing_kernels(0))
        return
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    if hidden or not (found := _first_gpu()):
        return
    driver, capability, name = found
    cuda = _fitting_cuda(capability, driver)
    fix = (
        "This build of torch supports that GPU, so check CUDA_VISIBLE_DEVICES and that the job was given a "
        "GPU."
        if (torch.version.cuda or "")[:2] == cuda[:2]
        else _how_to_install(cuda)
    )
    log.warning(
        "Using the CPU: torch %s cannot use the %s with driver %s. %s", torch.__version__, name, driver, fix
    )


def _first_gpu() -> tuple[int, float, str] | None:
    """The driver's major version, and the GPU's compute capability and name."""
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap,name", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
        driver, capability, name = answer.splitlines()[0].split(", ", 2)
        return int(driver.partition(".")[0]), float(capability), name
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None


def _fitting_cuda(capability: float, driver: int | None) -> str:
    """CUDA 13, the default wheel's, needs driver 580 and leaves out GPUs before Turing, such as the V100."""
    if capability >= 7.5 and (driver is None or driver >= 580):
        return "13.0"
    return "12.8" if capability >= 10 else "12.6"  # 12.6 has no kernels for Blackwell.


def _how_to_install(cuda: str) -> str:
    index = f"{WHEELS}/cu{cuda.replace('.', '')}"
    return f"Install a compatible build: pip install --force-reinstall torch torchvision --index-url {index}"
