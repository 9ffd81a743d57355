"""Grasp candidates for a suction cup or a parallel gripper, from a depth image and a label image."""
