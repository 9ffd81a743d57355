"""A run's initial weights: from a checkpoint, possibly of another preset, and from published encoders."""

from dataclasses import replace

from safetensors.torch import load_file

from da_fusion_ros.errors import DaFusionError, InputError
from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.sam import find_model_directory
from da_fusion_ros.inference.splitting import SAM2_REPOSITORY
from da_fusion_ros.inference.weights import load_network
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.modeling.presets import PRESETS, Architecture

NEW_LAYER_GAIN = 0.08
"""Of an added pyramid layer's norm: small, so that the masks hardly change, but not 0, where a ReLU has no gradient."""
SAM2_PREFIX = "vision_encoder.backbone."
SAM2_TO_TIMM_NAMES = {"projection": "proj", "layer_norm": "norm", "mlp.proj_in": "mlp.fc1", "mlp.proj_out": "mlp.fc2"}


def build_initial_network(architecture: Architecture, pretrained: bool) -> DAFusion:
    """Build a network. With `pretrained`, its branches start from published weights, which are downloaded."""
    network = DAFusion(architecture, pretrained=pretrained)
    if pretrained and network.rgb_encoder:
        load_sam2_encoder(network)
    return network


def load_pretrained_weights(checkpoint: Checkpoint, preset_name: str, pretrained: bool = True) -> DAFusion:
    """Return the checkpoint's network as the named preset, or unchanged for "auto".

    The preset may have another input size, and more or fewer layers. With `pretrained`, an added encoder is SAM 2.1's.
    """
    source = checkpoint.architecture
    preset = PRESETS.get(preset_name, source)
    if preset == source:
        return load_network(checkpoint)
    network = DAFusion(preset, checkpoint.hha)
    extended = replace(
        source,
        size=preset.size,
        views=preset.views,
        second_pass=preset.second_pass,
        attention_heads=preset.attention_heads,
        pyramid_depth=preset.pyramid_depth,
        feedback=source.feedback or preset.feedback,
        rgb_backbone=source.rgb_backbone or preset.rgb_backbone,
    )
    head_pairs = zip(source.attention_heads, preset.attention_heads, strict=True)
    if extended != preset or any(old and new and old != new for old, new in head_pairs):
        raise InputError(f"the weights of {checkpoint.path} do not fit the preset {preset_name}; leave --preset out")
    for name in network.load_state_dict(load_network(checkpoint).state_dict(), strict=False).missing_keys:
        if ".refine." in name and name.endswith(".1.weight"):
            network.get_parameter(name).data.fill_(NEW_LAYER_GAIN)
    if pretrained and preset.rgb_backbone != source.rgb_backbone:
        load_sam2_encoder(network)
    return network


def load_sam2_encoder(network: DAFusion) -> None:
    """Download SAM 2.1's image encoder, and load it into the network's `rgb_encoder`."""
    try:
        path = find_model_directory(SAM2_REPOSITORY) / "model.safetensors"
    except Exception as error:  # The hub's HTTP client raises its own types.
        raise DaFusionError(f"cannot download {SAM2_REPOSITORY} from huggingface.co: {error}") from error
    weights = {}
    for name, value in load_file(path).items():
        if name.startswith(SAM2_PREFIX):
            for published, timm_name in SAM2_TO_TIMM_NAMES.items():
                name = name.replace(published, timm_name)
            weights[name.removeprefix(SAM2_PREFIX)] = value
    network.get_submodule("rgb_encoder.transformer").load_state_dict(weights)
