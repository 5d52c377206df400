"""`report`: render run and sweep directories as one HTML file."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from lossyloop.records.files import SUMMARY_FILE
from lossyloop.records.group_result import GroupResult, load
from lossyloop.records.result import Result
from lossyloop.reports import markup
from lossyloop.reports.comparison import render_comparison_section
from lossyloop.reports.sections import render_group_section, render_run_section, render_sweep_section
from lossyloop.sweeps.manifest import is_sweep_directory
from lossyloop.sweeps.result import Sweep
from node_core.errors import BadInput, LossyloopError

ReportSource = str | os.PathLike[str] | Result | Sweep


def report(*sources: ReportSource, out: str | os.PathLike[str] | None = None) -> Path:
    """Write one self-contained HTML file about runs and sweeps.

    Parameters
    ----------
    *sources : str, path, Result or Sweep
        A run or sweep directory, a result that is stored in one, or a directory of such directories.
    out : str or path, optional
        The output file, which must not exist. The default is the first unused name of report.html,
        report-2.html and so on, in the working directory.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Raises
    ------
    BadInput
        If a source is missing or corrupt, or the output file exists or cannot be created.
    LossyloopError
        If writing fails. The partial file is removed.
    """
    if out is not None and os.path.lexists(out):
        raise BadInput(f"output file {out} already exists; choose another path")
    content = render_report(*sources).encode(errors="replace")
    path = _create_output_file(out)
    try:
        path.write_bytes(content)
    except OSError as error:
        path.unlink()
        raise LossyloopError(f"cannot write {path}: {error.strerror}") from None
    return path


def render_report(*sources: ReportSource) -> str:
    """Return the HTML that `report` writes for `sources`."""
    directories = _assign_names([directory for source in sources for directory in _find_directories(source)])
    if not directories:
        raise BadInput("expected at least one run or sweep directory; got none")
    runs, sections = {}, []
    for name, directory in directories.items():
        with _wrap_read_errors(directory):
            if is_sweep_directory(directory):
                sections.append((name, render_sweep_section(Sweep(directory))))
                continue
            result = load(directory)
            if isinstance(result, GroupResult):  # it has no single trace to compare
                sections.append((name, render_group_section(result, directory)))
            else:
                runs[name] = result
                sections.append((name, render_run_section(result, directory)))
    if len(runs) > 1:
        sections.insert(0, ("Comparison", render_comparison_section(runs)))
    names = list(directories)
    title = " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"
    return markup.render_document(title, sections)


def _create_output_file(out: str | os.PathLike[str] | None) -> Path:
    """Create the empty file atomically, so that concurrent reports never get the same path."""
    path, number = Path("report.html" if out is None else out), 1
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(exist_ok=False)
        except OSError as error:
            if out is not None or not isinstance(error, FileExistsError):
                raise BadInput(f"cannot write {path}: {error.strerror}") from None
            number += 1
            path = Path(f"report-{number}.html")
        else:
            return path


def _find_directories(source: ReportSource) -> list[Path]:
    path = source.directory if isinstance(source, Result | Sweep) else source
    if path is None:
        raise BadInput("the run has no output directory; pass out= when running it")
    directory = Path(path)
    if not os.path.isdir(directory):
        raise BadInput(f"{directory} is not a directory")
    if _has_results(directory):
        return [directory]
    subdirectories = sorted(filter(_has_results, directory.glob("*")))
    if not subdirectories:
        raise BadInput(f"{directory} contains no run or sweep: found neither summary.json nor sweep.json")
    return subdirectories


def _has_results(directory: Path) -> bool:
    return is_sweep_directory(directory) or os.path.isfile(directory / SUMMARY_FILE)


def _assign_names(directories: list[Path]) -> dict[str, Path]:
    """Deduplicate directories and key them by base name, so that a shared report discloses no path."""
    by_name: dict[str, Path] = {}
    for resolved, directory in {directory.resolve(): directory for directory in directories}.items():
        candidates = itertools.chain([resolved.name], (f"{resolved.name} ({n})" for n in itertools.count(2)))
        by_name[next(name for name in candidates if name not in by_name)] = directory
    return by_name


@contextlib.contextmanager
def _wrap_read_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except LossyloopError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise BadInput(f"{directory} is corrupt: its files are inconsistent ({error!r})") from None
