import fcntl
import os
import re
import tempfile
from pathlib import Path

import pytest

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
# Under CPU contention, torch's threads spend minutes spinning on each other.
os.environ["OMP_NUM_THREADS"] = "1"

# The ports of these domains lie above Linux's ephemeral range, and the demo uses none of them.
ROS_DOMAIN_IDS = range(215, 232)

# When the environment variable CI is set, a skipped test fails unless its skip message matches one of these patterns.
ALLOWED_SKIP_PATTERNS = (
    # These come only with a ROS installation; the rclpy build on PyPI lacks them.
    r"could not import '(launch|launch_ros|ros2launch|tf2_ros|vision_msgs|moveit_msgs)[.']",
    # CI has no GPU.
    r"no CUDA device",
)


def fail_unlisted_skip(report):
    if not os.environ.get("CI") or not report.skipped or hasattr(report, "wasxfail"):
        return
    _, _, message = report.longrepr
    if not any(re.search(pattern, message) for pattern in ALLOWED_SKIP_PATTERNS):
        report.outcome = "failed"
        report.longrepr = f"{message}\nCI is set, and this skip is not in ALLOWED_SKIP_PATTERNS in test/conftest.py."


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    report = yield
    fail_unlisted_skip(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    report = yield
    fail_unlisted_skip(report)
    return report


@pytest.fixture(scope="session", autouse=True)
def reserve_ros_domain():
    """Set ROS_DOMAIN_ID to a domain that no other pytest process of this user has locked."""
    for domain_id in ROS_DOMAIN_IDS:
        lock_path = Path(tempfile.gettempdir(), f"da_fusion_ros-{os.getuid()}-domain-{domain_id}.lock")
        with lock_path.open("w") as lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            os.environ["ROS_DOMAIN_ID"] = str(domain_id)
            yield
            return
    pytest.fail(f"other pytest processes hold all {len(ROS_DOMAIN_IDS)} ROS domains; lower --numprocesses")


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The directory of real frames that DA_FUSION_DATA names; CONTRIBUTING.md lists its subdirectories."""
    if not os.environ.get("DA_FUSION_DATA"):
        pytest.skip("DA_FUSION_DATA is not set")
    return Path(os.environ["DA_FUSION_DATA"]).resolve()
