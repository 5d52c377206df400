import csv
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import find_free_port, run_cli, wait_until

import lossyloop
from lossyloop import BadInput, LossyloopError
from lossyloop.sweeps import cluster
from lossyloop.sweeps.result import load_sweep

STORED_SWEEPS = Path(__file__).parents[2] / "stored/sweeps"
LOSS = "channel.actuator.loss"
RANDOM_STATE = {"plant.x0": {"uniform": 1}, "steps": 60}
RESULT_FILES = ("runs.csv", "cells.csv", "pairs.csv")
REFERENCE_ARGUMENTS = {
    "set": RANDOM_STATE,
    "vary": {LOSS: [0.1, 0.4], "controller.kind": ["aqc", "aqc-rls"]},
    "runs": 600,
}
REFERENCE_COMMAND = ["sweep", "aqc", "--set=plant.x0={uniform=1}", "--set=steps=60", f"--vary={LOSS}=0.1,0.4"]
REFERENCE_COMMAND += ["--vary=controller.kind=aqc,aqc-rls", "--runs=600"]


def read_results(directory):
    return [(directory / name).read_bytes() for name in RESULT_FILES]


def list_checkpoints(directory):
    return [path.name for path in directory.glob("unfinished/*.npy")]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="module")
def reference():
    return lossyloop.sweep(**REFERENCE_ARGUMENTS, workers=1)


@pytest.mark.parametrize(
    ("name", "settings", "vary"),
    [
        (
            "aqc",
            {"plant.bound": 50, "plant.noise": 1e-4},
            {"controller.kind": ["aqc", "aqc-rls", "ddpg"], LOSS: [0.1, 0.8]},
        ),
        (
            "aqc-rls",
            {"channel.ack.delay": {"kind": "uniform", "high": 3}},
            {"channel.sensor.loss": [0.2], "steps": [40]},
        ),
        ("reactor", {}, {LOSS: [{"kind": "gilbert-elliott", "rate": 0.2, "burst": 3}]}),
        ("pendulum-lossy", {"plant.x0": {"uniform": 0.1}}, {"seed": [3]}),
    ],
)
def test_sweep_each_row_matches_single_simulation(name, settings, vary):
    study = lossyloop.sweep(name, set=RANDOM_STATE | settings, vary=vary, runs=4, tolerance=0.01)
    runs = study.runs
    for row in range(len(runs["run"])):
        cell = np.unravel_index(row // 4, study.plan.shape)
        varied = {key: values[i] for (key, values), i in zip(vary.items(), cell, strict=True)}
        single_run = lossyloop.simulate(
            name, set=RANDOM_STATE | settings | varied | {"run": runs["run"][row]}
        )
        for column in ("status", "cost", "peak", "final_norm"):
            assert runs[column][row] == single_run.summary[column]
        assert runs["lost"][row] == sum(single_run.summary["lost"].values())
        norms = np.append(np.linalg.norm(single_run.x, axis=1), single_run.summary["final_norm"])
        settled = (np.flatnonzero(norms >= 0.01).max(initial=-1) + 1) * single_run.t[1]
        assert runs["settling"][row] == pytest.approx(settled if norms[-1] < 0.01 else np.inf)
    assert lossyloop.simulate(study.scenario(row)).cost == single_run.cost
    assert name != "aqc" or set(runs["status"]) == {"completed", "diverged"}


def test_sweep_cells_and_pairs_match_statistics_of_runs(reference):
    runs = reference.runs
    cost, lost, final = (runs[name].reshape(2, 2, -1) for name in ("cost", "lost", "final_norm"))
    np.testing.assert_allclose(reference.grid("cost_median"), np.median(cost, axis=2))
    np.testing.assert_allclose(reference.grid("cost_p95"), np.quantile(cost, 0.95, axis=2))
    np.testing.assert_array_equal(reference.grid("converged"), (final < 1e-3).mean(axis=2))
    np.testing.assert_array_equal(lost[:, 0], lost[:, 1])
    np.testing.assert_allclose(reference.pairs["cost_ratio"], np.median(cost[:, 1] / cost[:, 0], axis=1))
    assert reference.pairs["controller.kind"].tolist() == ["aqc-rls"] * 2


def test_sweep_script_without_main_guard_writes_identical_files_with_workers(reference, tmp_path):
    call = f"lossyloop.sweep(**{REFERENCE_ARGUMENTS}, workers=3, batch=173, out='out')"
    script = f"import lossyloop\nprint('once')\n{call}"
    (tmp_path / "script.py").write_text(script)
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("once\n", "")
    assert read_results(tmp_path / "out") == read_results(reference.directory)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_sweep_interrupted_stops_workers_and_resumes(signal_number, reference, spawn, tmp_path):
    directory = tmp_path / "out"
    process = spawn(*REFERENCE_COMMAND, "--out=out", "--batch=2", "--workers=2")
    wait_until(lambda: len(list_checkpoints(directory)) > 3)
    workers = psutil.Process(process.pid).children()
    with pytest.raises(BadInput, match="another process"):
        lossyloop.sweep(**REFERENCE_ARGUMENTS, out=directory)
    process.send_signal(signal_number)
    stderr = process.communicate()[1]
    assert len(workers) == 2 and "Traceback" not in stderr
    assert signal_number == signal.SIGKILL or "resume with: lossyloop sweep out" in stderr
    wait_until(lambda: not any(map(is_running, workers)))
    with pytest.raises(BadInput, match="unfinished"):
        load_sweep(directory)

    checkpoint_count = len(list_checkpoints(directory))
    (directory / "unfinished" / min(list_checkpoints(directory))).write_bytes(b"\x93NUMPY truncated")
    if signal_number == signal.SIGINT:
        assert (
            f"({2 * checkpoint_count - 2:,} runs were already finished)" in run_cli("sweep", directory).stdout
        )
    else:
        assert (
            lossyloop.sweep(**REFERENCE_ARGUMENTS, out=directory).resumed_run_count
            == 2 * checkpoint_count - 2
        )
    assert read_results(directory) == read_results(reference.directory)


def test_sweep_finished_leaves_only_documented_files(reference):
    names = {path.name for path in reference.directory.iterdir()}
    assert names == {*RESULT_FILES, "cells", "scenario.toml", "sweep.json"}


def test_notes_same_code_in_several_cells_are_reported_once():
    study = lossyloop.sweep(vary={LOSS: [0.3, 0.4, 0.5]}, set={"plant.noise": 0.01}, runs=1)
    assert [cell.note_codes for cell in study.plan.cells] == [["critical_loss", "noise_above_tolerance"]] * 3
    critical_note, noise_note = study.notes
    assert critical_note.startswith(f"At {LOSS}=0.3: ") and "critical loss 0.25" in critical_note
    assert critical_note.endswith("Likewise in 2 more cells.") and "raise --tolerance" in noise_note


def test_sweep_worker_killed_exits_with_resume_hint(spawn, tmp_path):
    process = spawn(*REFERENCE_COMMAND, "--out=out", "--batch=2", "--workers=2")
    wait_until(lambda: list_checkpoints(tmp_path / "out"))
    psutil.Process(process.pid).children()[0].kill()
    stderr = process.communicate()[1]
    assert process.returncode == 1 and "a worker process ended" in stderr and "resume with" in stderr


def test_cluster_worker_killed_writes_identical_files(reference, spawn, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    port = find_free_port()
    address, no_output = (
        f"tcp://127.0.0.1:{port}",
        {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL},
    )
    module = [sys.executable, "-m"]
    loopback_options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    scheduler = spawn(
        "distributed.cli.dask_scheduler", *loopback_options, f"--port={port}", program=module, **no_output
    )
    options = [address, *loopback_options, "--no-nanny", "--nthreads=1", f"--local-directory={tmp_path}"]
    workers = [spawn("distributed.cli.dask_worker", *options, program=module, **no_output) for _ in range(2)]
    with distributed.Client(address, timeout=60) as client:
        client.wait_for_workers(2, timeout=60)

    process = spawn(*REFERENCE_COMMAND, "--out=out", "--batch=25", "--scheduler", address)
    wait_until(lambda: len(list_checkpoints(tmp_path / "out")) > 3 or process.poll() is not None)
    workers[0].kill()
    assert not (tmp_path / "out/cells.csv").exists()
    assert (process.communicate()[1], process.returncode) == ("", 0)
    assert read_results(tmp_path / "out") == read_results(reference.directory)

    remote = lossyloop.sweep("ddpg", runs=5, scheduler=address)  # the policy file must be sent to the worker
    assert remote.runs["cost"].tolist() == lossyloop.sweep("ddpg", runs=5).runs["cost"].tolist()
    workers[1].kill()
    monkeypatch.setattr(cluster, "NO_WORKER_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(LossyloopError, match="no worker"):
        lossyloop.sweep(runs=5, scheduler=address)

    sweep_process = spawn("sweep", "--out=sweep_process", "--scheduler", address)
    wait_until((tmp_path / "sweep_process/unfinished").exists)
    scheduler.kill()
    (message,) = sweep_process.communicate()[1].splitlines()
    assert sweep_process.returncode == 1 and "the cluster failed" in message and "resume with" in message


def test_cluster_unreachable_scheduler_leaves_no_directory(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with pytest.raises(BadInput, match="cannot connect to a Dask scheduler"):
        lossyloop.sweep(scheduler=f"127.0.0.1:{find_free_port()}", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_sweep_user_class_is_copied_and_its_errors_are_reported(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "law.py").write_text(
        "class Law:\n    def __init__(self, k):\n        self.k = k\n"
        "    def act(self, k, x):\n        print('noise')\n        return -x / self.k + 0 / self.k\n"
    )
    (source / "s.toml").write_text(
        'steps = 3\n[plant]\nA = 1\nB = 1\nx0 = 1\n[controller]\nkind = "law:Law"\n'
    )
    with pytest.raises(BadInput, match=r"cell 1, .*ZeroDivisionError.*law\.py, line 6"):
        lossyloop.sweep(source / "s.toml", vary={"controller.k": [1, 0]}, runs=1, workers=2)
    study = lossyloop.sweep(source / "s.toml", vary={"controller.k": [1, 2]}, runs=1, out=tmp_path / "out")
    shutil.rmtree(source)
    assert study.runs["final_norm"].tolist() == [0, 1 / 8]
    assert lossyloop.simulate(study.scenario(1)).summary["final_norm"] == 1 / 8


@pytest.mark.parametrize(
    ("arguments", "message_pattern"),
    [
        ({"vary": {LOSS: [0.1, 1.5]}}, r"with channel.actuator.loss=1.5: .*probability"),
        ({"vary": {"channel.actuator.los": [0.1]}}, "did you mean 'loss'"),
        ({"vary": {LOSS: [0.1, "10%"]}}, "twice"),
        ({"vary": {LOSS: "0.1,0.2"}}, "must be a list"),
        ({"vary": {LOSS: []}}, "no values"),
        ({"vary": {"run": [1]}}, "--runs"),
        ({"vary": {"controller.gamma": [0.1], "controller": [{}]}}, "would overwrite"),
        ({"vary": {"seed": range(10**15)}}, "limited to"),
        ({"vary": {"seed": range(9999)}, "runs": 10**6}, "limited to"),
        ({"vary": {"seed": [1, 2]}, "compare": "sede"}, "did you mean 'seed'"),
        ({"runs": 0}, "runs must be"),
        ({"tolerance": float("nan")}, "tolerance must be"),
        ({"workers": 0}, "workers must be"),
        ({"scheduler": "somewhere"}, "address"),
        ({"scenario": "demo"}, "endless scenario"),
    ],
)
def test_sweep_invalid_argument_raises_and_leaves_no_directory(arguments, message_pattern, tmp_path):
    with pytest.raises(BadInput, match=message_pattern):
        lossyloop.sweep(**arguments, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_sweep_occupied_directory_is_refused_and_unchanged(reference, tmp_path):
    before = read_results(reference.directory)
    with pytest.raises(BadInput, match="different sweep"):
        lossyloop.sweep(**REFERENCE_ARGUMENTS | {"set": RANDOM_STATE | {"seed": 2}}, out=reference.directory)
    assert read_results(reference.directory) == before
    (tmp_path / "notes.txt").write_text("unrelated")
    with pytest.raises(BadInput, match="not an empty directory"):
        lossyloop.sweep(runs=1, out=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_sweep_command_all_formats_writes_files_and_prints_worst_run(tmp_path):
    format_options = ["--format=svg", "--format=PDF", "--table=latex", "--table=csv", "--metric=cost"]
    stdout = run_cli(*REFERENCE_COMMAND[:-1], "--runs=20", *format_options, cwd=tmp_path).stdout
    (directory,) = (tmp_path / "runs").iterdir()
    assert (directory / "plot.pdf").read_bytes().startswith(b"%PDF") and "<svg" in (
        directory / "plot.svg"
    ).read_text()
    assert r"\begin{tabular}" in (directory / "comparison.tex").read_text()
    assert len((directory / "table.csv").read_text().splitlines()) == 5
    with (directory / "runs.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:7] == [LOSS, "controller.kind", "run", "status", "cost", "peak", "final_norm"]
    replay = stdout.split("worst run   lossyloop ")[1].splitlines()[0].split()
    worst = json.loads(run_cli(*replay, "--json", cwd=tmp_path).stdout)
    assert worst["cost"] == max(float(row["cost"]) for row in rows)


def test_plot_curves_show_cells_and_limits(reference):
    converged, cost = reference.plot(metrics=["converged", "cost"]).axes
    np.testing.assert_array_equal(converged.lines[1].get_ydata(), reference.grid("converged")[:, 1])
    np.testing.assert_allclose(10 ** cost.lines[0].get_ydata(), reference.grid("cost_median")[:, 0])
    assert [line.get_xdata()[0] for line in cost.lines[2:]] == pytest.approx([0.25, 0.1156], abs=1e-4)


def test_plot_heatmap_shows_cells_and_critical_loss():
    study = lossyloop.sweep(vary={LOSS: [0.4, 0, 0.2], "plant.switch.A.1.0": [-2, -4]}, runs=10)
    mesh, critical, _ = study.plot(metrics=["converged"]).axes[0].collections
    np.testing.assert_array_equal(mesh.get_array(), study.grid("converged")[[1, 2, 0]].T[::-1])
    crossings = {y: 0.2 * x for x, y in critical.get_paths()[0].vertices}
    assert (crossings[0], crossings[1]) == pytest.approx((1 / 16, 1 / 4))


@pytest.mark.parametrize(
    ("settings", "vary"),
    [
        ({LOSS: 1, "plant.bound": 2}, {}),
        ({"plant.x0": [0, 0]}, {"description": ["=1+1", "$\\frac$, nan"], "controller.acks": [True, False]}),
        ({"steps": 990}, {LOSS: [0.9, 1], "seed": [1, 2], "controller.kind": ["lqr", "aqc"]}),
    ],
)
def test_sweep_degenerate_grid_plots_and_reads_back(settings, vary, tmp_path):
    study = lossyloop.sweep(set=settings, vary=vary, runs=1)
    for kind in ("curves", "heatmap") if vary else ("curves",):
        study.plot(tmp_path / "plot.png", kind=kind, metrics=["cost", "settling"])
    for key, values in vary.items():
        assert {str(v).lower() for v in study.runs[key]} == {
            str(v * 1.0 if type(v) in (int, float) else v).lower() for v in values
        }
    assert "\n=" not in (study.directory / "runs.csv").read_text()


def test_load_sweep_format_1_opens_and_newer_or_corrupt_is_refused(tmp_path):
    directory = shutil.copytree(STORED_SWEEPS / "format-1", tmp_path / "old")
    study = load_sweep(directory)
    assert study.grid("cost_median").shape == (2, 2) and len(study.runs["cost"]) == 12
    assert len(study.pairs_table().rows) == 2 and "0.25" in str(study.limits_table())
    (note,) = (note for note in study.notes if "critical loss" in note)
    assert note.endswith("Likewise in 1 more cell.")
    assert lossyloop.simulate(study.scenario(4)).cost == pytest.approx(study.runs["cost"][4], rel=1e-3)
    study.plot()

    (directory / "cells.csv").write_text((directory / "cells.csv").read_text()[:-200])
    with pytest.raises(BadInput, match=r"cells\.csv"):
        load_sweep(directory)
    for text, message_pattern in (
        ('{"format": 2}', "newer"),
        ('{"format": 1}', "not a sweep"),
        ("[", "not a sweep"),
    ):
        (directory / "sweep.json").write_text(text)
        with pytest.raises(BadInput, match=message_pattern):
            load_sweep(directory)


@pytest.mark.parametrize(
    ("name", "scenario", "vary"),
    [
        ("format-1", "aqc", {LOSS: [0.1, 0.3], "controller.kind": ["aqc", "aqc-rls"]}),
        ("format-1-ddpg", "ddpg", {LOSS: [0.1, 0.3]}),
    ],
)
def test_sweep_same_call_on_format_1_directory_reuses_its_runs(name, scenario, vary, tmp_path):
    directory = shutil.copytree(STORED_SWEEPS / name, tmp_path / "old")
    overrides = {"steps": 25}
    if scenario == "ddpg":
        overrides["controller.policy"] = STORED_SWEEPS / name / "cells/0/policy.onnx"
    study = lossyloop.sweep(scenario, set=overrides, vary=vary, runs=3, out=directory)
    assert study.resumed_run_count == len(study.runs["cost"])
    with pytest.raises(BadInput, match="different sweep"):
        lossyloop.sweep(scenario, set=overrides | {"steps": 26}, vary=vary, runs=3, out=directory)


def test_sweep_varied_kind_rejects_a_key_suggests_whole_tables():
    vary = {"controller.kind": ["lqr", "aqc"]}
    with pytest.raises(BadInput, match=r"kind=aqc: unknown key controller\.loss_aware.*vary whole tables"):
        lossyloop.sweep(set={"controller": {"kind": "lqr", "loss_aware": True}}, vary=vary, runs=1)
    with pytest.raises(BadInput, match="probability") as error:
        lossyloop.sweep(vary=vary | {LOSS: [2]}, runs=1)
    assert "whole tables" not in str(error.value)


def test_sweep_numpy_arguments_are_accepted_and_row_scenario_outlives_result():
    study = lossyloop.sweep("ddpg", runs=np.int64(2), workers=np.int64(1), tolerance=np.float32(0.5))
    scenario, cost = study.scenario(1), study.runs["cost"][1]
    del study
    assert lossyloop.simulate(scenario).cost == cost
