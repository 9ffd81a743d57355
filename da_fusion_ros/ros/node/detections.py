"""Builds the ~/detections message. The only importer of vision_msgs, which is optional."""

from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesisWithPose

from da_fusion_ros.ros.messages import build_pose_message, build_size_message
from da_fusion_ros.ros.node.result import FrameResult

__all__ = ["Detection3DArray", "build_detection_message"]


def build_detection_message(result: FrameResult) -> Detection3DArray:
    """Detections in pick order. The first class is `object` or `low_depth`, and each other flag adds a class."""
    message = Detection3DArray(header=result.target_header)
    for instance, box in result.boxes.items():
        pose = build_pose_message(box)
        detection = Detection3D(header=result.target_header, id=str(instance.id))
        first_class = "low_depth" if instance.low_depth else "object"
        for class_id in dict.fromkeys([first_class, *instance.flags]):
            hypothesis = ObjectHypothesisWithPose()
            hypothesis.hypothesis.class_id = class_id
            hypothesis.hypothesis.score = instance.score
            hypothesis.pose.pose = pose
            detection.results.append(hypothesis)
        detection.bbox.center = pose
        detection.bbox.size = build_size_message(box)
        message.detections.append(detection)
    return message
