"""A user's file with the name of one of lossyloop's packages."""

import subprocess
import sys

import pytest
from support import run_cli

PACKAGES = ["channel", "plant_node", "controller_node", "node_core"]


def run_script(directory, source, file_name="experiment.py"):
    (directory / file_name).write_text(source)
    command = [sys.executable, directory / file_name]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def assert_error_names_path(process, path):
    assert process.returncode != 0
    error = process.stderr.splitlines()[-1]
    assert f"{path} shadows lossyloop's package {path.stem!r}; rename it" in error


@pytest.mark.parametrize("package", PACKAGES)
def test_script_shadowing_module_error_names_file(tmp_path, package):
    (tmp_path / f"{package}.py").write_text("print('imported')")
    process = run_script(tmp_path, "import lossyloop\nlossyloop.simulate()")
    assert_error_names_path(process, tmp_path / f"{package}.py")
    assert process.stdout == ""


def test_script_with_package_name_error_names_script(tmp_path):
    process = run_script(tmp_path, "import lossyloop.design", "channel.py")
    assert_error_names_path(process, tmp_path / "channel.py")


def test_script_shadowing_package_error_names_directory(tmp_path):
    (tmp_path / "channel").mkdir()
    (tmp_path / "channel" / "__init__.py").touch()
    assert_error_names_path(run_script(tmp_path, "import lossyloop"), tmp_path / "channel")


def test_script_data_directory_with_package_name_is_allowed(tmp_path):
    (tmp_path / "channel").mkdir()
    process = run_script(tmp_path, "import lossyloop\nprint(lossyloop.simulate().status)")
    assert process.stdout == "completed\n", process.stderr


@pytest.mark.parametrize("first_import", ["import lossyloop", "import lossyloop.launcher.api"])
def test_run_module_created_after_import_error_names_file(tmp_path, first_import):
    path = tmp_path / "channel.py"
    source = f"""
{first_import}
import importlib
open({str(path)!r}, "w").close()
importlib.invalidate_caches()
lossyloop.run()
"""
    assert_error_names_path(run_script(tmp_path, source), path)


@pytest.mark.parametrize("package", PACKAGES)
def test_module_command_shadowing_module_exits_with_bad_input(tmp_path, package):
    (tmp_path / f"{package}.py").touch()
    process = run_cli("simulate", cwd=tmp_path)
    assert_error_names_path(process, tmp_path / f"{package}.py")
    assert process.returncode == 2


def test_run_command_plugin_named_channel_beside_scenario_completes(tmp_path):
    directory = tmp_path / "experiment"
    directory.mkdir()
    (directory / "channel.py").write_text("class Zero:\n    def act(self, k, x):\n        return [0.0]\n")
    (directory / "zero.toml").write_text(
        'steps = 5\nplant = { A = [[0.5]], B = [[1]], x0 = [1] }\ncontroller.kind = "channel:Zero"\n'
    )
    process = run_cli("run", directory / "zero.toml", cwd=tmp_path)
    assert "completed after 5 steps" in process.stdout, process.stderr
