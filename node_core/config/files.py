"""Reading and hashing the files that a user names."""

import hashlib
import stat
from collections.abc import Iterable
from pathlib import Path

from node_core.errors import BadInput

DIGEST_LENGTH = 16  # hexadecimal digits
_CHUNK_BYTES = 1 << 20


def check_file(path: Path, max_bytes: int) -> None:
    """Raise `BadInput` unless `path` is a regular file of at most `max_bytes`."""
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not stat.S_ISREG(status.st_mode):
        raise BadInput(f"{path} is not a file")
    if status.st_size > max_bytes:
        raise BadInput(f"{path} is larger than the limit of {max_bytes >> 20} MiB")


def read_text(path: Path, max_bytes: int) -> str:
    """Read a UTF-8 file of at most `max_bytes`, or raise `BadInput`."""
    check_file(path, max_bytes)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def compute_digest(chunks: Iterable[bytes]) -> str:
    """Return a hash of a file's content. In text, Windows and Unix line ends give the same hash."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk if b"\0" in chunk else chunk.replace(b"\r", b""))
    return digest.hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return `compute_digest` of a file, without holding it in memory."""
    with path.open("rb") as file:
        return compute_digest(iter(lambda: file.read(_CHUNK_BYTES), b""))
