import json
import os
import subprocess
import sys

import pytest

from surefoot.robots.loading import builtin_robots
from surefoot.runtime import faults
from surefoot.tools.main import COMMANDS, main
from tests.support import JOINTS, write_robot


def test_help_imports_nothing_heavy():
    script = "import sys; from surefoot.tools.main import main; main(['--help']); print(*sys.modules)"
    assert not {"numpy", "msgspec", "rich"} & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as ending:
        main([command, "--help"])
    assert (ending.value.code, capsys.readouterr().out.split()[:3]) == (0, ["usage:", "surefoot", command])


def test_an_unknown_command_gets_a_suggestion(capsys):
    assert main(["chek"]) == 2
    assert "did you mean 'check'?" in capsys.readouterr().err


def test_a_missing_extra_is_named():
    script = (
        "import sys; sys.modules['mujoco'] = None; from surefoot.tools.main import main; exit(main(['sim', 'solo8']))"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "'sim' extra" in ended.stderr


@pytest.mark.parametrize("name", builtin_robots())
def test_every_built_in_robot_checks(name, capsys):
    assert main(["check", name]) == 0
    assert "emergency_stop" in capsys.readouterr().out


def test_check_prints_what_was_resolved(tmp_path, capsys):
    path = write_robot(tmp_path, "[safety]\noperator_timeout = 0.4", joints=JOINTS[::-1], stiffness=list(range(8)))
    assert main(["check", str(path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [(joint["name"], joint["stiffness"]) for joint in result["joints"]] == list(
        zip(JOINTS, range(7, -1, -1), strict=True)
    )
    assert [row["signal"] for row in result["signals"]] == ["joint_position", "command", "leg_status"]
    assert [row["fault"] for row in result["faults"]] == list(faults.TABLE)
    assert result["faults"][1]["detection"] == "no fresh command for 0.4 s"


def test_check_reads_a_map_as_run_would(tmp_path, capsys):
    assert main(["check", "f1tenth", "--world", str(tmp_path / "gone.yaml")]) == 2
    assert main(["check", "f1tenth", "--world", str(tmp_path / "ground.toml")]) == 2
    assert "gone.yaml: No such file" in (errors := capsys.readouterr().err) and "needs a ROS map" in errors


@pytest.mark.parametrize("option", ["--log", "--trace"])
def test_an_output_never_replaces_an_input(tmp_path, option):
    path = write_robot(tmp_path)
    before = path.read_bytes()
    assert main(["sim", str(path), option, str(path)]) == 2
    assert path.read_bytes() == before


def test_a_name_that_the_terminal_cannot_show(tmp_path):
    command = [sys.executable, "-m", "surefoot", "check", write_robot(tmp_path, 'name = "Zoë"')]
    assert subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}).startswith(b"Zo\\xeb")


@pytest.mark.parametrize("command", ["check", "sim", "demo"])
def test_a_missing_model_exits_with_2(tmp_path, capsys, command):
    path = write_robot(tmp_path)
    (tmp_path / "policy.onnx").unlink()
    assert main([command, str(path)]) == 2
    assert capsys.readouterr().err == f"surefoot: {tmp_path}/policy.onnx: No such file or directory\n"
