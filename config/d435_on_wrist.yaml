# A RealSense D435 on a UR5e's wrist, facing one shelf 60 cm in front of the base. Measure your own cell, and give your
# calibration at launch: camera:=realsense params_file:=d435_on_wrist hand_eye:="tool0 X Y Z QX QY QZ QW"
/**:
  ros__parameters:
    target_frame: base_link
    workspace: "base_link 0.6 0.95 -0.4 0.4 0.2 0.55"
    # gripper: suction  # or parallel
    approach: "base_link 1 0 0"  # through the shelf's front; the workspace's other five faces are its walls
    excluded: "tool0 -0.08 0.08 -0.05 0.05 0.0 0.2"  # the fingers, which are always in view
    min_depth: 0.2
    max_depth: 1.2
    min_size: 0.015
    max_size: 0.35
