"""Locate the package's data files."""

from pathlib import Path


def get_package_path(relative: str | Path) -> Path:
    """Return the path of a file under `models/`, `config/` or `launch/`, in a checkout or a pip or colcon install."""
    parents = Path(__file__).resolve().parents
    roots = [parents[1], *(prefix / "share" / "da_fusion_ros" for prefix in parents)]
    return next((root for root in roots if (root / "package.xml").is_file()), roots[0]) / relative
