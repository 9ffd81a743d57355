"""`NodeSettings`, the parameter files and the manual's parameter table. Run this file to regenerate that table."""

import re
from pathlib import Path

import pytest
import yaml

from da_fusion_ros.errors import InputError
from da_fusion_ros.ros.settings import HandEye, NodeSettings

REPOSITORY_ROOT = Path(__file__).parents[2]
MANUAL_PATH = REPOSITORY_ROOT / "docs/topics.md"
TABLE_PATTERN = re.compile(r"^\| Parameter \|.*?\n(?!\|)", re.MULTILINE | re.DOTALL)


def format_parameter_row(setting):
    default = str(setting.default).lower() if isinstance(setting.default, bool) else str(setting.default)
    cells = [
        f"`{setting.name}`",
        f"`{default}`" if default else "",
        "{} to {}".format(*setting.range) if setting.range else ", ".join(setting.choices),
        "yes" if setting.live else "",
        setting.description,
    ]
    return f"| {' | '.join(cells)} |\n"


def format_parameter_table():
    header = "| Parameter | Default | Allowed | Live | Meaning |\n|---|---|---|---|---|\n"
    return header + "".join(format_parameter_row(setting) for setting in NodeSettings.get_declarations())


def test_manual_lists_every_parameter_as_declared():
    assert TABLE_PATTERN.search(MANUAL_PATH.read_text())[0] == format_parameter_table()


@pytest.mark.parametrize("name", ["da_fusion", "kinect_over_bin", "d435_on_wrist"])
def test_parameter_file_is_valid(name):
    values = yaml.safe_load((REPOSITORY_ROOT / f"config/{name}.yaml").read_text())["/**"]["ros__parameters"]
    assert set(NodeSettings(**values).frames) <= {"base_link", "upper_arm_link", "forearm_link", "tool0"}


@pytest.mark.parametrize(
    ("name", "expected"), [("kinect_over_bin", "base_link 0 0 -1"), ("d435_on_wrist", "base_link 1 0 0")]
)
def test_cell_configuration_approaches_through_container_opening(name, expected):
    values = yaml.safe_load((REPOSITORY_ROOT / f"config/{name}.yaml").read_text())["/**"]["ros__parameters"]
    assert NodeSettings(**values, gripper="suction").approach == expected


def test_hand_eye_accepts_optional_child_frame():
    assert HandEye.parse("tool0 link 1, 2, 3, 0, 0, 0, 1") == HandEye("tool0", "link", (1, 2, 3), (0, 0, 0, 1))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("tool0 0 0 0 0 0 0", "PARENT"),
        ("tool0 1 0 0 0 0 0 0 1", "PARENT"),
        ("tool0 nan 0 0 0 0 0 1", "PARENT"),
        ("tool0 0 0 0 0 0 1 1", "length 1"),
        ("tool0 30 -60 40 0 0 0 1", "in metres"),
    ],
)
def test_malformed_hand_eye_is_rejected(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        NodeSettings(hand_eye=text)


if __name__ == "__main__":
    MANUAL_PATH.write_text(TABLE_PATTERN.sub(lambda _: format_parameter_table(), MANUAL_PATH.read_text()))
