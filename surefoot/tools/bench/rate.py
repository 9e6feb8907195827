"""The rate that this computer can hold for a robot. It needs only the base install, and touches no hardware."""

import time

from surefoot.drivers.hardware import Hardware
from surefoot.errors import SurefootError
from surefoot.robots.loading import load_robot
from surefoot.robots.signals import Source
from surefoot.runtime import realtime, warm_up
from surefoot.runtime.channels import Channels
from surefoot.runtime.tick import Tick
from surefoot.tools.bench.measure import Row, Settings, summary


def run(settings: Settings) -> list[Row]:
    """Each tick's time from its deadline to its record, on made-up readings, scheduled as the service is."""
    robot = load_robot(settings.robot, calibrated=False)
    tick = Tick(robot, Hardware(robot).sources if robot.drivers else [Source.JOINTS, Source.IMU, Source.POSE])
    warm_up.warm_up(tick)
    made_up = warm_up.MadeUpRobot(tick, warm_up.made_up_frames(tick))
    ring = Channels.open(robot).records
    for number in range(round((robot.safety.rise_time + 1) * robot.rate)):
        tick.step(made_up.inputs(number / robot.rate))
    realtime.freeze_heap()
    granted, pacer, times = realtime.take_realtime()[0], realtime.Pacer(robot.rate), []
    for _ in range(round(settings.seconds * robot.rate)):
        number += 1
        inputs = made_up.inputs(number / robot.rate)
        pacer.wait()
        record = tick.step(inputs)
        ring.publish(record)
        if record.signals:
            times.append(time.monotonic() - pacer.deadline)
    if not times:
        raise SurefootError(f"{robot.name} is {tick.mode} on made-up readings, so its policy could not be timed")
    row = summary(f"policy tick at {robot.rate:g} Hz, without drivers; {granted}", times)
    return [row | {"missed_ticks": pacer.missed, "highest_rate_hz": int(warm_up.BUDGET * 1e6 / row["p99_us"])}]
