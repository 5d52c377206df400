"""The files of a training: the policy, and the learning curve as a table and a plot."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lossyloop.records.files import write_atomically
from lossyloop.records.interrupts import defer_interrupts
from lossyloop.sweeps.locks import acquire_lock
from node_core.errors import BadInput, LossyloopError


def get_output_paths(policy_path: Path) -> tuple[Path, Path, Path]:
    """Return the paths of the .onnx, .csv and .png files."""
    return policy_path, policy_path.with_suffix(".csv"), policy_path.with_suffix(".png")


def find_unused_policy_path() -> Path:
    """Return the first of policy.onnx, policy-2.onnx, … that has no output file, and is not reserved."""
    policy_path, numbers = Path("policy.onnx"), itertools.count(2)
    while any(map(os.path.lexists, get_output_paths(policy_path))) or _is_reserved(policy_path):
        policy_path = Path(f"policy-{next(numbers)}.onnx")
    return policy_path


@contextmanager
def reserve_output_files(policy_path: Path | None) -> Iterator[None]:
    """Hold a lock on the name `policy_path`, which ends with this process. None reserves nothing.

    Raises
    ------
    BadInput
        If the suffix is not .onnx, an output file exists or is reserved, or the directory is not writable.
    """
    if policy_path is None:
        yield
        return
    if policy_path.suffix.lower() != ".onnx":
        raise BadInput(f"the policy's file name must end in .onnx, got {policy_path}")
    lock_path = _get_lock_path(policy_path)
    with defer_interrupts() as deferral:
        try:
            policy_path.parent.mkdir(parents=True, exist_ok=True)
            lock_path.touch()
        except OSError as error:
            raise BadInput(f"cannot write {policy_path}: {error.strerror}") from None
        lock = acquire_lock(lock_path)
        if lock is None:
            raise BadInput(f"another training is writing {policy_path}; choose another name for the policy")
        try:
            for path in get_output_paths(policy_path):
                if os.path.lexists(path):
                    raise BadInput(f"{path} already exists; choose another name for the policy")
            with deferral.allow_interrupts():
                yield
        finally:
            lock.release()
            with suppress(OSError):
                lock_path.unlink()


def _get_lock_path(policy_path: Path) -> Path:
    return policy_path.with_name(f".{policy_path.name}.lock")


def _is_reserved(policy_path: Path) -> bool:
    lock_path = _get_lock_path(policy_path)
    if not lock_path.exists():
        return False
    lock = acquire_lock(lock_path)
    if lock is not None:
        lock.release()
    return lock is None


def write_file(path: Path, content: bytes) -> None:
    """Replace a file atomically, or raise `LossyloopError`."""
    try:
        write_atomically(path, content)
    except OSError as error:
        raise LossyloopError(f"cannot write {path}: {error.strerror}") from None
