"""Progress within a batch, and the workers' exit when their parent is killed in the middle of one."""

import sys

import psutil
import pytest

from lossyloop.sweeps.batches import Batch
from lossyloop.sweeps.pool import run_in_processes

STEP_COUNT = 100_000_000  # no batch finishes during a test
SCENARIO = f'steps = {STEP_COUNT}\n[plant]\nA = 0.5\nB = 1\n[controller]\nkind = "lqr"\n'
PARENT_SCRIPT = """
from pathlib import Path
from lossyloop.sweeps.batches import Batch
from lossyloop.sweeps.pool import run_in_processes

batch = Batch(0, range(2), str(Path.cwd()), 1e-3)
run_in_processes([batch], print, lambda batch, fraction: print(fraction, flush=True), 1)
"""


class StopBatch(Exception):
    pass


def test_pool_long_batch_reports_increasing_progress(tmp_path):
    (tmp_path / "scenario.toml").write_text(SCENARIO)
    fractions = []

    def on_progress(batch, fraction):
        fractions.append(fraction)
        if len(fractions) == 2:
            raise StopBatch

    with pytest.raises(StopBatch):
        run_in_processes([Batch(0, range(2), str(tmp_path), 1e-3)], print, on_progress, 1)
    assert 0 <= fractions[0] < fractions[1] < 1


def test_pool_parent_killed_during_batch_worker_exits_silently(spawn, tmp_path):
    (tmp_path / "scenario.toml").write_text(SCENARIO)
    parent = spawn("-c", PARENT_SCRIPT, program=[sys.executable])
    assert 0 <= float(parent.stdout.readline()) < 1
    assert len(psutil.Process(parent.pid).children()) == 1
    parent.kill()
    assert parent.communicate(timeout=30)[1] == ""  # the worker holds stderr open until it exits
