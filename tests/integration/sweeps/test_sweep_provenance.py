"""A sweep never combines or returns rows of other code or data than it was asked to run."""

import json
import os
import shutil
import subprocess
import sys
import types

import numpy as np
import pytest
from support import ROOT

import lossyloop
from lossyloop import BadInput
from lossyloop.sweeps import api
from lossyloop.sweeps.checkpoints import CheckpointStore
from lossyloop.sweeps.execution import ExecutionOptions
from lossyloop.sweeps.metrics import RUN_METRICS_DTYPE
from lossyloop.sweeps.object_digest import compute_object_digest

LAW = "class Law:\n    def act(self, k, x):\n        return -GAIN * x\n"
LAZY_LAW = "class Law:\n    def act(self, k, x):\n        from tuning import GAIN\n        return -GAIN * x\n"
# The kind, its files, and the one to edit.
LAYOUTS = {
    "file": ("law:Law", {"law.py": "GAIN = 0.5\n" + LAW}, "law.py"),
    "helper": (
        "law:Law",
        {"law.py": "from tuning import GAIN\n" + LAW, "tuning.py": "GAIN = 0.5"},
        "tuning.py",
    ),
    "lazy-helper": ("law:Law", {"law.py": LAZY_LAW, "tuning.py": "GAIN = 0.5"}, "tuning.py"),
    "package": (
        "rig.law:Law",
        {
            "rig/__init__.py": "",
            "rig/law.py": "from .tuning import GAIN\n" + LAW,
            "rig/tuning.py": "GAIN = 0.5",
        },
        "rig/tuning.py",
    ),
    "namespace-package": (
        "law:Law",
        {"law.py": "from bench.parts.tuning import GAIN\n" + LAW, "bench/parts/tuning.py": "GAIN = 0.5"},
        "bench/parts/tuning.py",
    ),
    "data-file": (
        "law:Law",
        {"law.py": "import pathlib\nGAIN = float(pathlib.Path('gain').read_text())\n" + LAW, "gain": "0.5"},
        "gain",
    ),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(api.Sweep, "save_outputs", lambda self: [])


def create_scenario(kind):
    return {"steps": 1, "plant": {"A": 1, "B": 1, "x0": 1}, "controller": {"kind": kind}}


def write_layout(name, directory):
    kind, files, edited_file = LAYOUTS[name]
    for relative_path, text in files.items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_text(text)
    return create_scenario(kind), directory / edited_file


def replace_gain(path, old="0.5", new="0.8"):
    """Keep the size and the modification time, by which Python validates a .pyc file."""
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def start_sweep(scenario, **arguments):
    """Leave a sweep in `out` with one finished batch of 2 runs."""
    save_batch = CheckpointStore.save_batch

    def save_and_interrupt(*save_arguments):
        save_batch(*save_arguments)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointStore, "save_batch", save_and_interrupt)
        lossyloop.sweep(scenario, runs=4, batch=2, out="out", **arguments)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_simulate_edited_import_runs_new_code(layout, tmp_path):
    scenario, edited_file = write_layout(layout, tmp_path)
    assert lossyloop.simulate(scenario).applied.item() == -0.5
    replace_gain(edited_file)
    assert lossyloop.simulate(scenario).applied.item() == -0.8


def test_simulate_helper_imported_by_script_then_edited_runs_and_stores_new_code(tmp_path):
    scenario, _ = write_layout("helper", tmp_path)
    script = f"""
import pathlib, lossyloop, tuning
pathlib.Path("tuning.py").write_text("GAIN = 0.8")
print(lossyloop.simulate({scenario}, out="out").applied.item())
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.stdout, (tmp_path / "out/tuning.py").read_text()) == ("-0.8\n", "GAIN = 0.8")


def test_simulate_unchanged_helper_is_imported_once(tmp_path):
    scenario, _ = write_layout("helper", tmp_path)
    lossyloop.simulate(scenario)
    module = sys.modules["tuning"]
    lossyloop.simulate(scenario)
    assert sys.modules["tuning"] is module


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sweep_repeated_after_edit_is_refused_until_restored(layout, tmp_path):
    scenario, edited_file = write_layout(layout, tmp_path)
    start_sweep(scenario)
    for resumed_run_count in (2, 4):  # unfinished, and then finished
        replace_gain(edited_file)
        with pytest.raises(BadInput, match="has changed"):
            lossyloop.sweep(scenario, runs=4, out="out")
        replace_gain(edited_file, "0.8", "0.5")
        study = lossyloop.sweep(scenario, runs=4, out="out")
        assert (study.resumed_run_count, study.runs["final_norm"].tolist()) == (resumed_run_count, [0.5] * 4)


@pytest.mark.parametrize("layout", ["file", "helper", "lazy-helper"])
def test_resume_after_edit_of_copied_file_uses_copy(layout, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    scenario, edited_file = write_layout(layout, tmp_path)
    start_sweep(scenario)
    replace_gain(edited_file)
    assert api.complete_sweep(tmp_path / "out", ExecutionOptions()).runs["final_norm"].tolist() == [0.5] * 4


@pytest.mark.parametrize(("layout", "message"), [("package", "module rig.tuning"), ("data-file", "cell 0")])
def test_resume_after_edit_of_uncopied_file_is_refused(layout, message, tmp_path):
    scenario, edited_file = write_layout(layout, tmp_path)
    start_sweep(scenario)
    replace_gain(edited_file)
    with pytest.raises(BadInput, match=message):
        api.complete_sweep(tmp_path / "out", ExecutionOptions())
    assert len(list(tmp_path.glob("out/unfinished/*.npy"))) == 1


def test_resume_after_edit_of_cell_scenario_is_refused(tmp_path):
    start_sweep("aqc", set={"steps": 25})
    replace_gain(tmp_path / "out/cells/0/scenario.toml", "steps = 25", "steps = 26")
    with pytest.raises(BadInput, match=r"scenario\.toml differs"):
        api.complete_sweep(tmp_path / "out", ExecutionOptions())


def test_resume_class_with_unseeded_generator_is_accepted(tmp_path):
    (tmp_path / "law.py").write_text("import random\n" + LAW.replace("GAIN", "random.random()"))
    start_sweep(create_scenario("law:Law"))
    assert lossyloop.sweep(create_scenario("law:Law"), runs=4, out="out").resumed_run_count == 2


def test_sweep_script_class_is_compared_between_processes(tmp_path):
    call = f"print(lossyloop.sweep({create_scenario('__main__:Law')}, runs=2, out='out').resumed_run_count)"
    header = "import lossyloop\nfrom lossyloop.sweeps.result import Sweep\nSweep.save_outputs = lambda _: 0\n"
    outputs = []
    # The changed branch is never taken, so only the hash can tell.
    for prefix in ("LIMIT = 9\n", "# moved down\n\nLIMIT = 9\n", "LIMIT = 8\n"):
        law = LAW.replace("-GAIN * x", "-x if k < LIMIT and 'a' in {'a', 'b', 'c'} else 0")
        (tmp_path / "script.py").write_text(header + prefix + law + call)
        process = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
        outputs.append(process.stdout.strip() or process.stderr)
    assert outputs[:2] == ["0", "2"] and "class __main__:Law has changed" in outputs[2]


SCRIPT = """
import dataclasses, functools, numpy as np
K = np.array([1.5])
SETTINGS = {"limit": 2.5}
@functools.cache
def compute_offset(scale=3.5): return scale
def create_filter(pole): return lambda x: pole * x
smooth = create_filter(4.5)
@dataclasses.dataclass
class Base:
    bias: float = 5.5
    @property
    def level(self): return 6.5
class Law(Base):
    @staticmethod
    def clip(x): return min(x, 7.5)
    def act(self, k, x): return [K @ smooth(x) + SETTINGS["limit"] + compute_offset() for _ in "a"]
UNUSED = 8.5
"""


@pytest.mark.parametrize("number", [f"{i}.5" for i in range(1, 9)])
def test_object_digest_changes_only_with_referenced_code_and_data(number, monkeypatch):
    def compute_digest(source):
        monkeypatch.setitem(sys.modules, "notebook", module := types.ModuleType("notebook"))
        exec(source, vars(module))
        return compute_object_digest(module.Law)

    assert compute_digest(SCRIPT) == compute_digest("\n\n" + SCRIPT)
    assert (compute_digest(SCRIPT) == compute_digest(SCRIPT.replace(number, "0.25"))) == (number == "8.5")


@pytest.mark.parametrize(("cost_factor", "resumed_run_count"), [(1, 2), (2, 0)])
def test_resume_release_sweep_keeps_only_reproducible_batches(cost_factor, resumed_run_count, tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/sweeps/format-1", tmp_path / "old")
    expected = lossyloop.load_sweep(directory)
    checkpoint = np.zeros(2, RUN_METRICS_DTYPE)
    for row in range(2):
        summary = lossyloop.simulate(expected.scenario(row)).summary
        values = (cost_factor * summary["cost"], summary["peak"], summary["final_norm"])
        checkpoint[row] = (False, *values, expected.runs["settling"][row], expected.runs["lost"][row])
    for name in ("runs.csv", "cells.csv", "pairs.csv"):
        (directory / name).unlink()
    (directory / "unfinished").mkdir()
    np.save(directory / "unfinished/0-0-2.npy", checkpoint)
    plan = json.loads((directory / "sweep.json").read_text())
    (directory / "sweep.json").write_text(json.dumps(plan | {"version": "0.0.9"}))

    study = api.complete_sweep(directory, ExecutionOptions())
    assert study.resumed_run_count == resumed_run_count and list(study.runs) == list(expected.runs)
    np.testing.assert_allclose(study.runs["cost"], expected.runs["cost"], rtol=1e-3)
