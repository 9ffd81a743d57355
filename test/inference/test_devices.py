import warnings

import pytest
import torch

from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.inference import devices, predictor, sam
from da_fusion_ros.inference.predictor import Predictor


@pytest.fixture(autouse=True)
def gpu_without_free_memory(monkeypatch):
    """Simulate an NVIDIA GPU on which no runtime starts. No model is loaded."""

    def build_runtime(name, checkpoint, device, threads):
        if device == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory.\nSee the documentation.")

    monkeypatch.setattr(predictor, "build_runtime", build_runtime)
    monkeypatch.setattr(sam, "Sam", lambda *_: None)
    monkeypatch.setattr(predictor, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.zeros(*shape))


def assert_cpu_fallback(caplog, reason):
    result = Predictor()
    assert (result.device, result.model_name) == ("cpu", "fast")
    assert reason in result.device_reason
    (message,) = caplog.messages
    assert result.device_reason in message
    assert "\n" not in message


def test_auto_uses_eager_torch_on_a_working_gpu(monkeypatch, caplog):
    monkeypatch.setattr(predictor, "build_runtime", lambda *_: None)
    result = Predictor()
    assert (result.device, result.runtime, result.model_name) == ("cuda", "torch", "accurate")
    assert not result.device_reason
    assert not caplog.messages


def test_auto_falls_back_when_out_of_memory(caplog):
    assert_cpu_fallback(caplog, "CUDA out of memory")


def test_auto_falls_back_with_a_cpu_build_of_torch(monkeypatch, caplog):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert_cpu_fallback(caplog, "built without CUDA")


def test_auto_falls_back_with_an_old_driver(monkeypatch, caplog):
    def is_available():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    assert_cpu_fallback(caplog, "too old")


def test_auto_falls_back_on_an_unsupported_architecture(monkeypatch, caplog):
    def launch_kernel(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider")

    monkeypatch.setattr(torch, "ones", launch_kernel)
    assert_cpu_fallback(caplog, "no kernel image")


def test_auto_gives_a_reason_but_no_warning_without_a_gpu(monkeypatch, caplog):
    monkeypatch.setattr(predictor, "has_nvidia_gpu", lambda: False)
    assert Predictor().device_reason == "no NVIDIA GPU was found"
    assert not caplog.messages


def test_auto_selects_the_cpu_for_a_cpu_runtime():
    result = Predictor(runtime="openvino")
    assert (result.device, result.device_reason) == ("cpu", "the runtime openvino runs only on the CPU")


def test_an_explicit_device_never_falls_back():
    assert not Predictor(device="cpu").device_reason
    with pytest.raises(DaFusionError, match=r"failed to start on cuda: CUDA out of memory\.$"):
        Predictor(device="cuda")


@pytest.mark.parametrize(("vendor", "expected"), [("0x10de", True), ("0x8086", False)])
def test_a_gpu_without_a_driver_is_detected_by_its_pci_vendor(monkeypatch, tmp_path, vendor, expected):
    directory = tmp_path / "0000:01:00.0"
    directory.mkdir()
    (directory / "vendor").write_text(f"{vendor}\n")
    (directory / "class").write_text("0x030000\n")
    monkeypatch.setattr(devices, "NVIDIA_DRIVER_PATHS", ())
    monkeypatch.setattr(devices, "PCI_DEVICES_DIRECTORY", tmp_path)
    assert devices.has_nvidia_gpu() == expected
