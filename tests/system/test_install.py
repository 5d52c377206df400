"""Installations from a wheel and from a git URL, in clean environments outside the checkout.

They use this Python, and the one that LOSSYLOOP_TEST_PYTHON names.
"""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
import zipfile

import pytest
from cpu_features import has_fma_kernels
from support import ROOT, find_free_port, read_trace_bytes, wait_until

import lossyloop

UV = [sys.executable, "-m", "uv", "--quiet"]
PYTHONS = {"current": sys.executable, "other": os.environ.get("LOSSYLOOP_TEST_PYTHON")}


@pytest.fixture(scope="module")
def shared_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("install")


@pytest.fixture(scope="module")
def wheel(shared_directory):
    subprocess.run([*UV, "build", "--wheel", "--out-dir", shared_directory, ROOT], check=True)
    (path,) = shared_directory.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def git_url(shared_directory):
    """A repository with one commit of the working tree."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    repository = shared_directory / "repository.git"
    subprocess.run(["git", "init", "--quiet", "--bare", repository], check=True)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "add", "--all"], check=True, cwd=ROOT)
    subprocess.run([*git, *identity, "commit", "--quiet", "--message=Test"], check=True, cwd=ROOT)
    return f"git+{repository.as_uri()}"


@pytest.mark.xdist_group("install")
def test_wheel_contains_type_markers(wheel):
    packages = ("lossyloop", "plant_node", "channel", "controller_node", "node_core")
    with zipfile.ZipFile(wheel) as archive:
        assert {f"{package}/py.typed" for package in packages} <= set(archive.namelist())


@pytest.mark.xdist_group("install")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git_url"])
@pytest.mark.parametrize("python", PYTHONS)
def test_install_clean_environment_runs_aqc_ddpg_and_dashboard(
    python, source, request, shared_directory, tmp_path, spawn
):
    if not PYTHONS[python]:
        pytest.skip("LOSSYLOOP_TEST_PYTHON names no second Python")
    # Each test recreates the environment at one path, so the bytecode cache outside it remains valid.
    prefix = shared_directory / python
    subprocess.run([*UV, "venv", "--clear", "--python", PYTHONS[python], prefix], check=True)
    subprocess.run([*UV, "pip", "install", "--python", prefix, request.getfixturevalue(source)], check=True)
    environment = {
        "PATH": "",
        "HOME": str(shared_directory),
        "PYTHONPYCACHEPREFIX": str(shared_directory / "bytecode"),
        "LOSSYLOOP_LOCAL_BROKER": "amqtt",  # as on a machine without Mosquitto
    }
    isolated = {"program": [prefix / "bin/lossyloop"], "env": environment}

    for scenario in ("aqc", "ddpg"):
        output, errors = spawn("run", scenario, "--json", "--out", scenario, **isolated).communicate()
        assert json.loads(output or "{}").get("status") == "completed", errors
    expected = lossyloop.simulate("ddpg", out=tmp_path / "expected")
    if has_fma_kernels():
        assert read_trace_bytes(tmp_path / "ddpg") == read_trace_bytes(expected.directory)
    errors = spawn("train", "ddpg", **isolated).communicate()[1]
    assert "[train]" in errors
    assert "Traceback" not in errors

    port = find_free_port()
    dashboard = spawn("dashboard", "--port", port, **isolated)

    def fetch_page():
        assert dashboard.poll() is None, dashboard.stderr.read()
        try:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return opener.open(f"http://127.0.0.1:{port}", timeout=30).read()
        except OSError:
            return None

    assert b"lossyloop" in wait_until(fetch_page, 120)


def test_help_option_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "lossyloop", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imported
    assert not {"numpy", "scipy", "matplotlib", "torch", "nicegui", "paho"} & set(imported)
