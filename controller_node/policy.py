"""A policy file: one ONNX graph from states to inputs."""

import importlib.util
import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from controller_node.policy_runtime.onnxruntime_session import OnnxruntimeSession
from controller_node.policy_runtime.session import Session, SessionError, Tensor
from node_core.batch_math import Array
from node_core.errors import BadInput

METADATA_KEY = "lossyloop"
FORMAT_VERSION = 1

# onnxruntime uses other kernels for a single row and for the remainder of a vectorized loop, and they round
# differently. Padding every batch to a multiple of this row count avoids both.
_ROW_ALIGNMENT = 16
_MAX_STATE_MAGNITUDE = 1e18  # a larger state would overflow a product in single precision
_DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}
_ZIP_AND_PICKLE_PREFIXES = (b"PK", b"\x80")
# In protobuf, a tensor's field 13 (external_data) with the key "location".
_EXTERNAL_DATA_PATTERN = re.compile(rb"\x6a[\x80-\xff]{0,2}[\x00-\x7f]\x0a\x08location\x12")
_TEST_BATCH_SIZE = 40
_TEST_ROWS = [0, 17, _TEST_BATCH_SIZE - 1]  # one in each aligned block
_MAX_ERROR_LENGTH = 200


class Policy:
    """The function u = μ(x) of an ONNX file, for a batch of states.

    Parameters
    ----------
    path : Path
        A graph with one float input of shape (batch, n), whose first output has the shape (batch, m).

    Attributes
    ----------
    n : int
        The number of states.
    metadata : dict
        What `lossyloop train` recorded; empty for a file from another tool.

    Raises
    ------
    BadInput
        If the file is unreadable, is not a self-contained ONNX graph, or has another signature.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._session = _create_session(path)
        self.metadata = self._read_metadata()
        inputs, outputs = self._session.inputs, self._session.outputs
        if len(inputs) != 1 or inputs[0].type not in _DTYPES or len(inputs[0].shape) != 2:
            actual = ", ".join(f"{value.type} {tuple(value.shape)}" for value in inputs) or "none"
            raise BadInput(f"{path} must take one float input of shape (batch, states), got {actual}")
        batch_size, state_count = inputs[0].shape
        self._has_dynamic_batch = not isinstance(batch_size, int)
        self._row_alignment = _ROW_ALIGNMENT if isinstance(self._session, OnnxruntimeSession) else 1
        if not isinstance(state_count, int) or not (self._has_dynamic_batch or batch_size == 1):
            raise BadInput(f"{path} must take the shape (batch, states), got {tuple(inputs[0].shape)}")
        if not outputs or outputs[0].type not in _DTYPES:
            actual = outputs[0].type if outputs else "no output"
            raise BadInput(f"{path} must return floats as its first output, got {actual}")
        self.n = state_count
        self._input_buffer: Tensor = np.zeros((0, self.n), _DTYPES[inputs[0].type])

    def __call__(self, x: Array) -> Array:
        """Compute the inputs, of shape (batch, m), for states of shape (batch, n)."""
        row_count = batch_size = len(x)
        if self._has_dynamic_batch:
            row_count = math.ceil(batch_size / self._row_alignment) * self._row_alignment
        if len(self._input_buffer) != row_count:
            self._input_buffer = np.zeros((row_count, self.n), self._input_buffer.dtype)
        self._input_buffer[:batch_size] = np.minimum(
            np.maximum(x, -_MAX_STATE_MAGNITUDE), _MAX_STATE_MAGNITUDE
        )
        try:
            u = self._session.compute_output(self._input_buffer)
        except SessionError as error:
            raise BadInput(f"{self.path} cannot be run: {_format_session_error(error)}") from None
        if u.ndim != 2 or len(u) != row_count:
            raise BadInput(
                f"{self.path} must return the shape (batch, inputs), got {u.shape} for batch={row_count}"
            )
        return u[:batch_size].astype(np.float64)

    def check_determinism(self, batch_size: int) -> None:
        """Check that a run's inputs depend on its state only, in a batch of `batch_size` runs.

        Raises
        ------
        BadInput
            If the graph returns non-finite values or is stochastic. For `batch_size` above 1, also if it
            has a fixed batch axis or mixes the rows of a batch.
        """
        states = np.sin(np.arange(1.0, 1 + _TEST_BATCH_SIZE * self.n) ** 2).reshape(_TEST_BATCH_SIZE, self.n)
        unbatched = np.vstack([self(states[row : row + 1]) for row in _TEST_ROWS])
        if not np.isfinite(unbatched).all():
            raise BadInput(f"{self.path} returns inputs that are not finite")
        if not np.array_equal(self(states[-1:]), unbatched[-1:]):
            raise BadInput(f"{self.path} is stochastic; export the policy's deterministic action")
        if batch_size == 1:
            return
        if not self._has_dynamic_batch:
            raise BadInput(
                f"{self.path} has a fixed batch size of 1; for a sweep, export it with a dynamic batch axis"
            )
        if not np.array_equal(self(states)[_TEST_ROWS], unbatched):
            raise BadInput(f"{self.path} cannot be swept: its output for one row depends on the other rows")

    def _read_metadata(self) -> dict[str, Any]:
        text = self._session.metadata.get(METADATA_KEY)
        if text is None:
            return {}
        try:
            metadata: dict[str, Any] = json.loads(text)
            is_newer_format = metadata["format"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError, RecursionError):
            raise BadInput(f"{self.path} has invalid metadata under the key {METADATA_KEY!r}") from None
        if is_newer_format:
            raise BadInput(
                f"{self.path} has format={metadata['format']}, expected at most {FORMAT_VERSION}; "
                "upgrade lossyloop to run it"
            )
        return metadata


def _create_session(path: Path) -> Session:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if content.startswith(_ZIP_AND_PICKLE_PREFIXES):
        raise BadInput(f"{path} is a zip or a pickle, as torch and Stable-Baselines3 save; export it to ONNX")
    if _EXTERNAL_DATA_PATTERN.search(content):
        raise BadInput(f"{path} stores its weights in another file; export it with external_data=False")

    try:
        if importlib.util.find_spec("onnxruntime"):
            return OnnxruntimeSession(content, path)
        from controller_node.policy_runtime.numpy_session import NumpySession

        return NumpySession(content)
    except SessionError as error:
        raise BadInput(f"{path} is not a usable ONNX file: {_format_session_error(error)}") from None


def _format_session_error(error: SessionError) -> str:
    return " ".join(str(error).split())[:_MAX_ERROR_LENGTH]
