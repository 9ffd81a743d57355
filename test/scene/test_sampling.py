from dataclasses import replace

import numpy as np
from blocks import get_ids, render_blocks

from da_fusion_ros import Settings
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.sampling import sample_stratified_indices


def test_object_smaller_than_grid_stride_is_reported():
    frame, masks = render_blocks([])
    masks.labels[100:103, 99] = 2
    result = build_segmentation(frame, replace(masks, scores=np.float32([0.9, 0.8])), Settings())
    assert get_ids(result) == [2]
    assert np.array_equal(result.labels, masks.labels)


def test_stratified_indices_are_distinct_and_in_range():
    for count in (7, 8, 100, 12345):
        indices = sample_stratified_indices(count, 7)
        assert len(set(indices)) == 7
        assert 0 <= indices.min() <= indices.max() < count
