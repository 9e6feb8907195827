"""Every fault, in one table. It drives the supervisor, `surefoot check`, the manual and a test for each row."""

from enum import Enum, IntEnum
from typing import NamedTuple

from surefoot.robots.description import Robot


class Reaction(IntEnum):
    """The worst active one wins."""

    WARN = 0
    SLOW = 1
    STAND = 2  # zero command, still under the policy or the filter
    PARK = 3  # come to a stand, lie down, switch off
    STOP = 4  # damp or brake without the policy, then switch off
    OFF = 5


class Clears(Enum):
    ITSELF = "by itself"
    ON_PRESS = "on a new press of the deadman"
    ON_ARMING = "on arming"
    ON_RESET = "on reset"  # latched


class Fault(NamedTuple):
    legged: Reaction
    car: Reaction
    clears: Clears
    detection: str  # with fields of the robot file's [safety] in braces
    message: str
    advice: str

    def reaction(self, robot: Robot) -> Reaction:
        return self.car if robot.car else self.legged


WARN, SLOW, STAND, PARK, STOP, OFF = Reaction
ITSELF, ON_PRESS, ON_ARMING, ON_RESET = Clears
# How long a low battery, a hot motor or an uncertain model must last.
PERSISTENCE = 1.0  # s

LEGGED_WORDS = {
    WARN: "report",
    SLOW: "slow down",
    STAND: "stand",
    PARK: "stand, lie down, off",
    STOP: "damp, then off",
    OFF: "off",
}
CAR_WORDS = LEGGED_WORDS | {
    STAND: "brake through the filter",
    PARK: "brake through the filter, off",
    STOP: "brake ramp, then off",
}

# fmt: off
TABLE = {
    "deadman_released": Fault(
        STAND, STAND, ITSELF, "nobody holds the deadman",
        "Nobody is driving", "Hold the deadman to drive."),
    "operator_lost": Fault(
        STAND, STAND, ON_PRESS, "no fresh command for {operator_timeout:g} s",
        "The operator's commands stopped arriving", "Check the link, then let go and press again."),
    "press_ignored": Fault(
        STAND, STAND, ON_PRESS, "the deadman has been held since before arming or a stand",
        "This press of the deadman no longer counts", "Let go and press again."),
    "operator_absent": Fault(
        PARK, PARK, ON_ARMING, "nobody drove for {idle_timeout:g} s",
        "Nobody drove, so the robot parked itself", "Arm it again."),
    "command_dropped": Fault(
        WARN, WARN, ITSELF, "a stale, repeated or malformed command; it does not refresh the deadman",
        "Commands were dropped", "Check the link and the program that sends them."),
    "imu_lost": Fault(
        STOP, STOP, ON_RESET, "silent or invalid for {sensor_timeout:g} s, or frozen for {frozen_timeout:g} s",
        "The IMU gives no usable data", "Check its cable and power."),
    "feedback_lost": Fault(
        STOP, STOP, ON_RESET, "a drive silent or invalid for {sensor_timeout:g} s",
        "A drive stopped answering", "Check its bus and power."),
    "drive_fault": Fault(
        STOP, OFF, ON_RESET, "a drive reports a fault, or lost its zero; it is switched off",
        "A drive reports a fault", "Check the drive; power-cycle it if the fault stays."),
    "runaway": Fault(
        STOP, OFF, ON_RESET, "1.5 times its speed limit for {sensor_timeout:g} s; it is switched off",
        "A drive ran away", "Check its direction, encoder and calibration."),
    "tracking_error": Fault(
        STOP, STOP, ON_RESET,
        "{tracking_error:g} rad from its target for {tracking_timeout:g} s, or half that after standing up",
        "A joint does not follow its target", "Look for an obstruction, a dead motor or another controller."),
    "homing_failed": Fault(
        STOP, STOP, ON_RESET, "no index pulse in the whole search",
        "Homing found no index pulse", "Check that the joint turns freely, and its encoder cable."),
    "leg_failed": Fault(
        WARN, WARN, ITSELF, "the discriminator names one leg or its drive fails, and the policy has a gait for it",
        "A leg has failed and the robot is limping", "Drive it somewhere safe and inspect the leg."),
    "legs_failed": Fault(
        STOP, STOP, ON_RESET, "more failed legs than the policy has a gait for",
        "Too many legs have failed", "Inspect the legs."),
    "perception_stale": Fault(
        STAND, STOP, ON_PRESS, "a map past its lifetime, or a pose older than {pose_timeout:g} s",
        "The map or the pose is out of date", "Check the sensor and the program behind it."),
    "policy_failed": Fault(
        STOP, STOP, ON_RESET, "an exception or a non-finite output, in the same tick and before any clamp",
        "A model failed", "Replay the log to see its inputs."),
    "target_clamped": Fault(
        WARN, WARN, ITSELF, "a target beyond a limit; it is clamped in the same tick",
        "A target was clamped", "Nothing, unless it happens all the time."),
    "target_stuck": Fault(
        PARK, PARK, ON_RESET, "a target beyond a limit for {clamp_timeout:g} s",
        "The policy keeps asking for more than a limit allows", "Check that the model suits this robot."),
    "overrun": Fault(
        WARN, WARN, ITSELF, "a missed deadline; it is skipped and counted",
        "The loop missed a deadline", "Nothing, unless it happens often."),
    "overruns": Fault(
        STOP, STOP, ON_RESET, "no tick on time for {overrun_timeout:g} s",
        "The loop cannot keep its rate", "Lower the rate or the load, or allow real-time scheduling."),
    "control_lost": Fault(
        STOP, STOP, ON_ARMING,
        "the guardian sees control die, or hang for {heartbeat_timeout:g} s; a restart is always disarmed",
        "The control process died or hung", "Read the service's journal and the last log."),
    "guardian_lost": Fault(
        PARK, PARK, ON_RESET, "the guardian died or hung",
        "The guardian is gone", "Restart the service."),
    "uncertain": Fault(
        SLOW, SLOW, ITSELF, "a safety layer reports conditions that it never met",
        "The robot is unsure, and has slowed", "Look at the ground and the load."),
    "still_uncertain": Fault(
        STAND, STAND, ON_PRESS, f"uncertain for {PERSISTENCE:g} s",
        "The robot is unsure, and has stopped", "Look at the ground and the load, then press again."),
    "ground_unseen": Fault(
        WARN, WARN, ITSELF, "the policy stops by itself, and doubts ground ahead that no camera has seen",
        "Refusing: it cannot see the ground ahead", "Look for an edge or a covered camera. Steer away, or override."),
    "ground_noisy": Fault(
        WARN, WARN, ITSELF, "the policy stops by itself, and doubts the heights that it has for the ground ahead",
        "Refusing: its map of the ground ahead is unreliable", "Look for dust or glare. Steer away, or override."),
    "ground_impassable": Fault(
        WARN, WARN, ITSELF, "the policy stops by itself, and is sure of the ground ahead",
        "Refusing: it sees a wall or a drop", "Steer away."),
    "looking": Fault(
        WARN, WARN, ITSELF, "it refused unseen ground, and a working camera can be turned onto it",
        "Turning to look at the ground ahead", "Keep holding the deadman, or let go to stop."),
    "overridden": Fault(
        WARN, WARN, ITSELF, "the operator holds the override; the policy cannot refuse, and walks slowly",
        "Override: the robot will not stop for the ground", "Watch its feet."),
    "filter_infeasible": Fault(
        STAND, STAND, ITSELF, "the safety filter finds no safe action, and uses its backup manoeuvre",
        "The safety filter has taken over", "Steer away from the obstacle."),
    "keeping_out": Fault(
        WARN, WARN, ITSELF, "the keep-out filter changes the command",
        "The robot is keeping out of a zone", "Turn away from it."),
    "filter_failed": Fault(
        STOP, STOP, ON_RESET, "the safety filter's value is not finite, or the robot is off its map",
        "The safety filter has no answer", "Put the robot back on the map."),
    "fallen": Fault(
        STOP, OFF, ON_RESET, "tilted more than {max_tilt:g} rad",
        "The robot has fallen over", "Set it upright. If it is, check the IMU's mounting."),
    "battery_low": Fault(
        PARK, PARK, ON_RESET, f"under {{min_battery:g}} V for {PERSISTENCE:g} s",
        "The battery is low", "Charge or change it."),
    "motor_hot": Fault(
        PARK, PARK, ON_RESET, f"a drive reports over {{max_temperature:g}} degrees C for {PERSISTENCE:g} s",
        "A motor is hot", "Let it cool."),
    "records_dropped": Fault(
        WARN, WARN, ITSELF, "a full disk or a slow recorder; records are dropped and counted",
        "The log has gaps", "Free some disk space."),
    "emergency_stop": Fault(
        STOP, STOP, ON_RESET, "a station's stop or the wired stop, in the next tick",
        "Emergency stop", "Release the stop, then reset."),
    "terminating": Fault(
        PARK, PARK, ITSELF, "SIGTERM; the service exits once the robot is off",
        "The service is shutting down", "Wait."),
}
# fmt: on


def describe(key: str, detail: str = "") -> str:
    """A fault as the operator reads it. A robot or a log of a later release may name one that is not in the table."""
    return (TABLE[key].message if key in TABLE else key) + (f" ({detail})" if detail else "")


def clears(fault: Fault, robot: Robot) -> Clears:
    """A stop always latches, even where the same fault only stands the other kind of robot."""
    return ON_RESET if fault.reaction(robot) >= STOP and fault.clears is ON_PRESS else fault.clears


def resolved(robot: Robot) -> list[dict[str, str]]:
    """The table in words, with this robot's thresholds and reactions."""
    thresholds = {name: getattr(robot.safety, name) for name in robot.safety.__struct_fields__}
    words = CAR_WORDS if robot.car else LEGGED_WORDS
    return [
        {
            "fault": key,
            "detection": fault.detection.format(**thresholds),
            "reaction": words[fault.reaction(robot)],
            "clears": clears(fault, robot).value,
        }
        for key, fault in TABLE.items()
    ]
