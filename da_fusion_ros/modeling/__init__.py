"""The modules of the DA-Fusion network and its presets. No I/O and no runtimes.

`model.py` connects the blocks of the paper's figure:

- the RGB and depth branches: `backbones.py`
- DS and DC: `deformable_self_attention.py` and `deformable_cross_attention.py`, combined by `fusion.py`
- the pixel decoder: `pixel_decoder.py`, or Mask2Former's in `deformable_pixel_decoder.py`
- the transformer decoder: `mask_decoder.py`, or Mask2Former's in `mask2former_decoder.py`
- the prediction head: `mask_head.py`
"""
