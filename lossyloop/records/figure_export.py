"""Saving figures in reproducible, publication-ready files."""

import io
import os
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from lossyloop.records.files import write_atomically
from node_core.errors import BadInput, LossyloopError

# Dates are omitted, so that the same figure gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def save_figure(figure: Figure, path: str | os.PathLike[str], *, dpi: float = 150) -> None:
    """Save `figure` atomically, in the format that the suffix of `path` names. The default is .png.

    Raises
    ------
    BadInput
        If Matplotlib does not support the suffix.
    LossyloopError
        If the file cannot be written.
    """
    path = Path(path) if Path(path).suffix else Path(f"{os.fspath(path)}.png")
    file_format = path.suffix.lower().lstrip(".")
    if file_format not in figure.canvas.get_supported_filetypes():
        raise BadInput(
            f"unsupported figure file {path}: the format {file_format!r} is not supported; "
            "expected a suffix such as .png, .svg or .pdf"
        )
    content = io.BytesIO()
    # Journals reject the Type 3 fonts that Matplotlib embeds in a PDF by default.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "lossyloop"}):
        figure.savefig(content, format=file_format, dpi=dpi, metadata=_METADATA.get(file_format))
    try:
        write_atomically(path, content.getvalue())
    except OSError as error:
        raise LossyloopError(f"cannot write {path}: {error.strerror}") from None
