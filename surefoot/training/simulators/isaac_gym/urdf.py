"""The robot as a URDF: a link for the base, for each joint and for each foot, and nothing else.

At zero angles every link's axes are the base's. Names are numbered, since Isaac Gym may not take a user's.
"""

from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from surefoot.errors import InputError
from surefoot.robots.description import Robot
from surefoot.sim.physics import scene
from surefoot.training.simulators.model import foot_shape

Shape = mujoco.mjtGeom
FOOT_SHARE = 0.005  # of the last link's mass: a link cannot be weightless
ENDLESS = -6.0, 6.0  # rad; a joint without stops needs limits all the same, since locking narrows them
MAX_SPEED = 200.0  # rad/s


class Names(NamedTuple):
    joints: list[str]  # in the robot file's order
    links: list[str]  # the base, each joint's, then the feet
    feet: list[str]


class Mass(NamedTuple):
    mass: float
    centre: np.ndarray  # in the base frame, at zero angles
    inertia: np.ndarray  # (3, 3) about the centre


class Skeleton:
    """`model` comes from `build_model`."""

    def __init__(self, robot: Robot, model: mujoco.MjModel) -> None:
        self.robot, self.model, self.data = robot, model, mujoco.MjData(model)
        self.base = int(model.site(scene.IMU).bodyid[0])
        self.joints = [model.joint(name) for name in robot.joint_names]
        self.bodies = [self.base, *(int(joint.bodyid[0]) for joint in self.joints)]
        if model.njnt != len(self.bodies) or len(set(self.bodies)) != len(self.bodies):
            raise InputError(f"{robot.simulation.model}: Isaac Gym needs every joint driven, and on a body of its own")
        self.data.qpos[:] = 0
        self.data.qpos[model.jnt_qposadr[model.body_jntadr[self.base]] + 3] = 1
        mujoco.mj_kinematics(model, self.data)
        feet = [f"foot_{index}" for index in range(len(robot.legs))]
        joints = [f"joint_{index}" for index in range(len(self.joints))]
        self.names = Names(joints, ["base", *(f"link_{index}" for index in range(len(joints))), *feet], feet)

    def mass(self, body: int) -> Mass:
        """Of `body` and all that is welded to it."""
        model, data = self.model, self.data
        parts = np.flatnonzero(model.body_weldid == body)
        centre, inertia = np.average(data.xipos[parts], 0, model.body_mass[parts]), np.zeros((3, 3))
        for part in parts:
            axes, arm = data.ximat[part].reshape(3, 3), data.xipos[part] - centre
            inertia += axes * model.body_inertia[part] @ axes.T
            inertia += model.body_mass[part] * (arm @ arm * np.eye(3) - np.outer(arm, arm))
        return Mass(float(model.body_mass[parts].sum()), centre, inertia)

    def write(self, path: Path) -> None:
        model, data, names, robot = self.model, self.data, self.names, self.robot
        root = Element("robot", name="robot")
        soles = [data.site(f"sole_{leg.name}").xpos for leg in robot.legs]
        origins = [np.zeros(3), *(data.xanchor[joint.id] for joint in self.joints), *soles]
        masses = [self.mass(body) for body in self.bodies]
        shins = [1 + joints[-1] for joints in robot.leg_joints]
        for shin, sole in zip(shins, soles, strict=True):
            mass, centre, inertia = masses[shin]
            masses.append(Mass(FOOT_SHARE * mass, sole, FOOT_SHARE * inertia))
            masses[shin] = Mass((1 - FOOT_SHARE) * mass, (centre - FOOT_SHARE * sole) / (1 - FOOT_SHARE), inertia)
        links = [_add_link(root, *link) for link in zip(names.links, origins, masses, strict=True)]

        def attach(name: str, kind: str, parent: int, child: int) -> Element:
            joint = SubElement(root, "joint", name=name, type=kind)
            _add(joint, "origin", xyz=origins[child] - origins[parent], rpy=[0, 0, 0])
            SubElement(joint, "parent", link=names.links[parent])
            SubElement(joint, "child", link=names.links[child])
            return joint

        for index, joint in enumerate(self.joints):
            parent = self.bodies.index(model.body_weldid[model.body_parentid[joint.bodyid[0]]])
            element = attach(names.joints[index], "revolute", parent, 1 + index)
            lower, upper = joint.range if joint.limited[0] else ENDLESS
            _add(element, "axis", xyz=data.xaxis[joint.id])
            # The worker limits the drive's torque, and adds friction to it.
            effort = 10 * robot.joints[index].max_torque
            _add(element, "limit", lower=lower, upper=upper, effort=effort, velocity=MAX_SPEED)
        for leg, shin in enumerate(shins):
            attach(f"ankle_{leg}", "fixed", shin, len(self.bodies) + leg).set("dont_collapse", "true")

        feet = {foot_shape(model, leg.name): len(self.bodies) + index for index, leg in enumerate(robot.legs)}
        for shape in range(model.ngeom):
            owner = model.body_weldid[model.geom_bodyid[shape]]
            if owner and model.geom_conaffinity[shape]:
                link = feet.get(shape, self.bodies.index(owner))
                self._add_shape(links[link], shape, origins[link], path.parent)
        ElementTree(root).write(path)

    def _add_shape(self, link: Element, shape: int, origin: np.ndarray, folder: Path) -> None:
        model, collision = self.model, SubElement(link, "collision", name=f"shape_{shape}")
        turn = Rotation.from_matrix(self.data.geom_xmat[shape].reshape(3, 3))
        angles = turn.as_euler("xyz", suppress_warnings=True)
        _add(collision, "origin", xyz=self.data.geom_xpos[shape] - origin, rpy=angles)
        geometry, kind, size = SubElement(collision, "geometry"), model.geom_type[shape], model.geom_size[shape]
        if kind == Shape.mjGEOM_SPHERE:
            _add(geometry, "sphere", radius=size[0])
        elif kind == Shape.mjGEOM_BOX:
            _add(geometry, "box", size=2 * size)
        elif kind == Shape.mjGEOM_CAPSULE:  # the worker has every cylinder loaded as a capsule
            _add(geometry, "cylinder", radius=size[0], length=2 * size[1])
        elif kind == Shape.mjGEOM_CYLINDER:
            _add(geometry, "cylinder", radius=size[0], length=2 * max(size[1] - size[0], 1e-3))
        elif kind == Shape.mjGEOM_MESH:
            mesh = model.mesh(model.geom_dataid[shape])
            vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
            faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]] + 1
            lines = [*(f"v {_text(vertex)}\n" for vertex in vertices), *(f"f {_text(face)}\n" for face in faces)]
            (folder / f"mesh_{mesh.id}.obj").write_text("".join(lines))
            SubElement(geometry, "mesh", filename=f"mesh_{mesh.id}.obj")
        else:
            name = Shape(kind).name.removeprefix("mjGEOM_").lower()
            raise InputError(f"{self.robot.simulation.model}: Isaac Gym has no collision shape '{name}'")


def _add_link(root: Element, name: str, origin: np.ndarray, mass: Mass) -> Element:
    link = SubElement(root, "link", name=name)
    inertial = SubElement(link, "inertial")
    _add(inertial, "origin", xyz=mass.centre - origin, rpy=[0, 0, 0])
    _add(inertial, "mass", value=mass.mass)
    entries = zip(("ixx", "ixy", "ixz", "iyy", "iyz", "izz"), mass.inertia[np.triu_indices(3)], strict=True)
    _add(inertial, "inertia", **dict(entries))
    return link


def _add(parent: Element, tag: str, **numbers: ArrayLike) -> None:
    SubElement(parent, tag, {name: _text(values) for name, values in numbers.items()})


def _text(values: ArrayLike) -> str:
    return " ".join(f"{value:.9g}" for value in np.ravel(values))
