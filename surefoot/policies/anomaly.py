"""The stage that notices conditions which the policy never met. Its whole judgement is in its model."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

from surefoot import validation
from surefoot.policies.model_stage import ModelStage
from surefoot.policies.stage import Finding, Signals
from surefoot.robots.description import Robot
from surefoot.robots.signals import Frame


class AnomalyStage(ModelStage):
    class Options(ModelStage.Options):
        # Multiplies the level of alarm. A real robot surprises a model that has only met its simulation.
        tolerance: Annotated[float, Meta(ge=0.1, le=100)] = 1.0

    role = "anomaly"
    output = "anomaly_alarm"

    def __init__(self, options: Options, robot: Robot, where: str) -> None:
        super().__init__(options, robot, where)
        self.reads = [name for name in self.reads if name != "anomaly_tolerance"] + ["override"]
        self.writes = [*self.writes, "command"]
        self._causes = validation.convert(self.manifest.settings.get("causes"), list[str], f"{self.model.path}: causes")

    def step(self, signals: Signals, frames: Mapping[str, Frame]) -> Finding | None:
        signals["anomaly_tolerance"] = [self.options.tolerance]
        super().step(signals, frames)
        if not signals["anomaly_alarm"][0]:
            return None
        self.detail = max(zip(signals["anomaly_surprise"], self._causes, strict=True))[1]
        if not signals["override"][0]:
            return Finding.UNCERTAIN
        # The only way off ice is across it.
        signals["command"] = [part * self.robot.safety.slow_factor for part in signals["command"]]
        return Finding.OVERRIDDEN
