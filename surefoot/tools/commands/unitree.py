"""Says whether a Unitree robot is under the maker's own controller, and releases or restores that controller."""

import argparse
from contextlib import ExitStack

from surefoot.drivers.hardware import make_drivers
from surefoot.drivers.unitree import Unitree
from surefoot.drivers.unitree.switcher import Switcher
from surefoot.errors import InputError
from surefoot.robots.loading import load_robot
from surefoot.runtime.processes.ownership import claim
from surefoot.tools import options

_WARNINGS = {
    ("release", "go2"): "The robot will lie down and go limp. Is there room for that?",
    ("release", "g1"): "The robot will stop balancing and go limp. Does it hang in its harness?",
    ("restore", "go2"): "The robot may stand up. Is everybody clear of it?",
    ("restore", "g1"): "The robot may move. Does it hang in its harness, with everybody clear of it?",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["status", "release", "restore"])
    options.add_robot(parser)
    parser.add_argument("--name", default="normal", help="the controller to restore: the name that release printed")
    parser.add_argument("--lying", action="store_true", help="a Go2 lies already, so do not ask it to")
    parser.add_argument("--yes", action="store_true", help="do not ask before the robot moves")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    robot = load_robot(arguments.robot, calibrated=False)
    driver = next((each for each in make_drivers(robot) if isinstance(each, Unitree)), None)
    if driver is None:
        raise InputError(f'{robot.source}: has no [[driver]] of kind "unitree"')
    if arguments.action != "status" and not arguments.yes:
        options.confirm(_WARNINGS[arguments.action, driver.options.family])
    with ExitStack() as stack:
        if arguments.action == "restore":  # never under a running service
            stack.enter_context(claim([driver]))
        driver.connect()
        stack.callback(driver.close)
        switcher = Switcher(driver.port)
        before = switcher.mode()
        if arguments.action == "release" and before:
            if driver.options.family == "go2" and not arguments.lying:
                switcher.lie_down()
            switcher.release()
        elif arguments.action == "restore" and not before:
            switcher.restore(arguments.name)
        after = switcher.mode()
    if arguments.json:
        options.print_json({"before": before, "controller": after})
    elif after:
        print(f"The maker's controller {after!r} has the robot.")
    else:
        print(f"The maker's controller {before!r} is now released." if before else "No controller of the maker's runs.")
    return 0
