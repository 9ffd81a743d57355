# An Azure Kinect that looks down into a 60 x 40 x 30 cm bin, 50 cm in front of a UR5e. Measure your own cell, and give
# your calibration at launch: camera:=azure_kinect params_file:=kinect_over_bin hand_eye:="base_link X Y Z QX QY QZ QW"
/**:
  ros__parameters:
    continuous: false  # the arm occludes the bin while it picks
    target_frame: base_link
    workspace: "base_link 0.31 0.69 -0.29 0.29 -0.02 0.35"
    # gripper: suction  # or parallel
    approach: "base_link 0 0 -1"  # from above; the workspace's other five faces are the bin's walls and floor
    # The gripper, the forearm and the upper arm, whose links run along their frames' -x.
    excluded: >-
      tool0 -0.08 0.08 -0.08 0.08 -0.16 0.2;
      forearm_link -0.46 0.07 -0.07 0.07 -0.06 0.19;
      upper_arm_link -0.5 0.08 -0.08 0.08 0.05 0.22
    min_depth: 0.5
    max_depth: 1.6
    min_size: 0.015
    max_size: 0.35
