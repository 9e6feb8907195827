"""The cost of a policy tick, beside that of its bare networks, and without each of its safety layers."""

import functools
import time
from pathlib import Path

import msgspec

from surefoot import files
from surefoot.errors import SurefootError
from surefoot.policies.model import MAX_MODEL_BYTES, Model, Network
from surefoot.robots.description import Robot
from surefoot.robots.loading import load_robot
from surefoot.runtime.processes import realtime
from surefoot.runtime.records import Inputs, Mode
from surefoot.runtime.tick import Tick
from surefoot.sim import worlds
from surefoot.sim.lockstep import Simulation
from surefoot.tools.bench.measure import Rival, Row, Settings, paced, rival, summary
from surefoot.tools.bench.rate import keeps_out, used_ring

COMMAND = (0.5, 0.0, 0.2)
ZONES = Path(worlds.__file__).with_name("circuit_map.yaml")  # the command steers into its side


class Walk:
    """Readings from a simulated robot on the move, so that every check and limit does its usual work."""

    def __init__(self, robot: Robot, seconds: float, world: Path | None = None) -> None:
        self._simulation = simulation = Simulation(robot, world=world)
        if simulation.prepare().status.mode != Mode.ACTIVE:
            raise SurefootError(f"{robot.name} does not stand in simulation; see `surefoot sim`")
        self.rate, self._start = 1 / simulation.tick.pipeline.period, simulation.tick.snapshot()
        self._ticks: list[bytes] = []
        simulation.on_record = lambda record: self._ticks.append(
            msgspec.msgpack.encode((record.inputs, bool(record.signals)))
        )
        if any(each.record.status.mode != Mode.ACTIVE for each in simulation.run(COMMAND, seconds + 5 / self.rate)):
            raise SurefootError(f"{robot.name} did not keep going in simulation; see `surefoot sim`")

    def replayed(self, *, recorded: bool = True, policy: bool = True, servo_paced: bool = False) -> Rival:
        """Times the ticks in which the stages run, or else the others.

        The ticks between them run back to back before the pause, unless they are `servo_paced` as in the real loop,
        where they keep some of the caches warm.
        """
        robot = self._simulation.robot
        tick = Tick(robot, self._simulation.tick.sources)
        tick.restore(self._start)
        ring, ticks = used_ring(tick), iter(self._ticks)

        def record(inputs: Inputs) -> None:
            ring.publish(tick.step(inputs))

        def timed(period: float) -> float:
            pause = 1 / robot.rate if servo_paced else period
            while True:
                inputs, stages_ran = msgspec.msgpack.decode(next(ticks), type=tuple[Inputs, bool])
                if stages_ran == policy:
                    return rival(functools.partial(record if recorded else tick.step, inputs))(pause)
                if servo_paced:
                    time.sleep(pause)
                record(inputs)

        return timed


def run(settings: Settings) -> list[Row]:
    robot = load_robot(settings.robot, calibrated=False)
    walk = Walk(robot, settings.seconds)
    if settings.network:
        networks = [Network(files.read_bytes(settings.network, MAX_MODEL_BYTES), str(settings.network))]
    else:
        networks = [Model(table["model"]) for table in robot.stages if "model" in table]

    def infer() -> None:
        for network in networks:
            network.step()

    rivals = {
        "bare inference": rival(infer),
        "policy tick": walk.replayed(recorded=False),
        "policy tick, recorded": walk.replayed(),
    }
    for layer in (table for table in robot.stages if table["kind"] not in ("policy", "risk-averse")):
        without = msgspec.structs.replace(robot, stages=[table for table in robot.stages if table is not layer])
        without.car = robot.car and msgspec.structs.replace(robot.car, unfiltered=True)
        rivals[f"the same without {layer['kind']}"] = Walk(without, settings.seconds).replayed()
    if keeps_out(robot):
        rivals["policy tick, recorded, with a map"] = Walk(robot, settings.seconds, ZONES).replayed()
    if robot.rate >= 2 * walk.rate:
        rivals["servo tick, recorded"] = walk.replayed(policy=False)
    realtime.freeze_heap()
    times = paced(rivals, walk.rate, settings.seconds)
    return [summary(name, each, times["bare inference"]) for name, each in times.items()]
