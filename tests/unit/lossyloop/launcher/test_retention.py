import os
import shutil

from lossyloop.launcher.retention import mark_prunable, prune_runs


def create_run(directory, modified_time=None, is_prunable=True):
    """Create a run directory of slightly more than 0.1 MB, with a copied policy."""
    directory.mkdir()
    (directory / "policy.onnx").touch()
    if is_prunable:
        mark_prunable(directory)
    (directory / "trace.csv").write_bytes(bytes(100_000))
    if modified_time is not None:
        os.utime(directory, (modified_time, modified_time))
    return directory


def test_prune_runs_over_limit_deletes_oldest_first(tmp_path):
    for name, modified_time in {"a": 3, "b": 1, "c": 4, "d": 2}.items():
        create_run(tmp_path / name, modified_time)
    create_run(tmp_path / "unmarked", 0, is_prunable=False)
    prune_runs(tmp_path, 0.25)
    assert sorted(os.listdir(tmp_path)) == ["a", "c", "unmarked"]


def test_prune_runs_zero_limit_keeps_user_directories_and_active_run(tmp_path):
    runs = tmp_path / "runs"
    runs.mkdir()
    create_run(runs / "demo-1").rename(runs / "renamed")
    shutil.copytree(create_run(runs / "demo-2"), runs / "copied")
    (create_run(runs / "annotated") / "notes.txt").touch()
    (create_run(runs / "corrupt") / ".prunable").write_text("{")
    (runs / "link").symlink_to(create_run(tmp_path / "link"))
    (runs / "file").touch()
    for path in runs.iterdir():
        os.utime(path, (0, 0))
    create_run(runs / "active")
    expected = set(os.listdir(runs)) - {"demo-2"}
    prune_runs(runs, 0)
    assert set(os.listdir(runs)) == expected
