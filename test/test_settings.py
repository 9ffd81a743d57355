import argparse
import subprocess
import sys
from dataclasses import dataclass

import pytest

from da_fusion_ros.errors import InputError
from da_fusion_ros.settings import Settings, Volume, declare_setting


@dataclass(frozen=True)
class ExtendedSettings(Settings):
    mode: str = declare_setting("fast", "100 % optional", choices=("fast", "slow"))


def test_options_are_derived_from_declarations():
    parser = argparse.ArgumentParser()
    ExtendedSettings.add_options(parser)
    assert ExtendedSettings.from_options(parser.parse_args([])) == ExtendedSettings()
    parsed = parser.parse_args(["--max-depth", "2", "--normals", "--mode", "slow"])
    assert ExtendedSettings.from_options(parsed) == ExtendedSettings(max_depth=2.0, normals=True, mode="slow")
    assert Settings.from_options(parsed) == Settings(max_depth=2.0, normals=True)
    assert "100 % optional" in " ".join(parser.format_help().split())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"score_threshold": 1.5}, "score_threshold must be between 0.0 and 1.0, not 1.5"),
        ({"max_depth": float("nan")}, "max_depth must be between"),
        ({"threads": 1.5}, "threads must be of type int"),
        ({"threads": True}, "threads must be of type int"),
        ({"mode": "other"}, "one of fast, slow"),
        ({"min_depth": 2, "max_depth": 1}, "less than max_depth"),
        ({"min_size": 0.2, "max_size": 0.1}, "less than max_size"),
        ({"workspace": "base 0 1 0 1"}, "workspace must be"),
        ({"workspace": "0 1 0 1 0 1 2"}, "workspace must be"),
        ({"excluded": "tool0 0 1 1 0 0 1"}, "excluded is empty: y runs from 1.0 to 0.0"),
        ({"workspace": "base 310 690 -290 290 -20 350"}, "millimetres; .* 'base 0.31 0.69 -0.29 0.29 -0.02 0.35'"),
        ({"workspace": "-300 300 -200 200 0 inf"}, "workspace .* millimetres"),
        ({"workspace": "-100 100 -100 100 100 1000"}, "workspace .* millimetres"),
        ({"excluded": "0 1 0 1 0 1; tool0 -80 80 -50 50 0 100"}, "excluded 'tool0 .* millimetres"),
        ({"approach": "base 0 1"}, "approach must be"),
        ({"approach": "0 0 0"}, "approach must be a finite, non-zero vector"),
        ({"cup_diameter": 30}, "cup_diameter must be between"),
    ],
)
def test_invalid_value_error_names_the_constraint(values, message):
    with pytest.raises(InputError, match=message):
        ExtendedSettings(**values)


@pytest.mark.parametrize(
    "workspace",
    [
        "-inf inf -inf inf 0 inf",
        "-1000 1000 -1000 1000 0 1000",
        "-10 10 -10 10 0 20",
        "-1e6 1e6 -1e6 1e6 0 1e6",
        "-500 500 -500 500 0.02 500",
        "-500 500 -500 500 0 2",
        "map 310 311 -290 -289 0 1",
    ],
)
def test_open_and_distant_limits_are_accepted(workspace):
    assert len(Settings(workspace=workspace).parse_volumes()[0]) == 1


def test_groups_share_the_option_of_a_common_setting():
    parser = argparse.ArgumentParser()
    Settings.add_options(parser, only=["depth_scale"])
    ExtendedSettings.add_options(parser)
    assert ExtendedSettings.from_options(parser.parse_args(["--depth-scale", "0.0001"])).depth_scale == 0.0001


def test_approach_frame_is_required_only_with_a_gripper():
    assert Settings(approach="base 2 0 0").frames == []
    assert Settings(approach="base 2 0 0", gripper="suction").frames == ["base"]
    assert Settings(approach="base 2 0 0").parse_approach().vector == (1, 0, 0)


def test_only_live_settings_change_at_run_time():
    assert Settings().with_changes(max_depth=1, model="auto").max_depth == 1.0
    with pytest.raises(InputError, match="start-up"):
        Settings().with_changes(device="cpu")
    with pytest.raises(InputError, match="no setting 'depth'"):
        Settings().with_changes(depth=1)


def test_frames_lists_the_frames_of_all_volumes():
    settings = Settings(workspace="-1, 1, -2, 2, 0, inf", excluded="tool0 0 1 0 1 0 1; arm 0 1 0 1 0 1;")
    assert settings.parse_volumes()[0] == [Volume("", (-1, -2, 0), (1, 2, float("inf")))]
    assert settings.frames == ["arm", "tool0"]


def test_exports_other_than_segmenter_do_not_import_torch():
    code = "import sys; from da_fusion_ros import Cloud, Intrinsics, Settings, Tracker; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
