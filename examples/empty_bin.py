#!/usr/bin/env python3
"""Empty a bin or a shelf: segment, pick the target, check that it has gone, and repeat.

Start `da-fusion simulate` and the node command that it prints, then run this program.
"""

import sys

from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.picking import PickOutcome, check_pick
from da_fusion_ros.ros.client import Client
from da_fusion_ros.ros.tools.simulated_robot import SimulatedRobot

MAX_ATTEMPT_COUNT = 50
TIMEOUT_S = 300.0
"""It covers the node's first start, which converts the model."""


def empty_bin(client: Client, robot: SimulatedRobot) -> None:
    failed_ids: set[int] = set()
    print("waiting for the node", flush=True)
    snapshot = client.segment(TIMEOUT_S)
    for _ in range(MAX_ATTEMPT_COUNT):
        target = snapshot.target
        if target is None:
            break
        if not target.grasps:
            sys.exit("the node plans no grasps; start it with gripper:=suction or gripper:=parallel")

        # A real robot's motion replaces this call. Its tool centre point is the cup's lip, or midway between the pads.
        #   1. Open the fingers to grasp.width, and plan a path to grasp.pregrasp_pose.
        #   2. Move in a straight line to grasp.pose, and close the fingers or turn the vacuum on.
        #   3. Lift (in a shelf, move back to grasp.pregrasp_pose), put the object down, and leave the camera's view.
        grasp = target.grasps[0]
        robot.execute_grasp(grasp, snapshot.target_frame)

        previous_snapshot = snapshot
        snapshot = client.segment(TIMEOUT_S, exclude=failed_ids)
        outcome = check_pick(previous_snapshot, target.id, snapshot)
        print(f"object {target.id}: {outcome}", flush=True)
        if outcome != PickOutcome.GONE:
            failed_ids.add(target.id)
            snapshot = client.segment(TIMEOUT_S, exclude=failed_ids)
    print(f"remaining: {snapshot.summary}")


if __name__ == "__main__":
    try:
        with Client() as client, SimulatedRobot() as robot:
            empty_bin(client, robot)
    except DaFusionError as error:
        sys.exit(str(error))
