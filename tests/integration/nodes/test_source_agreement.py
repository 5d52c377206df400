"""Nodes on separate hosts compare their copies of the files and modules that their scenario names."""

import shutil

import pytest
from support import create_run_id, wait_until

import lossyloop
from controller_node.controllers.ddpg import BUNDLED_POLICY
from node_core.config.source_digests import find_differing_source
from node_core.context import RunContext

FILES = {
    "scenario.toml": """
steps = 6
plant = { A = 0.5, B = 1, x0 = 1 }
reference = { kind = "file", file = "setpoints.csv" }
channel.actuator.loss = { kind = "trace", file = "losses.csv" }
controller.kind = "law:Law"
change = [{ step = 3, key = "channel.sensor.loss", value = { kind = "trace", file = "later.csv" } }]
""",
    "setpoints.csv": "1\n" * 6,
    "losses.csv": "lost\n0\n1\n",
    "later.csv": "lost\n1\n0\n",
    "law.py": "from tuning import GAIN\nclass Law:\n    def act(self, k, x):\n        return -GAIN * x\n",
    "tuning.py": "GAIN = 0.1\n",
}


def create_host(directory, replaced_files=None):
    directory.mkdir()
    for name, text in (FILES | (replaced_files or {})).items():
        if text is not None:
            (directory / name).write_bytes(text.encode())
    return directory


def compute_digests(directory, overrides=None):
    return RunContext(lossyloop.Scenario.load(directory, overrides)).compute_source_digests()


def start_node(spawn, role, directory, broker, run_id):
    return spawn("node", role, "scenario.toml", f"--broker={broker.url}", f"--run-id={run_id}", cwd=directory)


@pytest.mark.parametrize(
    ("file_name", "source_name"),
    [
        ("setpoints.csv", "reference.file"),
        ("losses.csv", "channel.actuator.loss.file"),
        ("later.csv", "change.0.value.file"),
        ("law.py", "module law"),
        ("tuning.py", "module tuning"),
    ],
)
def test_source_digests_differ_by_content_but_not_by_line_ends_or_absence(file_name, source_name, tmp_path):
    digests, text = compute_digests(create_host(tmp_path / "original")), FILES[file_name]
    for host, replacement, expected in (
        ("edited", text + "1\n", source_name),
        ("windows", text.replace("\n", "\r\n"), None),
        ("absent", None, None),
    ):
        other_digests = compute_digests(create_host(tmp_path / host, {file_name: replacement}))
        assert find_differing_source(digests, other_digests) == expected


def test_source_digests_include_policy_and_ignore_unrelated_module_of_same_name(tmp_path):
    directory = create_host(tmp_path / "host")
    shutil.copy(BUNDLED_POLICY, directory / "p.onnx")
    overrides = {
        "controller": {"kind": "ddpg", "policy": directory / "p.onnx"},
        "plant": {"kind": "queue:Tank"},
    }
    names = compute_digests(directory, overrides).keys()
    assert "controller.policy" in names and "module queue" not in names


def test_nodes_different_signal_files_refuse_to_run(spawn, broker, tmp_path):
    run_id = create_run_id()
    directories = create_host(tmp_path / "a"), create_host(tmp_path / "b", {"setpoints.csv": "2\n" * 6})
    nodes = [
        start_node(spawn, role, directory, broker, run_id)
        for role, directory in zip(("plant", "controller"), directories, strict=True)
    ]
    wait_until(lambda: any(node.poll() is not None for node in nodes))
    refusing_node = next(node for node in nodes if node.poll() is not None)
    assert "different copy of reference.file" in refusing_node.communicate()[1]
    assert refusing_node.returncode == 2


def test_nodes_each_with_only_its_own_files_complete_run(spawn, broker, tmp_path):
    run_id = create_run_id()
    recordings, modules = dict.fromkeys(["losses.csv", "later.csv"]), dict.fromkeys(["law.py", "tuning.py"])
    absent_files = {"plant": recordings | modules, "channel": modules, "controller": recordings}
    nodes = [
        start_node(spawn, role, create_host(tmp_path / role, absent), broker, run_id)
        for role, absent in absent_files.items()
    ]
    errors = [node.communicate(timeout=120)[1] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0, 0], errors
