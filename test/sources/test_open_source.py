import sys

import pytest

from da_fusion_ros.cli import main
from da_fusion_ros.sources import base


@pytest.fixture(autouse=True)
def zero_retry_interval(monkeypatch):
    monkeypatch.setattr(base, "RETRY_INTERVAL_S", 0)


@pytest.mark.parametrize(("source", "package"), [("realsense", "pyrealsense2"), ("kinect", "pyk4a")])
def test_missing_sdk_error_gives_install_command(monkeypatch, capsys, tmp_path, source, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"da_fusion_ros.sources.{source}", raising=False)
    assert main(["segment", source, "--out", str(tmp_path)]) == 1
    assert f"pip install {package}" in capsys.readouterr().err


def test_missing_libusb_error_gives_install_command(monkeypatch, capsys, tmp_path):
    cause = "libusb-1.0.so.0: cannot open shared object file"
    (tmp_path / "pyrealsense2.py").write_text(f"raise ImportError({cause!r})")
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("pyrealsense2", "da_fusion_ros.sources.realsense"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    assert main(["segment", "realsense", "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert "apt install libusb-1.0-0" in line
