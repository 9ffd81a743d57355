import pytest

from da_fusion_ros.atomic import write_atomically


def test_interrupted_write_preserves_original_and_leaves_no_temporary_file(tmp_path):
    (tmp_path / "result").write_text("original")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "result") as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]
