"""Stop signals, failed streams and full disks leave a consistent run directory, or none."""

import errno
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import LOSSYLOOP, read_summary, wait_until

import lossyloop
from lossyloop.records.files import RUN_FILES, write_atomically
from lossyloop.records.interrupts import defer_interrupts

LONG_RUN = ("simulate", "--set=steps=100000000", "--set=plant.noise=0.01", "--set=channel.actuator.loss=0")
LATE_COMMANDS = {
    "steps": 1200,
    "plant": {"A": 0.5, "B": 1, "noise": 1, "on_late": "apply"},
    "channel": {"actuator": {"delay": 2}},
    "controller": {"kind": "gain", "K": 0.1},
}


def assert_directory_consistent(directory):
    """Assert that the directory is absent, or has a final summary of exactly its rows."""
    if not directory.exists():
        return None
    result = lossyloop.load(directory)
    assert {path.name for path in directory.iterdir()} <= set(RUN_FILES)
    assert result.reason_code != "unfinished"
    assert result.k.tolist() == list(range(result.summary["steps"]))
    assert result.applied_late.sum() == result.summary["late_commands"]["applied"]
    assert (directory / "trace.csv").read_bytes().endswith(b"\n")
    assert result.scenario.data
    if (directory / "plot.png").exists():
        assert (directory / "plot.png").read_bytes()[-8:-4] == b"IEND"
    return result


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_simulate_command_stop_signal_writes_final_summary(spawn, tmp_path, number):
    process = spawn(*LONG_RUN, "--out=run", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    wait_until(lambda: read_summary(tmp_path / "run").get("steps"))
    process.send_signal(number)
    assert process.communicate()[1] == "error: the run was aborted: interrupted\n"
    assert assert_directory_consistent(tmp_path / "run").reason_code == "interrupted"
    assert (tmp_path / "run/plot.png").exists()


def test_simulate_function_sigterm_closes_run_and_ends_process(spawn, tmp_path):
    code = "import lossyloop; lossyloop.simulate(set={'steps': 10**8, 'channel.actuator.loss': 0}, out='run')"
    process = spawn("-c", code, program=[sys.executable])
    wait_until(lambda: read_summary(tmp_path / "run").get("steps"))
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert assert_directory_consistent(tmp_path / "run").reason_code == "interrupted"


def test_simulate_command_sigkill_leaves_only_run_files(spawn, tmp_path):
    process = spawn(*LONG_RUN, "--out=run")
    wait_until(lambda: read_summary(tmp_path / "run").get("steps"))
    process.kill()
    process.wait()
    assert not list((tmp_path / "run").glob(".reserve*"))
    result = lossyloop.load(tmp_path / "run")
    assert (result.status, result.reason_code) == ("aborted", "unfinished")
    assert len(result.x) >= result.summary["steps"]


@pytest.mark.parametrize("fault", ["interrupt", "full disk"])
def test_simulate_fault_at_each_write_leaves_consistent_directory(tmp_path, monkeypatch, fault):
    open_path, open_count = Path.open, 0

    def open_with_fault(path, mode="r", *arguments, **options):
        nonlocal open_count
        file = open_path(path, mode, *arguments, **options)
        open_count += "r" not in mode
        if open_count == fault_index and "r" not in mode:
            if fault == "interrupt":
                signal.raise_signal(signal.SIGINT)
            else:
                with file:
                    file.write(b"1,2")
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    monkeypatch.setattr(Path, "open", open_with_fault)
    monkeypatch.setattr(lossyloop.Result, "plot", lambda *_: None)
    reason_codes = set()
    for fault_index in range(1, 100):
        directory, open_count = tmp_path / str(fault_index), 0
        try:
            lossyloop.simulate(LATE_COMMANDS, out=directory)
        except (KeyboardInterrupt, lossyloop.LossyloopError):
            assert open_count >= fault_index
        result = assert_directory_consistent(directory)
        reason_codes.add(result.reason_code if result else "no directory")
        if open_count < fault_index:
            break
    assert reason_codes == {"no directory", "interrupted" if fault == "interrupt" else "write_failed", None}


@pytest.mark.parametrize(
    ("limit", "step_count", "expected_status"),
    [(8000, 100, None), (200_000, 5000, "aborted"), (50_000, 100, "completed")],
    ids=["reserve", "trace", "plot"],
)
def test_simulate_command_file_size_limit_is_consistent(spawn, tmp_path, limit, step_count, expected_status):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    process = spawn(
        *LONG_RUN, f"--set=steps={step_count}", "--out=run", preexec_fn=set_limit, env=environment
    )
    stderr = process.communicate()[1]
    assert (process.returncode, stderr.count("\n"), "File too large" in stderr) == (1, 1, True), stderr
    result = assert_directory_consistent(tmp_path / "run")
    assert (result and result.status) == expected_status


def test_simulate_command_closed_stdout_writes_all_files(tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as stdout:
        process = subprocess.run(
            [*LOSSYLOOP, "simulate", "--out", tmp_path], stdout=stdout, stderr=subprocess.PIPE
        )
    assert (process.returncode, process.stderr) == (1, b"")
    assert assert_directory_consistent(tmp_path).status == "completed"
    assert (tmp_path / "plot.png").exists()


def test_defer_interrupts_nested_blocks_raise_after_outermost():
    events = []
    with pytest.raises(KeyboardInterrupt), defer_interrupts():
        with defer_interrupts():
            signal.raise_signal(signal.SIGINT)
            events.append("inner")
        events.append("outer")
    assert events == ["inner", "outer"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_write_atomically_file_open_on_windows_retries(tmp_path, monkeypatch):
    replace_file, errors = os.replace, [PermissionError(errno.EACCES, "Access is denied") for _ in range(3)]

    def replace_after_errors(source, destination):
        if errors:
            errors[-1].winerror = 5
            raise errors.pop()
        replace_file(source, destination)

    monkeypatch.setattr(os, "replace", replace_after_errors)
    write_atomically(tmp_path / "a", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"new")]
