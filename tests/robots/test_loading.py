import shutil

import pytest

from surefoot.errors import InputError
from surefoot.robots.calibration import JointCalibration, save_calibration
from surefoot.robots.loading import BUILTIN, builtin_robots, load_robot
from tests.support import JOINTS

BASE = 'version = 1\nextends = "solo8/body"\n'
KNEE = '[[joint]]\nname = "FL_KFE"\n'


def load(tmp_path, text):
    path = tmp_path / "my robot é.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_robot(path)


@pytest.mark.parametrize("name", builtin_robots())
def test_built_in_robots_load(name):
    assert load_robot(name.upper()).name.startswith(name.partition("/")[0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BASE + "rat = 500", "unknown key 'rat'; did you mean 'rate'?"),
        (BASE + KNEE + "max_torqe = 1", "joint 'FL_KFE': unknown key 'max_torqe'; did you mean 'max_torque'?"),
        (BASE + 'rate = "500 Hz"', "rate: expected a number in Hz, written without the unit, got '500 Hz'"),
        (BASE + "rate = true", "rate: expected a number"),
        (BASE + "rate = nan", "rate: expected a number"),
        (BASE + "rate = 1" + "0" * 400, "rate: expected a number"),
        (BASE + KNEE + "lower = -160", "joint 'FL_KFE': lower: -160 is outside -12.6 to 12.6 rad; is it in another"),
        (BASE + "[safety]\noperator_timeout = 250", "safety: operator_timeout: 250 is outside 0.002 to 2 s"),
        (BASE + KNEE + "lower = 3", "lower (3) must be below upper (2.8)"),
        (BASE + KNEE + "rest = 3", "rest (3) is outside"),
        (BASE + KNEE + "axis = [0, 1]", "axis: expected 3 entries, got 2"),
        (BASE + KNEE + "axis = [0, 0.5, 0]", "axis must have length 1"),
        (BASE + KNEE + "direction = 2", "direction: 2 is not allowed"),
        (BASE + KNEE + KNEE, "joint 'FL_KFE' is given twice"),
        (BASE + '[[joint]]\nname = "FL_KEF"\nlower = -1', "joint 'FL_KEF': the file it extends has no such joint; did"),
        (BASE + '[[leg]]\nname = "FL"\njoints = ["FL_HEF"]\nfoot = [0, 0, 0]', "no joint 'FL_HEF'; did you mean"),
        (BASE + "rate = 20", "sensor_timeout must be at least 1.5 periods"),
        (BASE + "rate = 100\nRate = 200", "'Rate' is given twice"),
        (BASE + "safety = 3", "safety: expected a table"),
        (BASE + "rate = ", "not valid TOML"),
        (BASE + "rate =\xa0500", "not valid TOML: Invalid value, in line 3: 'rate =\\xa0500'"),
        (BASE + 'rate = "500"', "leave out the quotes"),
        ((BASE + "# 80 °C").encode("cp1252"), "line 3 is not UTF-8"),
        ('version = 1\nextends = "gone.toml"', "é.toml: extends: "),
        (BASE + "rate = " + "[" * 5000, "nested too deeply"),
        (BASE + "#" * 2**20, "larger than the limit of 1 MiB"),
        (BASE.encode("utf-16"), "save it as UTF-8"),
        ('extends = "solo8"', "'version' is missing"),
        ("version = 2", "version: 2 is not known"),
        ('version = 1\nextends = "solo"', "did you mean 'solo8'?"),
        ('version = 1\nextends = "my robot é.toml"', "do they extend each other?"),
        ('version = 1\nname = "x"\nrate = 100', "either [[joint]] tables or a [car] table"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_named(tmp_path, text, words):
    with pytest.raises(InputError) as error:
        load(tmp_path, text)
    assert words in str(error.value)
    assert str(tmp_path) in str(error.value)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, line_end):
    text = '\ufeffVersion = 1\nEXTENDS = "Solo8/Body"\nRate = 2.5e2\n\n[[Joint]]\nName = "FL_KFE"\nMax-Torque = 1\n\n\n'
    robot = load(tmp_path, text.replace("\n", line_end))
    assert (robot.rate, robot.joint_names) == (250, JOINTS)
    assert (robot.joints[1].max_torque, robot.joints[1].upper) == (1, 2.8)


def test_paths_are_relative_to_the_file_that_gives_them(tmp_path):
    shutil.copy(BUILTIN / "solo8/body.toml", tmp_path)
    (tmp_path / "site").mkdir()
    robot = load(tmp_path / "site", 'version = 1\nextends = "..\\\\body.toml"\n[recorder]\ndirectory = "logs"')
    assert (robot.simulation.model, robot.recorder.directory) == (f"{tmp_path}/body.xml", f"{tmp_path}/site/logs")


def test_a_shipped_model_is_named_without_its_folder(tmp_path):
    robot = load(tmp_path, BASE + '[[stage]]\nkind = "policy"\nmodel = "shipped:solo8-policy.onnx"')
    assert robot.stages == load_robot("solo8").stages[-1:]


def test_a_calibration_is_matched_by_name_and_must_be_whole(tmp_path):
    entries = [JointCalibration(name, 0.1 * index, -1) for index, name in enumerate(JOINTS)]
    save_calibration(tmp_path / "zero.toml", entries[::-1])
    robot = load(tmp_path, BASE + 'calibration = "zero.toml"')
    assert [(joint.offset, joint.direction) for joint in robot.joints] == [(0.1 * index, -1) for index in range(8)]
    save_calibration(tmp_path / "zero.toml", [*entries, entries[0]])
    with pytest.raises(InputError, match="'FL_HFE' is given twice"):
        load(tmp_path, BASE + 'calibration = "zero.toml"')
    save_calibration(tmp_path / "zero.toml", entries[1:])
    with pytest.raises(InputError, match="'FL_HFE' is missing"):
        load(tmp_path, BASE + 'calibration = "zero.toml"')
