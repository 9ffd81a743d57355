"""The MuJoCo model of a container, its objects and a free-flying tool."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from da_fusion_ros.grasping.gripper import GripperPart, build_gripper_parts
from da_fusion_ros.settings import Settings
from da_fusion_ros.simulation.containers import Container
from da_fusion_ros.simulation.objects import ObjectModel

TIME_STEP_S = 0.004
STEPS_PER_TICK = 2
TICK_S = TIME_STEP_S * STEPS_PER_TICK
"""The control period."""
SOLVER_TOLERANCE = 1e-6
SOLVER_ITERATION_COUNT = 30
FRICTION_IMPEDANCE_RATIO = 10.0
"""MuJoCo's `impratio`. At its default of 1, an object creeps out of a grasp that friction would hold."""
CONTACT_SOLREF = (2 * TIME_STEP_S, 1.0)
OBJECT_FRICTION = 0.5
PAD_FRICTION = 0.8
PAD_TORSIONAL_FRICTION_M = 0.004
PAD_SOLIMP = (0.99, 0.999, 0.001, 0.5, 2.0)
ANGULAR_DAMPING_PER_S = 3.0
"""Stands for rolling resistance, without which a ball never stops."""
MAX_HULL_VERTEX_COUNT = 128

TOOL_INERTIA = 1000.0
"""In kg and in kg m^2. Contacts do not deflect the tool, as with a position-controlled arm."""
FINGER_MASS_KG = 0.5
GRIP_FORCE_N = 40.0
"""Of each finger."""
FINGER_SPEED_M_S = 0.075
CUP_TIME_CONSTANT_S = 0.03
CUP_SOLREF = (CUP_TIME_CONSTANT_S, 1.0)
BELLOWS_STIFFNESS_N_M = 2000.0
BELLOWS_BENDING_STIFFNESS_NM_RAD = 2.0

REST_SPEED_M_S = 0.01
REST_ANGULAR_SPEED_RAD_S = 0.3
SETTLE_CHECK_INTERVAL_S = 0.1
MAX_SETTLE_DURATION_S = 2.0
PARKING_POSITION_M = np.array([0.0, 0.0, 50.0])
PARKING_PITCH_M = np.array([3.0, 0.0, 0.0])

TRUE_MESH_GROUP = 1
"""The geom group of the full meshes, which rays see and contacts do not."""
WALL = -1
TOOL = -2
"""The owners of geoms that belong to no object. An object's geoms have its index."""


@dataclass(frozen=True)
class ToolContact:
    part: str
    """The name of a `GripperPart`."""
    owner: int
    """An object's index, or `WALL`."""
    force: float
    """The normal force in newtons."""


class World:
    """Objects and the tool start parked, far from the container. Poses are (4, 4), in the container's frame."""

    def __init__(self, container: Container, objects: Sequence[ObjectModel], settings: Settings) -> None:
        self.container = container
        self.objects = objects
        self.settings = settings
        self.model = _build_spec(container, objects, settings).compile()
        self.data = mujoco.MjData(self.model)
        self.present_indices: list[int] = []
        """The objects that are not parked."""
        self.on_tick: Callable[[], None] | None = None

        bodies = [self.model.body(f"object_{index}") for index in range(len(objects))]
        self._joints = [self.data.joint(body.jntadr[0]) for body in bodies]
        self._bodies = bodies
        self._tool_joint = self.data.joint("tool")
        self._geom_owners = np.where(self.model.geom_bodyid == 0, WALL, TOOL)
        for index, body in enumerate(bodies):
            self._geom_owners[self.model.geom_bodyid == body.id] = index
            first_angular_dof = body.dofadr[0] + 3
            damping = ANGULAR_DAMPING_PER_S * body.inertia.min()
            self.model.dof_damping[first_angular_dof : first_angular_dof + 3] = damping
            self.park_object(index)
        self.park_tool()

    def step(self, duration: float = TICK_S) -> None:
        """Advance by `duration` seconds, rounded to whole ticks."""
        for _ in range(round(duration / TICK_S)):
            mujoco.mj_step(self.model, self.data, STEPS_PER_TICK)
            if self.on_tick:
                self.on_tick()

    def settle(self) -> None:
        """Advance until every object is at rest, or for `MAX_SETTLE_DURATION_S`."""
        for _ in range(round(MAX_SETTLE_DURATION_S / SETTLE_CHECK_INTERVAL_S)):
            self.step(SETTLE_CHECK_INTERVAL_S)
            velocities = np.array([joint.qvel for joint in self._joints]).reshape(-1, 2, 3)
            if (np.linalg.norm(velocities, axis=2) < (REST_SPEED_M_S, REST_ANGULAR_SPEED_RAD_S)).all():
                return

    def get_object_pose(self, index: int) -> np.ndarray:
        return _convert_to_pose(self._joints[index].qpos)

    def get_object_center(self, index: int) -> np.ndarray:
        """Return the (3,) centre of mass."""
        return self.data.xipos[self._bodies[index].id].copy()

    def get_object_speed(self, index: int) -> float:
        return float(np.linalg.norm(self._joints[index].qvel[:3]))

    def place_object(self, index: int, pose: np.ndarray) -> None:
        self._teleport(self._joints[index], pose)
        self.model.body_gravcomp[self._bodies[index].id] = 0
        self.present_indices = sorted({*self.present_indices, index})

    def park_object(self, index: int) -> None:
        self._teleport(self._joints[index], build_translation(PARKING_POSITION_M + (index + 1) * PARKING_PITCH_M))
        self.model.body_gravcomp[self._bodies[index].id] = 1
        self.present_indices = [other for other in self.present_indices if other != index]

    def get_tool_pose(self) -> np.ndarray:
        """Return the pose of the grasp frame."""
        return _convert_to_pose(self._tool_joint.qpos)

    def place_tool(self, pose: np.ndarray, opening: float = 0.0) -> None:
        """Put the tool at `pose`, with the cup released or the fingers `opening` metres apart."""
        if self.settings.gripper == "suction":
            self.release_cup()
            self._enable_cup_contacts(True)
        else:
            self.data.ctrl = 0
            for name in ("left_finger", "right_finger"):
                self.data.joint(name).qpos = opening / 2
                self.data.joint(name).qvel = 0
        self._teleport(self._tool_joint, pose)
        mujoco.mj_forward(self.model, self.data)

    def park_tool(self) -> None:
        self.place_tool(build_translation(PARKING_POSITION_M))

    def drive_tool(self, position: np.ndarray) -> None:
        """Move the tool to the (3,) `position` in one tick."""
        self._tool_joint.qvel[:3] = (position - self._tool_joint.qpos[:3]) / TICK_S
        self._tool_joint.qvel[3:] = 0
        self.step()

    def get_opening(self) -> float:
        """Return the distance between the fingers in metres, or 0 for a cup."""
        if self.settings.gripper == "suction":
            return 0.0
        return float(self.data.joint("left_finger").qpos[0] + self.data.joint("right_finger").qpos[0])

    def close_fingers(self) -> None:
        """Apply `GRIP_FORCE_N` from now on."""
        self.data.ctrl = -GRIP_FORCE_N

    def attach_cup(self, index: int) -> None:
        """Join the object to the cup in its current relative pose."""
        weld = self.model.equality(f"cup_{index}")
        tool_from_object = np.linalg.inv(self.get_tool_pose()) @ self.get_object_pose(index)
        lip_in_object = np.linalg.inv(tool_from_object)[:3, 3]
        # The anchor in the object's frame, the anchor in the tool's frame, and the relative orientation.
        weld.data[:10] = [*lip_in_object, 0, 0, 0, *_convert_to_quaternion(tool_from_object)]
        # A constraint's stiffness is proportional to the body's mass. This impedance and torque scale cancel that.
        inverse_mass, inverse_inertia = self._bodies[index].invweight0
        weld.solimp[:2] = 1 - 1 / (inverse_mass * BELLOWS_STIFFNESS_N_M * CUP_TIME_CONSTANT_S**2)
        stiffness_ratio = BELLOWS_BENDING_STIFFNESS_NM_RAD / BELLOWS_STIFFNESS_N_M
        weld.data[10] = 2 * np.sqrt(stiffness_ratio * inverse_inertia / inverse_mass)
        self.data.eq_active[weld.id] = True
        self._enable_cup_contacts(False)  # They would act against the weld, and add to its wrench.

    def release_cup(self) -> None:
        self.data.eq_active = False

    def measure_cup_wrench(self, index: int) -> np.ndarray:
        """Return the (6,) force and torque of the cup on its object, in the grasp frame, in N and N m."""
        weld_forces = np.where(self.data.efc_type == mujoco.mjtConstraint.mjCNSTR_EQUALITY, self.data.efc_force, 0)
        joint_forces = np.zeros(self.model.nv)
        mujoco.mj_mulJacTVec(self.model, self.data, joint_forces, weld_forces)
        first_dof = self._bodies[index].dofadr[0]
        force, local_torque = joint_forces[first_dof : first_dof + 6].reshape(2, 3)
        object_pose = self.get_object_pose(index)
        tool_pose = self.get_tool_pose()
        torque = object_pose[:3, :3] @ local_torque + np.cross(object_pose[:3, 3] - tool_pose[:3, 3], force)
        return (np.stack([force, torque]) @ tool_pose[:3, :3]).ravel()

    def find_tool_contacts(self) -> list[ToolContact]:
        geom_pairs = self.data.contact.geom
        contacts = []
        wrench = np.zeros(6)
        for contact_index, side in np.argwhere(self._geom_owners[geom_pairs] == TOOL).tolist():
            mujoco.mj_contactForce(self.model, self.data, contact_index, wrench)
            part = self.model.geom(geom_pairs[contact_index, side]).name
            owner = int(self._geom_owners[geom_pairs[contact_index, 1 - side]])
            contacts.append(ToolContact(part, owner, float(wrench[0])))
        return contacts

    def cast_rays(self, origins: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Cast parallel rays from the (N, 3) `origins` at the objects' full meshes.

        Return the (N,) distances in metres and the (N,) object indices; a ray that misses has inf and `WALL`.
        """
        groups = (np.arange(mujoco.mjNGROUP) == TRUE_MESH_GROUP).astype(np.uint8)
        unit_direction = np.ascontiguousarray(direction)
        distances = np.full(len(origins), np.inf)
        owners = np.full(len(origins), WALL)
        geom_id = np.zeros(1, np.int32)
        for ray_index, origin in enumerate(origins):
            distance = mujoco.mj_ray(self.model, self.data, origin, unit_direction, groups, True, -1, geom_id)
            if distance >= 0:
                distances[ray_index] = distance
                owners[ray_index] = self._geom_owners[geom_id[0]]
        return distances, owners

    def _enable_cup_contacts(self, is_enabled: bool) -> None:
        cup = self.model.geom("cup")
        cup.contype = int(is_enabled)
        cup.conaffinity = int(is_enabled)

    def _teleport(self, joint: Any, pose: np.ndarray) -> None:
        joint.qpos = [*pose[:3, 3], *_convert_to_quaternion(pose)]
        joint.qvel = 0
        mujoco.mj_kinematics(self.model, self.data)


def build_translation(position: np.ndarray) -> np.ndarray:
    """Return the (4, 4) pose at the (3,) `position`, without rotation."""
    pose = np.eye(4)
    pose[:3, 3] = position
    return pose


def _convert_to_quaternion(pose: np.ndarray) -> np.ndarray:
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, pose[:3, :3].ravel())
    return quaternion


def _convert_to_pose(free_joint_position: np.ndarray) -> np.ndarray:
    rotation = np.zeros(9)
    mujoco.mju_quat2Mat(rotation, free_joint_position[3:])
    pose = build_translation(free_joint_position[:3])
    pose[:3, :3] = rotation.reshape(3, 3)
    return pose


def _build_spec(container: Container, objects: Sequence[ObjectModel], settings: Settings) -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    spec.option.timestep = TIME_STEP_S
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = FRICTION_IMPEDANCE_RATIO
    spec.option.tolerance = SOLVER_TOLERANCE
    spec.option.iterations = SOLVER_ITERATION_COUNT
    spec.default.geom.solref = CONTACT_SOLREF
    spec.default.geom.friction[0] = OBJECT_FRICTION

    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), pos=(0, 0, container.ground_height))
    for wall in container.build_walls():
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=wall.size / 2, pos=wall.center)
    for index, object_model in enumerate(objects):
        _add_object(spec, f"object_{index}", object_model)
    _add_tool(spec, settings)
    if settings.gripper == "suction":
        spec.geom("cup").priority = 1
        spec.geom("cup").solref = CUP_SOLREF
        for index in range(len(objects)):
            weld = spec.add_equality(name=f"cup_{index}", type=mujoco.mjtEq.mjEQ_WELD, active=False, solref=CUP_SOLREF)
            weld.objtype = mujoco.mjtObj.mjOBJ_BODY
            weld.name1 = "tool"
            weld.name2 = f"object_{index}"
    return spec


def _add_object(spec: mujoco.MjSpec, name: str, object_model: ObjectModel) -> None:
    body = spec.worldbody.add_body(name=name)
    body.add_freejoint()
    for piece_index, piece in enumerate(object_model.pieces):
        piece_name = f"{name}_{piece_index}"
        spec.add_mesh(name=piece_name, uservert=piece.ravel(), maxhullvert=MAX_HULL_VERTEX_COUNT)
        density = object_model.mass / object_model.volume
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=piece_name, density=density)
    mesh = object_model.scan.mesh
    shell = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # The only kind that accepts any winding.
    spec.add_mesh(name=name, uservert=mesh.vertices.ravel(), userface=mesh.faces.ravel(), inertia=shell)
    body.add_geom(
        type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, density=0, contype=0, conaffinity=0, group=TRUE_MESH_GROUP
    )


def _add_tool(spec: mujoco.MjSpec, settings: Settings) -> None:
    tool = spec.worldbody.add_body(name="tool", gravcomp=1, mass=TOOL_INERTIA, inertia=[TOOL_INERTIA] * 3)
    tool.ipos = (0, 0, 0)
    tool.explicitinertial = True
    tool.add_freejoint(name="tool")
    for part in build_gripper_parts(settings, width=0.0):
        if part.name.endswith("finger"):
            _add_finger(spec, tool, part)
        else:
            _add_part_geom(tool, part)
    if settings.gripper == "parallel":
        spec.add_exclude(bodyname1="left_finger", bodyname2="right_finger")
        coupling = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1="left_finger", name2="right_finger")
        coupling.data[:5] = (0, 1, 0, 0, 0)
        coupling.solref = CONTACT_SOLREF
        coupling.solimp = PAD_SOLIMP


def _add_finger(spec: mujoco.MjSpec, tool: mujoco.MjsBody, part: GripperPart) -> None:
    """Add a finger whose joint position is the distance of its pad from the grasp frame's origin."""
    finger = tool.add_body(name=part.name, gravcomp=1)
    finger.add_joint(
        name=part.name,
        type=mujoco.mjtJoint.mjJNT_SLIDE,
        axis=(0, np.sign(part.center[1]), 0),
        range=(0, 1),
        solref_limit=CONTACT_SOLREF,
    )
    geom = _add_part_geom(finger, part)
    geom.mass = FINGER_MASS_KG
    geom.priority = 1
    geom.condim = 4
    geom.friction[:2] = (PAD_FRICTION, PAD_TORSIONAL_FRICTION_M)
    geom.solimp = PAD_SOLIMP
    motor = spec.add_actuator(
        target=part.name, trntype=mujoco.mjtTrn.mjTRN_JOINT, biastype=mujoco.mjtBias.mjBIAS_AFFINE
    )
    motor.biasprm[2] = -GRIP_FORCE_N / FINGER_SPEED_M_S


def _add_part_geom(body: mujoco.MjsBody, part: GripperPart) -> mujoco.MjsGeom:
    half_size = np.array(part.size) / 2
    if part.shape == "cylinder":
        size = (half_size[0], half_size[2], 0)
        return body.add_geom(name=part.name, type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=size, pos=part.center)
    return body.add_geom(name=part.name, type=mujoco.mjtGeom.mjGEOM_BOX, size=half_size, pos=part.center)
