"""The released source tree, and comparison with its output.

The last bits of a trace differ between machines, so the expected values are computed here and not stored.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from support import LOSSYLOOP, ROOT

RELEASE_COMMIT = "2399730"
# Summary keys whose value depends on the wall clock, the transport or the package version.
VOLATILE_SUMMARY_KEYS = frozenset({"steps_per_second", "ignored", "version"})


class ReleaseUnavailableError(Exception):
    """The repository does not contain `RELEASE_COMMIT`."""


def extract_release(directory):
    """Unpack `RELEASE_COMMIT` into `directory`."""
    # In CI the checkout may belong to another user.
    command = ["git", "-c", f"safe.directory={ROOT}", "-C", ROOT, "archive", RELEASE_COMMIT]
    try:
        archive = subprocess.run(command, capture_output=True)
    except FileNotFoundError:
        raise ReleaseUnavailableError("git is not installed") from None
    if archive.returncode != 0:
        raise ReleaseUnavailableError(f"git archive {RELEASE_COMMIT}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)


class Release:
    """Runs the source tree at `root` in subprocesses. One worker serves all API calls, to import once."""

    def __init__(self, root):
        self.root = root
        self._environment = os.environ | {"PYTHONPATH": str(root)}
        command = [sys.executable, "-P", Path(__file__).with_name("release_worker.py")]
        self._worker = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root, env=self._environment
        )
        assert Path(self._read_reply()).is_relative_to(root), "the worker imported the working tree"

    def close(self):
        with self._worker:
            self._worker.kill()

    def call_api(self, function, scenario, **arguments):
        """Call `lossyloop.<function>(scenario, **arguments)`. Paths are passed as strings."""
        print(json.dumps([function, scenario, arguments], default=str), file=self._worker.stdin, flush=True)
        error = self._read_reply()
        assert error is None, error

    def run_cli(self, *arguments, cwd):
        """Run a command that must succeed, and return its stdout."""
        command = [*LOSSYLOOP, *map(str, arguments)]
        completed = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=self._environment)
        assert completed.returncode == 0, completed.stderr
        return completed.stdout

    def _read_reply(self):
        return json.loads(self._worker.stdout.readline())


def assert_json_extends(actual, expected, path="$"):
    """Assert that `actual` equals `expected`, except that its objects may have additional keys."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{path}: expected an object, got {actual!r}"
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_json_extends(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list), f"{path}: expected an array, got {actual!r}"
        assert len(actual) == len(expected), f"{path}: expected {expected!r}, got {actual!r}"
        for index, value in enumerate(expected):
            assert_json_extends(actual[index], value, f"{path}[{index}]")
    else:
        assert (type(actual), actual) == (type(expected), expected), (
            f"{path}: expected {expected!r}, got {actual!r}"
        )


def assert_summary_extends(actual, expected, ignored_keys=()):
    """Assert that two summaries agree, apart from volatile keys, added keys and the text of notes."""
    assert expected.keys() <= actual.keys()
    assert len(actual["notes"]) == len(expected["notes"]), (actual["notes"], expected["notes"])
    excluded = {"notes", *VOLATILE_SUMMARY_KEYS, *ignored_keys}
    assert_json_extends(actual, {key: value for key, value in expected.items() if key not in excluded})


def assert_table_extends(actual_path, expected_path):
    """Assert that each line of a CSV file starts with all the cells of the expected line, byte for byte."""
    actual, expected = (path.read_bytes().splitlines() for path in (actual_path, expected_path))
    for number, (actual_line, expected_line) in enumerate(zip(actual, expected, strict=True), start=1):
        expected_cells = expected_line.split(b",")
        assert actual_line.split(b",")[: len(expected_cells)] == expected_cells, (
            f"{actual_path.name}:{number}"
        )


def assert_files_identical(actual_path, expected_path):
    """Assert that two text files have the same bytes, and report the first line that differs."""
    actual, expected = (path.read_bytes().splitlines(keepends=True) for path in (actual_path, expected_path))
    for number, (actual_line, expected_line) in enumerate(zip(actual, expected, strict=False), start=1):
        assert actual_line == expected_line, f"{actual_path.name}:{number}, with header {expected[0]}"
    assert len(actual) == len(expected)
