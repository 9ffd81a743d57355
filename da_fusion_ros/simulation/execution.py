"""Executes one grasp with contact physics, and judges it by what the tool carries out of the container."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from da_fusion_ros.grasping.grasp import Grasp
from da_fusion_ros.simulation.suction import can_hold, evaluate_seal
from da_fusion_ros.simulation.world import FINGER_SPEED_M_S, TICK_S, WALL, ToolContact, World

APPROACH_SPEED_M_S = 0.15
RETREAT_SPEED_M_S = 0.25
EXIT_SPEED_M_S = 0.6
ACCELERATION_M_S2 = 2.0
PROTECTIVE_STOP_FORCE_N = 50.0
CUP_OVERTRAVEL_M = 0.015
"""How far past the grasp's origin the cup advances in search of a seal."""
CUP_PRESS_FORCE_N = 10.0
WRENCH_TIME_CONSTANT_S = 0.05
"""The cup's load is low-pass filtered, because rigid contacts give peaks that a bellows absorbs."""
GRIP_DWELL_S = 0.1
BIN_LIFT_M = 0.1
"""The part of the way up that runs at the retreat speed."""
SHELF_LIFT_M = 0.01
"""The tool rises by this before it retreats, so that the object does not drag on the shelf."""
EXIT_DISTANCE_M = 0.3
"""From the container's opening."""
HOLD_DURATION_S = 0.3
MAX_CARRIED_DISTANCE_M = 0.25
MAX_CARRIED_SPEED_M_S = 0.5


class Outcome(StrEnum):
    LIFTED = "lifted"
    """Exactly one object. Every other outcome is a failure."""
    LIFTED_SEVERAL = "lifted_several"
    WALL_HIT = "wall_hit"
    BLOCKED = "blocked"
    """An object stopped the approach."""
    NO_SEAL = "no_seal"
    MISSED = "missed"
    """The fingers closed on nothing."""
    DROPPED = "dropped"


@dataclass(frozen=True)
class PickReport:
    outcome: Outcome
    detail: str
    object_name: str
    """The object that the tool gripped, or else the one that it touched first; empty if none."""
    has_collision: bool
    """Whether the approach touched an object, other than with the cup on the object that it tried to seal on."""
    spilled_count: int
    """Objects that left the container without being lifted."""


class _PickError(Exception):
    """Ends an attempt before the retreat."""

    def __init__(self, outcome: Outcome, detail: str) -> None:
        super().__init__(detail)
        self.outcome = outcome


def execute_grasp(world: World, grasp: Grasp) -> PickReport:
    """Execute `grasp`, which is in the container's frame. Remove what leaves the container, and let the rest settle."""
    attempt = _PickAttempt(world, grasp)
    try:
        attempt.grip_object()
        outcome, detail = attempt.extract_object()
    except _PickError as error:
        outcome = error.outcome
        detail = str(error)
    world.park_tool()
    world.settle()
    spilled_indices = [index for index in world.present_indices if not _is_in_container(world, index)]
    for index in spilled_indices:
        world.park_object(index)
    object_name = "" if attempt.object_index is None else world.objects[attempt.object_index].scan.name
    return PickReport(outcome, detail, object_name, attempt.has_collision, len(spilled_indices))


class _PickAttempt:
    def __init__(self, world: World, grasp: Grasp) -> None:
        self._world = world
        self._grasp = grasp
        self._touches: set[tuple[str, int]] = set()
        self._is_sealed = False
        self._cup_wrench = np.zeros(6)
        self.object_index: int | None = None

    @property
    def has_collision(self) -> bool:
        return bool(self._touches - {("cup", self.object_index)})

    def grip_object(self) -> None:
        """Move from the pregrasp pose to the grasp, and seal or close. Raise `_PickError` on a failure."""
        world = self._world
        world.place_tool(self._grasp.pregrasp_pose, min(self._grasp.width, world.settings.max_opening))
        if self._check_approach_contacts():
            raise _PickError(Outcome.BLOCKED, "the tool intersects an object at the pregrasp pose")
        if world.settings.gripper == "suction":
            self._seal_cup()
        else:
            for _ in self._move_tool(self._grasp.pose[:3, 3], APPROACH_SPEED_M_S):
                self._check_approach_contacts()
            self._close_fingers()

    def extract_object(self) -> tuple[Outcome, str]:
        """Leave the container, hold still, and park the objects that came along."""
        world = self._world
        waypoints = self._plan_retreat()
        exit_position, _ = waypoints[-1]
        for position, speed in waypoints:
            for _ in self._move_tool(position, speed):
                self._update_seal()
        for _ in range(round(HOLD_DURATION_S / TICK_S)):
            world.drive_tool(exit_position)
            self._update_seal()

        carried_indices = [index for index in world.present_indices if self._is_carried(index)]
        for index in carried_indices:
            world.park_object(index)
        if len(carried_indices) > 1:
            return Outcome.LIFTED_SEVERAL, " and ".join(world.objects[index].scan.name for index in carried_indices)
        if carried_indices:
            self.object_index = carried_indices[0]
            return Outcome.LIFTED, ""
        if world.settings.gripper == "suction":
            return Outcome.DROPPED, "the load broke the seal"
        return Outcome.DROPPED, "the object slipped out"

    def _plan_retreat(self) -> list[tuple[np.ndarray, float]]:
        """Return pairs of a (3,) position and a speed: straight up in a bin, and over the pregrasp pose in a shelf."""
        container = self._world.container
        position = self._world.get_tool_pose()[:3, 3]
        if container.opens_upwards:
            positions = [position - BIN_LIFT_M * container.axis]
        else:
            lift = np.array([0, 0, SHELF_LIFT_M])
            positions = [position + lift, self._grasp.pregrasp_pose[:3, 3] + lift]
        exit_length = max(0, container.compute_insertion_depth(positions[-1]) + EXIT_DISTANCE_M)
        exit_position = positions[-1] - exit_length * container.axis
        return [*((position, RETREAT_SPEED_M_S) for position in positions), (exit_position, EXIT_SPEED_M_S)]

    def _move_tool(self, goal: np.ndarray, max_speed: float) -> Iterator[None]:
        """Move in a straight line with a trapezoidal speed profile, and yield after each tick."""
        start = self._world.get_tool_pose()[:3, 3]
        length = float(np.linalg.norm(goal - start))
        travel = 0.0
        speed = 0.0
        while travel < length:
            braking_speed = (2 * ACCELERATION_M_S2 * (length - travel)) ** 0.5
            speed = min(speed + ACCELERATION_M_S2 * TICK_S, max_speed, braking_speed)
            travel = min(length, travel + speed * TICK_S)
            self._world.drive_tool(start + (goal - start) * travel / length)
            yield

    def _check_wall_contacts(self) -> list[ToolContact]:
        """Return the tool's contacts. Raise `_PickError` if one is with a wall."""
        contacts = self._world.find_tool_contacts()
        for contact in contacts:
            if contact.owner == WALL:
                raise _PickError(Outcome.WALL_HIT, f"the {contact.part} touches the container")
        return contacts

    def _check_approach_contacts(self) -> list[ToolContact]:
        """Record and return the tool's contacts. Raise `_PickError` at a wall or at a protective stop."""
        contacts = self._check_wall_contacts()
        self._touches |= {(contact.part, contact.owner) for contact in contacts}
        if contacts and self.object_index is None:
            self.object_index = contacts[0].owner
        rigid_contacts = [contact for contact in contacts if contact.part != "cup"]
        if sum(contact.force for contact in rigid_contacts) > PROTECTIVE_STOP_FORCE_N:
            raise _PickError(Outcome.BLOCKED, f"the {rigid_contacts[0].part} presses on an object")
        return contacts

    def _seal_cup(self) -> None:
        """Advance until the cup seals, presses with `CUP_PRESS_FORCE_N`, or is at the end of its overtravel."""
        world = self._world
        pose = self._grasp.pose
        leak = "the cup touches no object"
        for _ in self._move_tool(pose[:3, 3] + CUP_OVERTRAVEL_M * pose[:3, 2], APPROACH_SPEED_M_S):
            cup_forces = [contact.force for contact in self._check_approach_contacts() if contact.part == "cup"]
            if not cup_forces:
                continue
            seal = evaluate_seal(world)
            if seal.object_index is not None:
                self.object_index = seal.object_index
                self._is_sealed = True
                world.attach_cup(seal.object_index)
                return
            leak = seal.leak
            if sum(cup_forces) > CUP_PRESS_FORCE_N:
                break
        raise _PickError(Outcome.NO_SEAL, leak)

    def _update_seal(self) -> None:
        """Release the object if its load exceeds what the cup holds."""
        if not self._is_sealed or self.object_index is None:
            return
        wrench = self._world.measure_cup_wrench(self.object_index)
        self._cup_wrench += (wrench - self._cup_wrench) * TICK_S / WRENCH_TIME_CONSTANT_S
        if not can_hold(self._cup_wrench, self._world.settings.cup_diameter):
            self._world.release_cup()
            self._is_sealed = False

    def _close_fingers(self) -> None:
        world = self._world
        world.close_fingers()
        closing_duration = world.get_opening() / 2 / FINGER_SPEED_M_S
        for _ in range(round((closing_duration + GRIP_DWELL_S) / TICK_S)):
            world.drive_tool(self._grasp.pose[:3, 3])
            contacts = self._check_wall_contacts()
        finger_contacts = [contact for contact in contacts if contact.part != "body"]
        if not finger_contacts:
            raise _PickError(Outcome.MISSED, "the fingers close on nothing")
        self.object_index = max(finger_contacts, key=lambda contact: contact.force).owner

    def _is_carried(self, index: int) -> bool:
        world = self._world
        distance = np.linalg.norm(world.get_object_center(index) - world.get_tool_pose()[:3, 3])
        return bool(distance < MAX_CARRIED_DISTANCE_M and world.get_object_speed(index) < MAX_CARRIED_SPEED_M_S)


def _is_in_container(world: World, index: int) -> bool:
    return bool(world.container.contains(world.get_object_center(index)))
