"""Selects the Fast DDS profile for large messages."""

import os
import shutil
from pathlib import Path

from da_fusion_ros.paths import get_package_path

PROFILE_PATH = get_package_path("config/fastdds_large_images.xml")
JAZZY_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
KILTED_PROFILE_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
PROFILE_VARIABLES = (JAZZY_PROFILE_VARIABLE, KILTED_PROFILE_VARIABLE)
SHARED_MEMORY_DIRECTORY = "/dev/shm"
MIN_FREE_SHARED_MEMORY_BYTES = 256 * 2**20
"""The profile takes 64 MiB for each process, which would exhaust the shared memory of a default container."""
DROPPED_PROFILE_PREFIX = "not applied"


def get_profile_variable() -> str:
    """The environment variable that this ROS reads. Kilted renames the library, and warns about Jazzy's variable."""
    library_directories = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    if any((Path(directory) / "libfastdds.so").exists() for directory in library_directories):
        return KILTED_PROFILE_VARIABLE
    return JAZZY_PROFILE_VARIABLE


def get_profile_path() -> str:
    """The profile that this process's environment selects. Empty if there is none."""
    return next(filter(None, map(os.environ.get, PROFILE_VARIABLES)), "")


def get_profile_environment() -> dict[str, str]:
    """The environment that applies the profile. Empty if the user has set a profile, or shared memory is too small."""
    if get_profile_path() or _measure_free_shared_memory() <= MIN_FREE_SHARED_MEMORY_BYTES:
        return {}
    return {get_profile_variable(): str(PROFILE_PATH)}


def describe_dropped_profile() -> str:
    """Why `get_profile_environment` gave no profile, and what to change."""
    return (
        f"{DROPPED_PROFILE_PREFIX}, so large messages may be late or lost: {SHARED_MEMORY_DIRECTORY} has "
        f"{_measure_free_shared_memory() / 2**20:.0f} MiB free, and the profile needs over "
        f"{MIN_FREE_SHARED_MEMORY_BYTES / 2**20:.0f} MiB; give Docker --shm-size=1g, or run fastdds shm clean"
    )


def _measure_free_shared_memory() -> int:
    """In bytes."""
    return shutil.disk_usage(SHARED_MEMORY_DIRECTORY).free if os.path.isdir(SHARED_MEMORY_DIRECTORY) else 0
