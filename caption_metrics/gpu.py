"""Whether torch can use a GPU. It lives in the lowest package, because CLIPScore asks too."""

import re

import torch


def has_kernels(gpu: int) -> bool:
    """`is_available` asks only the driver, so it is also true for a GPU that this torch was not built for."""
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # ROCm
        return True
    capability = torch.cuda.get_device_capability(gpu)
    # Machine code runs on later GPUs of its own generation. PTX ("compute") is compiled for any later one.
    return any(
        divmod(int(target), 10) <= capability and (kind == "compute" or int(target) // 10 == capability[0])
        for kind, target in built
    )
