"""The download routes: a run's buffered steps, a recorded run directory, and its report."""

import asyncio
import io
import os
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.responses import Response, StreamingResponse

from lossyloop.dashboard.access import MISSING_TOKEN_MESSAGE, is_authorized
from lossyloop.dashboard.run_monitor import RunMonitor
from lossyloop.records.files import LOOPS_DIRECTORY, RUN_FILES, SUMMARY_FILE
from lossyloop.records.result import Result
from node_core.errors import BadInput

_MAX_LISTED_RUNS = 30
_CHUNK_BYTES = 1 << 20


def list_recorded_runs(runs_directory: Path) -> dict[str, Result]:
    """Return the most recently modified readable runs in `runs_directory`, by directory name."""
    results: dict[str, Result] = {}
    for directory in sorted(_find_run_directories(runs_directory), key=lambda path: -path.stat().st_mtime):
        try:
            results[directory.name] = Result(directory)
        except BadInput:
            continue
        if len(results) == _MAX_LISTED_RUNS:
            break
    return results


def _find_run_directories(runs_directory: Path) -> list[Path]:
    """Symbolic links are not followed, so that nothing outside `runs_directory` is served."""
    try:
        paths = [Path(entry) for entry in os.scandir(runs_directory) if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []
    return [path for path in paths if os.path.isfile(path / SUMMARY_FILE)]


def _require_authorization(request: Request) -> None:
    if not is_authorized(request):
        raise HTTPException(403, MISSING_TOKEN_MESSAGE)


def create_download_router(monitor: RunMonitor, runs_directory: Path) -> APIRouter:
    """Create the routes `/live/ID.csv`, `/recorded/NAME.zip` and `/recorded/NAME.html`."""
    router = APIRouter(dependencies=[Depends(_require_authorization)])
    report_lock = asyncio.Lock()

    def find_run_directory(name: str) -> Path:
        for directory in _find_run_directories(runs_directory):
            if directory.name == name:
                return directory
        raise HTTPException(404, f"no recorded run is named {name!r}")

    @router.get("/live/{run_id}.csv")
    async def get_history(run_id: str) -> Response:
        run = monitor.runs.get(run_id)
        if not (run and run.reader):
            raise HTTPException(404, f"no telemetry is buffered for run {run_id!r}")
        return Response(run.reader.history.encode_csv(), media_type="text/csv")

    @router.get("/recorded/{name}.zip")
    def get_archive(name: str) -> Response:
        return StreamingResponse(_stream_zip_archive(find_run_directory(name)), media_type="application/zip")

    @router.get("/recorded/{name}.html")
    async def get_report(name: str) -> Response:
        # A subprocess renders it, so that plotting neither blocks the event loop nor stays in memory.
        directory = find_run_directory(name).absolute()
        command = sys.executable, "-P", "-m", "lossyloop", "report", "--out", "-", str(directory)
        async with report_lock:
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
            stdout, stderr = await process.communicate()
        if process.returncode:
            return Response(stderr.strip().rpartition(b"\n")[2], 422, media_type="text/plain")
        return Response(stdout, media_type="text/html")

    return router


def _stream_zip_archive(directory: Path) -> Iterator[bytes]:
    """Only the files that a run writes are included, not the copies of those that its scenario names."""
    buffer = _UnseekableBuffer()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        run_directories = [directory]
        if not (directory / LOOPS_DIRECTORY).is_symlink():
            run_directories += _find_run_directories(directory / LOOPS_DIRECTORY)
        for path in sorted(path for parent in run_directories for path in parent.iterdir()):
            if path.name in RUN_FILES and path.is_file() and not path.is_symlink():
                entry_name = f"{directory.name}/{path.relative_to(directory).as_posix()}"
                with path.open("rb") as source, archive.open(entry_name, "w", force_zip64=True) as entry:
                    while chunk := source.read(_CHUNK_BYTES):
                        entry.write(chunk)
                        yield buffer.drain_bytes()
    yield buffer.drain_bytes()


class _UnseekableBuffer(io.BytesIO):
    """zipfile writes strictly sequentially to a file whose `tell` fails."""

    def tell(self) -> int:
        raise OSError

    def drain_bytes(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data
