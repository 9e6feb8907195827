"""The teacher and the student: what each makes of the ground, and how its two heads read that."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from surefoot.training.risk_averse.ensemble import MEMBERS, MEMORY, Ensemble, Guesses
from surefoot.training.risk_averse.gait import POINTS, Encoded, Gait, accepted, next_pace
from surefoot.training.risk_averse.networks import BELIEF, HEIGHT_SCALE, Doubting, Legs, Pace, height_encoder

DOUBT_SCALE = 0.08  # m; the heads read the deviation in proportion below this, and by its logarithm above


class View(NamedTuple):
    """Each is (robots, 4, ...)."""

    ground: Tensor  # what the legs' head reads
    heights: Tensor  # m above each foot's level
    deviation: Tensor  # m
    memory: dict[str, Tensor]


class Controller(nn.Module):
    privileged: bool  # it reads the true heights

    def __init__(self, gait: Gait, ground: nn.Module) -> None:
        super().__init__()
        self.gait, self.legs, self.pace = gait, Legs(ground), Pace()
        self.memory_sizes = gait.memory_sizes | {"memory_pace": [1]}

    def view(self, signals: dict[str, Tensor], encoded: Encoded) -> View:
        raise NotImplementedError

    def doubt(self, view: View) -> Tensor:
        """The deviation as the heads read it."""
        return view.deviation

    def legs_features(self, view: View, encoded: Encoded) -> Tensor:
        return torch.cat([encoded.body, (encoded.mirror @ view.ground).flatten(1)], 1)

    def pace_features(self, view: View, encoded: Encoded) -> Tensor:
        parts = view.heights * HEIGHT_SCALE, self.doubt(view), self.legs.ground(view.ground), encoded.travel
        return torch.cat(parts, 2).flatten(1)


class Teacher(Controller):
    privileged = True

    def __init__(self, gait: Gait) -> None:
        super().__init__(gait, height_encoder())

    def view(self, signals: dict[str, Tensor], encoded: Encoded) -> View:
        heights = encoded.relative(signals["true_heights"])
        return View(heights * HEIGHT_SCALE, heights, torch.zeros_like(heights), {})


class Student(Controller):
    """Calling it is one step of the exported model."""

    privileged = False

    def __init__(self, gait: Gait) -> None:
        super().__init__(gait, Doubting())
        self.ensemble = Ensemble()
        self.doubts = True  # or else its heads are given zero for the uncertainty
        self.calibration = 1.0  # scales the deviation that is reported; the heads read it unscaled
        self.memory_sizes |= {"memory_belief": [4, MEMBERS, MEMORY], "memory_roughness": [4, POINTS]}

    def start_from(self, teacher: Teacher) -> None:
        self.ensemble.height_encoder.load_state_dict(teacher.legs.ground.state_dict())
        self.legs.head.load_state_dict(teacher.legs.head.state_dict())
        self.pace.load_state_dict(teacher.pace.state_dict())

    def ensemble_inputs(self, signals: dict[str, Tensor], encoded: Encoded) -> tuple[Tensor, Tensor]:
        """The inputs and the new roughness, with a row for each foot."""
        known = signals["height_known"].reshape(-1, POINTS)
        heights = encoded.relative(signals["height_samples"]).flatten(0, 1) * known
        roughness = self.ensemble.roughness(heights, signals["memory_roughness"].flatten(0, 1))
        return self.ensemble.inputs(heights, known, roughness, encoded.foot.flatten(0, 1)), roughness

    def view(self, signals: dict[str, Tensor], encoded: Encoded) -> View:
        ensemble, (inputs, roughness) = self.ensemble, self.ensemble_inputs(signals, encoded)
        sensed = ensemble.encode(inputs)
        memory = ensemble.remember(ensemble.from_input(sensed), signals["memory_belief"].flatten(0, 1).transpose(0, 1))
        return self.combine(ensemble.guess(inputs, sensed, memory))._replace(
            memory={
                "memory_belief": memory.transpose(0, 1).reshape(-1, 4, MEMBERS, MEMORY),
                "memory_roughness": roughness.reshape(-1, 4, POINTS),
            }
        )

    def combine(self, guesses: Guesses) -> View:
        parts = guesses.belief.mean(0), guesses.heights.mean(0), guesses.total_variance().sqrt()
        belief, heights, deviation = (part.reshape(-1, 4, part.shape[1]) for part in parts)
        doubt = (deviation.detach() / DOUBT_SCALE).log1p()
        return View(torch.cat([belief, doubt if self.doubts else doubt * 0], 2), heights, deviation, {})

    def doubt(self, view: View) -> Tensor:
        return view.ground[..., BELIEF:]

    def forward(self, **signals: Tensor) -> dict[str, Tensor]:
        """With `override` at 1 the pace is not asked."""
        encoded = self.gait.encode(signals)
        view = self.view(signals, encoded)
        wish = self.pace(self.pace_features(view, encoded))
        pace = next_pace(signals["memory_pace"], torch.where(signals["override"] > 0.5, 0.5, wish))
        return {
            "joint_target": self.gait.decode(self.legs(self.legs_features(view, encoded)), encoded),
            "pace": accepted(wish),
            "height_estimate": (view.heights + encoded.level).flatten(1),
            "height_deviation": view.deviation.flatten(1) * self.calibration,
        } | {f"next_{name}": tensor for name, tensor in (encoded.memory | view.memory | {"memory_pace": pace}).items()}
