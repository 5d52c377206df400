"""Evaluating a graph with onnxruntime, on one thread."""

import os
from collections.abc import Mapping
from pathlib import Path

from controller_node.policy_runtime.session import SessionError, Tensor, TensorInfo


class OnnxruntimeSession:
    """A `Session` for any ONNX graph.

    Parameters
    ----------
    content : bytes
        The serialized model.
    path : Path
        The file that `content` was read from.
    """

    def __init__(self, content: bytes, path: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        # `path` is not a directory, so no external data resolves under it, however its location is encoded.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path))
        try:
            session = onnxruntime.InferenceSession(
                content, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's exceptions have no narrower common base class
            raise _convert_error(error) from None
        self._session = session
        self.inputs = [TensorInfo(value.name, value.type, value.shape) for value in session.get_inputs()]
        self.outputs = [TensorInfo(value.name, value.type, value.shape) for value in session.get_outputs()]
        self.metadata: Mapping[str, str] = session.get_modelmeta().custom_metadata_map

    def compute_output(self, x: Tensor) -> Tensor:
        """Compute the first output for the first input `x`, or raise `SessionError`."""
        try:
            return self._session.run([self.outputs[0].name], {self.inputs[0].name: x})[0]
        except Exception as error:
            raise _convert_error(error) from None


def _convert_error(error: Exception) -> SessionError:
    """Remove the status code prefix from onnxruntime's message."""
    return SessionError(str(error).rpartition(" : ")[2])
