import numpy as np
import pytest
from samples import make_frame

from da_fusion_ros.overlay import Caption, draw_overlay, get_label_color, place_captions

FRAME = make_frame()


def test_overlay_outlines_objects_and_preserves_background():
    labels = np.kron(np.uint16([0, 7, 65535])[FRAME.labels], np.ones((10, 10), np.uint16))
    rgb = np.full((480, 640, 3), 90, np.uint8)
    overlay = draw_overlay(rgb, labels)
    assert (overlay[labels == 0] == 90).all()
    assert (rgb == 90).all()
    assert (tuple(overlay[50, 100]), tuple(overlay[250, 400])) == (get_label_color(7), get_label_color(65535))
    assert (draw_overlay(rgb, labels * 0) == rgb).all()


@pytest.mark.parametrize(("width", "height"), [(640, 480), (2048, 1536)])
def test_captions_of_a_crowd_are_disjoint_and_inside_the_image(width, height):
    positions = [(x * width // 10, y * height // 10) for x in range(11) for y in range(10)]
    captions = [Caption(position, ["#100 id 1000\n0.90\nunreliable_depth", "#100", "1"]) for position in positions]
    coverage = np.zeros((height, width), np.uint8)
    placements = place_captions(coverage, captions)
    for _, (left, top, right, bottom) in placements:
        assert 0 <= left < right <= width
        assert 0 <= top < bottom <= height
        coverage[top:bottom, left:right] += 1
    assert coverage.max() == 1
    assert "1" not in [text for text, _ in placements]
