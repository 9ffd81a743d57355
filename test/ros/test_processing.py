import gc
import weakref
from types import SimpleNamespace

import numpy as np
from samples import make_frame

from da_fusion_ros.errors import DisconnectedFramesError
from da_fusion_ros.masks import Masks
from da_fusion_ros.ros.processing import process_frame
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.scene.analysis import build_segmentation


def test_a_failed_lookup_does_not_keep_the_frame_in_a_reference_cycle():
    settings = NodeSettings(target_frame="base_link")

    def segment_frame(frame, gravity, poses):
        masks = Masks(frame.labels, np.float32([0.9, 0.9]), np.float32([0, 0, -1, 0.8]))
        return build_segmentation(frame, masks, settings)

    def lookup_pose(frame_id):
        raise DisconnectedFramesError(f"no transform to {frame_id}")

    frame = make_frame()
    reference = weakref.ref(frame)
    gc.disable()
    try:
        result = process_frame(frame, settings, SimpleNamespace(frames=[], segment=segment_frame), None, lookup_pose)
        assert str(result.target_frame_error) == "no transform to base_link"
        del frame, result
        assert reference() is None
    finally:
        gc.enable()
