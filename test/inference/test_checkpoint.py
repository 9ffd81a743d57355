import json
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from da_fusion_ros.errors import CheckpointError
from da_fusion_ros.geometry.hha_settings import HHASettings
from da_fusion_ros.inference.checkpoint import FORMAT_VERSION, Checkpoint
from da_fusion_ros.inference.weights import load_network, save_checkpoint
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.modeling.presets import PRESETS


@pytest.fixture(scope="module")
def network():
    return DAFusion(replace(PRESETS["accurate"], size=(160, 128), fusion="ds"), HHASettings(height_unit=0.02))


@pytest.fixture
def path(network, tmp_path):
    save_checkpoint(network, tmp_path / "model.safetensors", {"samples": 7})
    return tmp_path / "model.safetensors"


def rewrite_header(path, change):
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["da_fusion"])
    change(header)
    save_file({name: value.clone() for name, value in load_file(path).items()}, path, {"da_fusion": json.dumps(header)})


def test_a_checkpoint_stores_its_architecture_hha_settings_and_weights(network, path):
    checkpoint = Checkpoint.open(path)
    loaded = load_network(checkpoint)
    assert (loaded.architecture, loaded.hha.settings) == (network.architecture, network.hha.settings)
    assert checkpoint.training == {"samples": 7}
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
        lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    ],
)
def test_a_corrupt_file_gives_a_one_line_error(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CheckpointError, match=r"^[^\n]*corrupt[^\n]*$"):
        Checkpoint.open(path)


def test_other_files_are_refused_and_never_unpickled(network, tmp_path):
    torch.save(network.state_dict(), tmp_path / "pickle.pt")
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign.safetensors")
    for name in ("pickle.pt", "foreign.safetensors"):
        with pytest.raises(CheckpointError, match="not a DA-Fusion checkpoint"):
            Checkpoint.open(tmp_path / name)
    with pytest.raises(CheckpointError, match="no weights at"):
        Checkpoint.open(tmp_path / "absent.safetensors")


def convert_to_format_3(header):
    header["format"] = 3
    header["architecture"]["pyramid_depth"] = header["architecture"]["pyramid_depth"][0]


def convert_to_format_2(header, context=""):
    convert_to_format_3(header)
    header["format"] = 2
    header["architecture"]["context"] = context
    del header["architecture"]["rgb_backbone"]


@pytest.mark.parametrize("convert_header", [convert_to_format_2, convert_to_format_3])
def test_earlier_formats_are_migrated(path, convert_header):
    expected = load_network(Checkpoint.open(path))
    rewrite_header(path, convert_header)
    migrated = load_network(Checkpoint.open(path))
    assert migrated.architecture == expected.architecture
    torch.testing.assert_close(migrated.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_format_2_with_a_context_is_rejected_with_a_replacement(path):
    rewrite_header(path, lambda header: convert_to_format_2(header, context="vit_small_patch14_dinov2.lvd142m"))
    with pytest.raises(CheckpointError, match=r"large, which was removed; use the model accurate$"):
        Checkpoint.open(path)


def test_format_1_is_rejected(path):
    rewrite_header(path, lambda header: header.update(format=1))
    with pytest.raises(CheckpointError, match="has format 1, which is not supported"):
        Checkpoint.open(path)


def test_a_newer_format_is_rejected(path):
    rewrite_header(path, lambda header: header.update(format=FORMAT_VERSION + 1))
    with pytest.raises(CheckpointError, match="newer release"):
        Checkpoint.open(path)


def test_a_checkpoint_cannot_name_a_backbone_to_download(path):
    rewrite_header(path, lambda header: header["architecture"].update(backbone="local-dir:elsewhere"))
    with pytest.raises(CheckpointError, match="not one of timm's own"):
        load_network(Checkpoint.open(path))


def test_weights_that_are_not_finite_never_replace_good_ones(path):
    broken = load_network(Checkpoint.open(path))
    before = path.read_bytes()
    next(broken.parameters()).data.fill_(torch.nan)
    with pytest.raises(CheckpointError, match="not finite"):
        save_checkpoint(broken, path, {})
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["fast", "accurate"])
def test_shipped_weights_are_their_preset_and_under_40_mb(name):
    path = Checkpoint.open(name).path
    assert load_network(Checkpoint.open(path)).architecture == PRESETS[name]
    assert path.stat().st_size < 40e6


def test_the_hiera_preset_fits_in_40_mb_with_an_int8_transformer(tmp_path):
    network = DAFusion(PRESETS["hiera"])
    path = tmp_path / "hiera.safetensors"
    for weight in network.rgb_encoder.transformer.parameters():
        if weight.ndim == 2:
            weight.data.clamp_(-0.12, 0.12)  # An outlier from timm's initializer would coarsen its int8 group.
    save_checkpoint(network, path, {})
    assert path.stat().st_size < 40e6
    torch.testing.assert_close(
        load_network(Checkpoint.open(path)).state_dict(), network.state_dict(), rtol=1e-3, atol=5e-4
    )


def test_a_backbone_that_cannot_run_by_stages_is_rejected(path):
    rewrite_header(path, lambda header: header["architecture"].update(backbone="resnet10t"))
    with pytest.raises(CheckpointError, match="resnet10t, is neither"):
        load_network(Checkpoint.open(path))
