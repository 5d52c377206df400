import time

import pytest

import lossyloop
from lossyloop.records.output_directory import (
    create_output_directory,
    create_timestamped_directory,
    open_run_directory,
)


def test_create_output_directory_second_call_raises_bad_input(tmp_path):
    create_output_directory(tmp_path / "run")
    with pytest.raises(lossyloop.BadInput, match="already exists"):
        create_output_directory(tmp_path / "run")


def test_create_timestamped_directory_same_second_appends_counter(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda _: "-TIME")
    directories = [create_timestamped_directory(tmp_path, "../a b") for _ in range(2)]
    assert directories == [tmp_path / "_a_b-TIME", tmp_path / "_a_b-TIME-2"]


def test_create_timestamped_directory_parent_is_file_raises_bad_input(tmp_path):
    (tmp_path / "runs").touch()
    with pytest.raises(lossyloop.BadInput, match=r"cannot write to .*runs"):
        create_timestamped_directory(tmp_path / "runs", "aqc")


@pytest.mark.parametrize("name", [".", "new"])
def test_open_run_directory_failure_before_trace_restores_directory(tmp_path, name):
    with pytest.raises(RuntimeError), open_run_directory(lossyloop.Loop("aqc"), tmp_path / name):
        raise RuntimeError
    assert list(tmp_path.iterdir()) == []
