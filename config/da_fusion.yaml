# A parameter file to copy and edit: ros2 launch da_fusion_ros da_fusion.launch.py params_file:=my_cell.yaml
# docs/topics.md lists every parameter and its default. `/**` matches the node in any namespace.
/**:
  ros__parameters:
    model: auto
    # threads: 2                     # leave cores to the robot's control loop
    # continuous: false              # segment only when ~/segment is called
    # gripper: suction               # or parallel: publish grasp candidates
    # target_frame: base_link
    # hand_eye: "tool0 0.0 -0.06 0.04 0.0 0.0 0.0 1.0"
    # workspace: "base_link 0.3 0.7 -0.3 0.3 0.0 0.4"
