"""`da-fusion camera`."""

import signal
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from harness import FRAME, INPUT_TYPES, TIMEOUT_S, Harness

from da_fusion_ros.ros.presets import INPUT_TOPICS
from da_fusion_ros.ros.tools.subprocesses import DA_FUSION_COMMAND
from da_fusion_ros.sources.directory import write_frame_directory
from da_fusion_ros.sources.messages import decode_frame, get_stamp_ns


def test_directory_is_published_and_corrupt_frame_is_skipped(tmp_path):
    write_frame_directory(tmp_path, [replace(FRAME, name=name) for name in "ab"])
    (tmp_path / "depth/a.png").write_bytes(b"corrupt")
    messages_per_topic = ([], [], [])
    with ExitStack() as exit_stack:
        harness = Harness(exit_stack)
        for message_type, topic, messages in zip(INPUT_TYPES, INPUT_TOPICS, messages_per_topic, strict=True):
            harness.node.create_subscription(message_type, topic, messages.append, 5)
        ros_arguments = ["--ros-args", "-r", f"__ns:=/{harness.namespace}"]
        harness.start_process(*DA_FUSION_COMMAND, "camera", tmp_path, "--frame-id", "optical", *ros_arguments)
        harness.wait_until(lambda: all(len(messages) > 2 for messages in messages_per_topic))
        harness.process.send_signal(signal.SIGINT)
        assert harness.process.wait(TIMEOUT_S) == 0
        assert "frame a" in harness.log
    common_stamps = set.intersection(*(set(map(get_stamp_ns, messages)) for messages in messages_per_topic))
    assert common_stamps
    color, depth, camera_info = (messages[0] for messages in messages_per_topic)
    frame = decode_frame(color, depth, camera_info)
    assert np.array_equal(frame.rgb, FRAME.rgb)
    assert np.array_equal(frame.depth_mm, FRAME.depth_mm)
    assert np.array_equal(frame.intrinsics.matrix, FRAME.intrinsics.matrix)
    assert color.header.frame_id == "optical"
