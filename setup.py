from glob import glob
from xml.etree import ElementTree

from setuptools import find_packages, setup

manifest = ElementTree.parse("package.xml")
name = manifest.findtext("name")

# .ci/installs runs the tests at these lower bounds. After a change, `make lock` updates requirements/lock.txt.
requirements = [
    "huggingface_hub>=2.4",
    "numpy>=1.26",
    "opencv-python-headless>=4.6",
    "openvino>=2026.5",
    "pillow>=10.2",
    "platformdirs>=4.2",
    "pyyaml>=6.0.1",
    "safetensors>=0.8",
    "scipy>=1.11.4",
    "timm>=1.0.32",
    "torch>=2.11",
    "tqdm>=4.66",
    "transformers>=5.27",
]
extras = {
    "bags": ["rosbags>=0.11.11"],
    "datasets": ["pycocotools>=2.0.8", "pypcd4>=1.4"],
    "export": ["onnx>=1.20", "onnxscript>=0.7"],
    "kinect": ["pyk4a"],
    "realsense": ["pyrealsense2>=2.59"],
    "robot": ["trimesh>=4.6", "yourdfpy>=0.0.60"],
    "sim": ["mujoco>=4.2", "numba>=0.61", "scikit-image>=0.24", "trimesh>=4.5", "vhacdx>=0.1.1"],
    "test": ["hypothesis>=6.98", "pytest>=9.0.2", "pytest-xdist>=3.8"],
    "train": ["numba>=0.61", "pycocotools>=2.0.8", "scikit-image>=0.24", "tensorboard>=2.20", "trimesh>=4.5"],
}
extras["dev"] = [
    *extras["bags"],
    *extras["datasets"],
    *extras["export"],
    *extras["robot"],
    *extras["sim"],
    *extras["test"],
    *extras["train"],
    "pyrealsense2>=2.59; sys_platform == 'linux' and platform_machine == 'x86_64'",
    "import-linter>=2.18",
    "mypy>=2.5",
    "ruff>=0.17",
    "types-PyYAML>=6.0.12",
]

setup(
    name=name,
    version=manifest.findtext("version"),
    description=manifest.findtext("description"),
    license=manifest.findtext("license"),
    packages=find_packages(include=[name, f"{name}.*"]),
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{name}"]),
        (f"share/{name}", ["package.xml"]),
        (f"share/{name}/config", glob("config/*.*")),
        (f"share/{name}/launch", glob("launch/*.*")),
        (f"share/{name}/models", glob("models/*.*")),
        # Plain files, not entry points: their `env python3` finds the user's venv whichever Python ran colcon.
        (f"lib/{name}", glob("scripts/*")),
    ],
    entry_points={"console_scripts": [f"da-fusion = {name}.cli:main"]},
    python_requires=">=3.12",
    install_requires=requirements,
    extras_require=extras,
)
