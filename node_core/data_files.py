"""Reading the logs and tables that other programs write, in any text encoding."""

import gzip
import zlib
from pathlib import Path

from node_core.config.files import check_file
from node_core.errors import BadInput


def read_data_file(path: Path, max_bytes: int) -> str:
    """Return a file's text, with line feeds as line ends. A file named *.gz is decompressed.

    Raises
    ------
    BadInput
        If the file cannot be read, is not text, or holds more than `max_bytes`.
    """
    import chardet

    check_file(path, max_bytes)
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rb") as file:
            content = file.read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > max_bytes:
        raise BadInput(f"{path} decompresses to more than the limit of {max_bytes >> 20} MiB")
    encoding = chardet.detect(content, prefer_superset=True)["encoding"]
    if encoding is None:
        raise BadInput(f"{path} is not a text file; export it as text or CSV")
    return content.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
