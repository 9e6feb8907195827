"""The faults that any kind of robot can have: its loop, its supply and its stops."""

from collections.abc import Mapping
from dataclasses import dataclass

from surefoot.robots.description import Robot
from surefoot.robots.signals import NEVER, Frame, Source
from surefoot.runtime.controller import Found
from surefoot.runtime.faults import PERSISTENCE
from surefoot.runtime.records import Inputs

BATTERY_TIMEOUT = 3.0  # s; some drives report their supply only once a second


@dataclass(slots=True)
class State:
    # The counters as last seen.
    stops: int = 0
    missed_ticks: int = 0
    dropped_commands: int = 0
    dropped_records: int = 0
    # When each thing was last as it should be.
    on_time: float = NEVER
    charged: float = NEVER
    cool: float = NEVER
    certain: float = NEVER


class Health:
    def __init__(self, robot: Robot, sources: frozenset[Source], frames: list[str]) -> None:
        self.state = State()
        self._safety, self._frames = robot.safety, frames
        self._drives = robot.joint_names or ["drive"]
        self._has_battery = Source.BATTERY in sources and robot.safety.min_battery > 0

    def check(self, inputs: Inputs, frames: Mapping[str, Frame], found: Found) -> None:
        """`found` already holds what the stages last reported."""
        self._check_loop(inputs, found)
        state, now, intent, readings = self.state, inputs.time, inputs.intent, inputs.readings
        if intent.stops != state.stops or readings.emergency_stop:
            state.stops = intent.stops
            found["emergency_stop"] = "wired or on the remote" if readings.emergency_stop else ""
        if intent.dropped_commands != state.dropped_commands:
            state.dropped_commands = intent.dropped_commands
            found["command_dropped"] = ""
        if intent.dropped_records != state.dropped_records:
            state.dropped_records = intent.dropped_records
            found["records_dropped"] = ""

        measured = now - readings.battery_time < BATTERY_TIMEOUT
        if not self._has_battery or (measured and readings.battery >= self._safety.min_battery):
            state.charged = now
        elif now - state.charged >= PERSISTENCE:
            found["battery_low"] = f"{readings.battery:.1f} V" if measured else "no reading"
        self._check_temperatures(readings.temperature, now, found)
        if "uncertain" not in found:
            state.certain = now
        elif now - state.certain >= PERSISTENCE:
            found["still_uncertain"] = ""

        for name in self._frames:
            frame = frames.get(name)
            if frame is None or not now - frame.time < frame.lifetime:
                found["perception_stale"] = name if frame else f"no {name} yet"

    def _check_temperatures(self, temperatures: list[float], now: float, found: Found) -> None:
        limit = self._safety.max_temperature
        for heat in temperatures:
            if not heat <= limit:  # a reading that is no number counts as hot
                if now - self.state.cool >= PERSISTENCE:
                    found["motor_hot"] = self._hot(temperatures)
                return
        self.state.cool = now

    def _hot(self, temperatures: list[float]) -> str:
        drives = zip(self._drives, temperatures, strict=True)
        return ", ".join(name for name, heat in drives if not heat <= self._safety.max_temperature)

    def _check_loop(self, inputs: Inputs, found: Found) -> None:
        state, conditions = self.state, inputs.conditions
        if conditions.missed_ticks == state.missed_ticks:
            state.on_time = inputs.time
        else:
            state.missed_ticks = conditions.missed_ticks
            found["overruns" if inputs.time - state.on_time >= self._safety.overrun_timeout else "overrun"] = ""
        if conditions.guardian_lost:
            found["guardian_lost"] = ""
        if conditions.terminating:
            found["terminating"] = ""
