"""A robot's shape, as meshes that follow its joints."""

from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import trimesh
import viser

from surefoot.errors import InputError
from surefoot.robots import rotations
from surefoot.robots.description import Car, Robot
from surefoot.robots.loading import builtin_robots, load_robot
from surefoot.robots.signals import LegStatus
from surefoot.runtime.records import Record
from surefoot.sim.physics import scene

Colour = tuple[int, int, int]
LEG_COLOURS = {LegStatus.WEAK: (255, 69, 58), LegStatus.LIMIT: (255, 176, 32)}
_SHAPE = mujoco.mjtGeom
_HIDDEN_GROUP = 3  # by MuJoCo's custom, this one and those above hold collision shapes
_DARKEST = 0.22  # a black part would vanish against the page


class _Part(NamedTuple):
    mesh: viser.MeshHandle
    colour: Colour
    leg: int | None


class Figure:
    """Draws under `path`, in the base's frame."""

    def __init__(self, api: viser.SceneApi, path: str, robot: Robot) -> None:
        self._robot, self._model = robot, _model(robot)
        model, self._data = self._model, mujoco.MjData(self._model)
        names = ["steer_left", "steer_right"] if robot.car else robot.joint_names
        hinges = [
            (index, mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, name)) for index, name in enumerate(names)
        ]
        self._hinges = {index: joint for index, joint in hinges if joint >= 0}
        self._base = int(model.body_rootid[model.jnt_bodyid[-1]]) if model.njnt else 1
        own = model.body_rootid[model.geom_bodyid] == self._base
        self._geoms = np.flatnonzero(own & (model.geom_group < _HIDDEN_GROUP))
        self._geoms = self._geoms if len(self._geoms) else np.flatnonzero(own)
        self._frames = {
            body: api.add_frame(f"{path}/{body}", show_axes=False)
            for body in set(model.geom_bodyid[self._geoms].tolist())
        }
        self._parts = [self._add_part(api, path, int(geom)) for geom in self._geoms]
        mujoco.mj_kinematics(model, self._data)
        reach = np.linalg.norm(self._data.geom_xpos[self._geoms] - self._data.xpos[self._base], axis=1)
        self.radius = float((reach + model.geom_rbound[self._geoms]).max())

    def _add_part(self, api: viser.SceneApi, path: str, geom: int) -> _Part:
        model, body = self._model, int(self._model.geom_bodyid[geom])
        material = model.geom_matid[geom]
        tint = (model.mat_rgba[material] if material >= 0 else model.geom_rgba[geom])[:3]
        if not self._robot.car:  # colour is kept for a leg that has failed
            tint = tint.mean() * np.array([0.9, 0.95, 1.0])
        red, green, blue = (round(255 * (_DARKEST + (1 - _DARKEST) * float(part))) for part in tint)
        shape = _shape(model, geom)
        mesh = api.add_mesh_simple(
            f"{path}/{body}/{geom}",
            shape.vertices,
            shape.faces,
            color=(red, green, blue),
            flat_shading=model.geom_type[geom] not in (_SHAPE.mjGEOM_SPHERE, _SHAPE.mjGEOM_CAPSULE),
            receive_shadow=False,
            position=model.geom_pos[geom],
            wxyz=model.geom_quat[geom],
        )
        return _Part(mesh, (red, green, blue), self._leg_of(body))

    def _leg_of(self, body: int) -> int | None:
        model = self._model
        legs = {
            int(model.jnt_bodyid[self._hinges[joint]]): leg
            for leg, joints in enumerate(self._robot.leg_joints)
            for joint in joints
            if joint in self._hinges
        }
        while body and body not in legs:
            body = int(model.body_parentid[body])
        return legs.get(body)

    def pose(self, record: Record) -> None:
        model, data = self._model, self._data
        angles = [record.commands.steering] * 2 if self._robot.car else record.inputs.readings.joint_position
        for index, joint in self._hinges.items():
            data.qpos[model.jnt_qposadr[joint]] = angles[index] if abs(angles[index]) < 1e6 else 0.0
        mujoco.mj_kinematics(model, data)
        for body, frame in self._frames.items():
            frame.position, frame.wxyz = data.xpos[body].copy(), data.xquat[body].copy()
        failed: dict[int | None, LegStatus] = dict(enumerate(map(LegStatus, record.status.leg_status)))
        for part in self._parts:
            part.mesh.color = LEG_COLOURS.get(failed.get(part.leg, LegStatus.HEALTH), part.colour)

    def depth(self, orientation: list[float]) -> float:
        """How far its lowest point is below the base."""
        down, data, geoms = np.array(rotations.gravity(orientation)), self._data, self._geoms
        own_down, boxes = down @ data.geom_xmat[geoms].reshape(-1, 3, 3), self._model.geom_aabb[geoms]
        reach = np.minimum((np.abs(own_down) * boxes[:, 3:]).sum(1), self._model.geom_rbound[geoms])
        return float((data.geom_xpos[geoms] @ down + (own_down * boxes[:, :3]).sum(1) + reach).max())


def _model(robot: Robot) -> mujoco.MjModel:
    """With its base at the origin. Its own model is on the robot's disk, which need not be this computer's."""
    if robot.car:
        return _car(robot.car).compile()
    path = robot.simulation.model
    if not (path and Path(path).is_file()) and robot.name in builtin_robots():
        path = load_robot(robot.name, calibrated=False).simulation.model
    try:
        spec = scene.read_spec(Path(path or ""))
        base = scene.base_body(spec)
        base.pos, base.quat = [0, 0, 0], [1, 0, 0, 0]
        return scene.compile_spec(spec, robot)
    except InputError:
        return _skeleton(robot).compile()


def _skeleton(robot: Robot) -> mujoco.MjSpec:
    """A stick figure from the robot file's own leg geometry."""
    spec = mujoco.MjSpec()
    base = spec.worldbody.add_body()
    hips = [robot.joints[joints[0]].origin for joints in robot.leg_joints]
    length, width = np.maximum(np.abs(hips or [(0.2, 0.1, 0)]).max(0)[:2], 0.05)
    base.add_geom(type=_SHAPE.mjGEOM_BOX, size=[length, width, width / 3], rgba=[0.22, 0.25, 0.3, 1])
    for leg, indices in zip(robot.legs, robot.leg_joints, strict=True):
        joints, body = [robot.joints[index] for index in indices], base
        for joint, end in zip(joints, [*(joint.origin for joint in joints[1:]), leg.foot], strict=True):
            body = body.add_body(pos=joint.origin, quat=joint.rotation)
            body.add_joint(name=joint.name, axis=joint.axis)
            body.add_geom(size=[width / 5, 0, 0])
            if np.linalg.norm(end) > 1e-3:
                body.add_geom(
                    type=_SHAPE.mjGEOM_CAPSULE, size=[width / 8, 0, 0], fromto=[0, 0, 0, *end], rgba=[0.8] * 4
                )
    return spec


def _car(car: Car) -> mujoco.MjSpec:
    """Its origin is on the ground, under the centre of its body."""
    spec, radius = mujoco.MjSpec(), car.wheelbase / 6
    base = spec.worldbody.add_body()
    deck = np.array([car.length / 2, car.width * 0.33, radius / 3])
    base.add_geom(type=_SHAPE.mjGEOM_BOX, size=deck, pos=[0, 0, radius], rgba=[0.85, 0.87, 0.9, 1])
    cabin = {"size": deck * [0.45, 0.8, 1.4], "pos": [-car.length / 12, 0, 1.8 * radius]}
    base.add_geom(type=_SHAPE.mjGEOM_BOX, rgba=[0.1, 0.45, 0.9, 1], **cabin)
    for front in (1, -1):
        for side, name in ((1, "steer_left"), (-1, "steer_right")):
            wheel = base.add_body(pos=[front * car.wheelbase / 2, side * car.width * 0.43, radius])
            tyre = {"size": [radius, car.width * 0.07, 0], "quat": rotations.about((1, 0, 0), np.pi / 2)}
            wheel.add_geom(type=_SHAPE.mjGEOM_CYLINDER, rgba=[0.1, 0.1, 0.1, 1], **tyre)
            if front > 0:
                wheel.add_joint(name=name, axis=[0, 0, 1])
    return spec


def _shape(model: mujoco.MjModel, geom: int) -> trimesh.Trimesh:
    size = model.geom_size[geom]
    match _SHAPE(model.geom_type[geom]):
        case _SHAPE.mjGEOM_MESH:
            mesh = model.mesh(model.geom_dataid[geom])
            vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
            return trimesh.Trimesh(vertices, model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]], process=False)
        case _SHAPE.mjGEOM_SPHERE:
            return trimesh.creation.icosphere(2, size[0])
        case _SHAPE.mjGEOM_CAPSULE:
            return trimesh.creation.capsule(2 * size[1], size[0], [8, 8])
        case _SHAPE.mjGEOM_CYLINDER:
            return trimesh.creation.cylinder(size[0], 2 * size[1])
        case _:
            return trimesh.creation.box(2 * size)
