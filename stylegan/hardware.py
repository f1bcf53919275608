"""The accelerators that a machine has, whether or not JAX can use them.

`make setup` runs this before anything is installed, to learn which build of JAX to take.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE, _TPUS = 0x1AE0, {0x27, 0x56, 0x5E, 0x62, 0x63, 0x6F, 0x76, 0x7C, 0x83}  # PCI ids, as JAX lists them
_WSL_TOOLS = "/usr/lib/wsl/lib"  # WSL2 leaves it off the PATH of root, and of an SSH session.
_CUDA13_DRIVER, _CUDA13_CAPABILITY = (580,), (7, 5)  # the lowest that CUDA 13 supports


class Gpu(NamedTuple):
    name: str
    driver: str
    capability: str

    @property
    def takes_cuda13(self) -> bool:
        driver, capability = (tuple(map(int, re.findall(r"\d+", text))) for text in (self.driver, self.capability))
        return driver >= _CUDA13_DRIVER and capability >= _CUDA13_CAPABILITY


def nvidia_smi() -> str | None:
    """The path of `nvidia-smi`, or None if it is not installed."""
    return shutil.which("nvidia-smi", path=os.pathsep.join([*os.get_exec_path(), _WSL_TOOLS]))


def nvidia_gpus() -> list[Gpu]:
    """The GPUs that `nvidia-smi` reports. The list is empty if the driver is missing or does not answer."""
    query = [nvidia_smi() or "nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [Gpu(*line.rsplit(", ", 2)) for line in listing.splitlines() if line.count(", ") >= 2]


def has_tpu() -> bool:
    def ids(device: Path) -> list[int]:
        return [int((device / name).read_text(), 16) for name in ("vendor", "device")]

    return any(vendor == _GOOGLE and model in _TPUS for vendor, model in map(ids, _PCI_DEVICES.glob("*")))


def jax_build() -> str:
    """The build of JAX for this machine: cuda13, cuda12, tpu or cpu. Each names a file in requirements/."""
    if gpus := nvidia_gpus():
        return "cuda13" if all(gpu.takes_cuda13 for gpu in gpus) else "cuda12"
    return "tpu" if has_tpu() else "cpu"


if __name__ == "__main__":
    print(jax_build())
