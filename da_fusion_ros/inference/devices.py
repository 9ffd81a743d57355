"""Selects the device, and diagnoses why CUDA is unusable. torch is imported only if a GPU may be used."""

import os
import warnings
from pathlib import Path

from da_fusion_ros.errors import InputError

NVIDIA_DRIVER_PATHS = (
    Path("/dev/nvidiactl"),
    Path("/proc/driver/nvidia"),
    Path("/etc/nv_tegra_release"),  # Jetson
    Path("/usr/lib/wsl/lib/libcuda.so.1"),
)
PCI_DEVICES_DIRECTORY = Path("/sys/bus/pci/devices")
NVIDIA_PCI_VENDOR = "0x10de"
DISPLAY_PCI_CLASS_PREFIX = "0x03"


def select_device(name: str) -> str:
    """Validate "cpu", "cuda" or "cuda:N". "auto" is CUDA if torch reports it as available."""
    if name == "cpu":
        return name
    import torch

    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    device_type, _, index = name.partition(":")
    if not (device_type == "cuda" and (index or "0").isdecimal()):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"device is {name}, but torch finds {torch.cuda.device_count()} CUDA devices; use cpu or auto")
    return name


def has_nvidia_gpu() -> bool:
    """Whether the machine has NVIDIA's driver or an NVIDIA display controller, whatever torch's build is."""
    if any(os.path.exists(path) for path in NVIDIA_DRIVER_PATHS):
        return True
    try:
        return any(
            (directory / "vendor").read_text().strip() == NVIDIA_PCI_VENDOR
            and (directory / "class").read_text().startswith(DISPLAY_PCI_CLASS_PREFIX)
            for directory in PCI_DEVICES_DIRECTORY.iterdir()
        )
    except OSError:
        return False


def diagnose_cuda() -> str:
    """Return, in one line, why torch cannot run a kernel on the default CUDA device, or "" if it can."""
    import torch

    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    # torch reports an old driver and an unsupported architecture as warnings, which name the cause better than errors.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                torch.ones(1, device="cuda").add(1).item()
                return ""
            problem = "torch finds no CUDA device"
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            problem = summarize_error(error)
    if caught:
        return f"{problem} ({summarize_error(caught[0].message)})"
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return f"{problem} (CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r})"
    return problem


def summarize_error(error: Exception | str) -> str:
    """Return the first line of the message; torch's CUDA errors go on with debugging advice."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
