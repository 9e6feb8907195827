"""Drives a robot from this terminal or a gamepad. It moves only while a key or the pad's left bumper is held."""

import argparse
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from surefoot.errors import InputError
from surefoot.runtime.link.client import Client
from surefoot.tools import options
from surefoot.tools.operating.controls import DEFAULT_SPEED
from surefoot.tools.operating.gamepad import DEFAULT_DEVICE, Gamepad, Layout
from surefoot.tools.operating.terminal import drive_from_terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_connection(parser)
    add = parser.add_argument
    add("--gamepad", type=Path, nargs="?", const=DEFAULT_DEVICE, metavar="DEVICE", help=f"default {DEFAULT_DEVICE}")
    defaults = ",".join(f"{name}={number}" for name, number in Layout()._asdict().items())
    add("--layout", default="", metavar="NAME=NUMBER,...", help=f"the pad's axes and buttons; default {defaults}")
    about = f"the share of the robot's top speeds that a full stick asks for; default {DEFAULT_SPEED}"
    add("--speed", type=options.bounded(0.05, 1), default=DEFAULT_SPEED, metavar="SHARE", help=about)


def run(arguments: argparse.Namespace) -> int:
    layout = Layout.parse(arguments.layout)
    if not arguments.gamepad and not sys.stdin.isatty():
        raise InputError("teleop needs a terminal or --gamepad; from a script, use `surefoot ctl drive`")
    with ExitStack() as stack:
        gamepad = stack.enter_context(closing(Gamepad(arguments.gamepad, layout))) if arguments.gamepad else None
        client = stack.enter_context(closing(Client(arguments.connect or "", keys=arguments.keys, telemetry_rate=10)))
        drive_from_terminal(client, gamepad=gamepad, speed=arguments.speed)
    return 0
