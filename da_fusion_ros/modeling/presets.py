"""The hyperparameters of the network, and their named presets."""

from dataclasses import dataclass, replace

from da_fusion_ros.masks import MAX_OBJECTS

FUSIONS = ("concat", "ds", "ds+dc")
INPUTS = ("rgbd", "rgb", "depth")
STAGE_COUNT = 4


@dataclass(frozen=True)
class Architecture:
    """Everything needed to build a network. Four-value fields run over the stages at strides 4, 8, 16 and 32."""

    size: tuple[int, int]
    """Width and height of the network's input in pixels; frames are resized to it."""
    backbone: str
    """The timm model of both branches: a Swin or a MobileNet."""
    stage_widths: tuple[int, ...]
    """Channels of each branch at the input of the fusion."""
    attention_heads: tuple[int, ...]
    """Heads of DS and DC. A stage with 0 has neither."""
    head_width: int
    """Channels of one deformable attention head."""
    key_strides: tuple[int, ...]
    """Cells of a stage between two of its deformable keys."""
    width: int
    """Channels of the pixel decoder and the queries."""
    encoder_layers: int
    """Attention layers of the pixel decoder."""
    decoder_layers: int
    mask_width: int
    """Channels of the mask features at stride 4."""
    detail_width: int = 0
    """Channels of the mask features at stride 2. Unused with `mask2former`, whose masks stay at stride 4."""
    pyramid_depth: tuple[int, ...] = (1, 1, 2)
    """Residual convolutions of the feature pyramid at strides 4, 8 and 16."""
    rgb_backbone: str = ""
    """A timm Hiera model whose features are added to the RGB branch's."""
    queries: int = MAX_OBJECTS
    mask2former: bool = False
    """Use Mask2Former's deformable pixel decoder and learned queries instead of a pyramid and anchored queries."""
    inputs: str = "rgbd"
    """One of `INPUTS`."""
    fusion: str = "ds+dc"
    """One of `FUSIONS`."""
    feedback: bool = False
    """Add each stage's fused features to the input of both branches' next stage."""
    views: int = 1
    """Inference averages this many flips of the image, up to 4."""
    second_pass: bool = False
    """Inference runs again on the region of interest that contains the detected objects."""


PRESETS = {
    "fast": Architecture(
        size=(320, 224),
        backbone="mobilenetv4_conv_small.e2400_r224_in1k",
        stage_widths=(32, 64, 96, 128),
        attention_heads=(0, 0, 2, 0),
        head_width=16,
        key_strides=(14, 7, 2, 1),
        width=96,
        encoder_layers=2,
        decoder_layers=2,
        mask_width=24,
        detail_width=8,
        pyramid_depth=(2, 1, 2),
        feedback=True,
    ),
    "paper": Architecture(
        size=(640, 480),
        backbone="swin_tiny_patch4_window7_224.ms_in1k",
        stage_widths=(96, 192, 384, 768),
        attention_heads=(3, 6, 12, 24),
        head_width=32,
        key_strides=(8, 4, 2, 1),
        width=256,
        encoder_layers=6,
        decoder_layers=9,
        mask_width=256,
        queries=100,
        mask2former=True,
    ),
}
ALL_LAYERS = replace(PRESETS["fast"], attention_heads=(1, 1, 2, 4), pyramid_depth=(3, 3, 4))
"""`fast` with DS and DC at every stage, and a deeper pyramid."""
PRESETS["accurate"] = replace(ALL_LAYERS, size=(448, 320), views=4, second_pass=True)
PRESETS["hiera"] = replace(ALL_LAYERS, size=(672, 448), rgb_backbone="sam2_hiera_tiny")
