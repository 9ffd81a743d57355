import pytest

from da_fusion_ros import segmenter


@pytest.fixture
def segment_with_masks(monkeypatch):
    """Runs a `Segmenter` whose network returns the given masks."""

    def segment(frame, masks, poses, **settings):
        monkeypatch.setattr(segmenter, "Predictor", lambda *_: lambda *_: masks)
        return segmenter.Segmenter(**settings).segment(frame, poses=poses)

    return segment
