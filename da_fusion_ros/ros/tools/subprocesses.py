"""Runs `da-fusion` commands as subprocesses on a private ROS domain, for the demo, the tests and the benchmarks."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

DA_FUSION_COMMAND = (sys.executable, "-m", "da_fusion_ros")
"""`da-fusion` in this interpreter, independent of PATH."""
PRIVATE_DOMAIN_IDS = range(20, 100)
STARTUP_TIMEOUT_S = 600.0
"""The wait for a new node. Its first start converts the model for OpenVINO, which takes up to two minutes."""
STOP_TIMEOUT_S = 20.0


def isolate_ros_domain() -> None:
    """Restrict this process and its subprocesses to loopback and to a private domain, so that they reach no robot."""
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(name, None)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["ROS_DOMAIN_ID"] = str(PRIVATE_DOMAIN_IDS[os.getpid() % len(PRIVATE_DOMAIN_IDS)])


def build_parameter_arguments(**parameters: object) -> list[str]:
    """The command-line arguments that set ROS parameters: `--ros-args -p NAME:=VALUE ...`."""
    arguments = ["--ros-args"]
    for name, value in parameters.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        arguments += ["-p", f"{name}:={text}"]
    return arguments


@contextmanager
def start_process(*command: object, **popen_options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process. On exit, send it SIGINT, and kill it if it still runs after `STOP_TIMEOUT_S`."""
    with subprocess.Popen([str(argument) for argument in command], **popen_options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
