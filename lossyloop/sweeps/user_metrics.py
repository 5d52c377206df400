"""A user's metric functions. They run in the calling process, on traces that the workers send."""

import numbers
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lossyloop.sweeps.batches import Batch, BatchResult
from lossyloop.sweeps.manifest import StoredMetric
from lossyloop.sweeps.metrics import RunMetrics
from lossyloop.sweeps.object_digest import compute_object_digest
from lossyloop.sweeps.provenance import require_same_sources
from lossyloop.sweeps.traces import RunTrace
from node_core.config.plugin_import import import_user_module
from node_core.config.plugins import wrap_plugin_errors
from node_core.errors import BadInput

METRICS_DIRECTORY = "metrics"
_NAME_PATTERN = re.compile(r"[A-Za-z]\w{0,59}", re.ASCII)

MetricFunction: TypeAlias = Callable[[RunTrace], float] | Callable[[dict[str, RunTrace]], float]
MetricSource: TypeAlias = MetricFunction | str
MetricsArgument: TypeAlias = MetricSource | Iterable[MetricSource] | Mapping[str, MetricSource] | None


@dataclass(frozen=True)
class UserMetric:
    """A metric function, its entry in sweep.json, and the files of which the sweep keeps a copy."""

    function: Callable[[Any], float]
    stored: StoredMetric
    source_files: tuple[Path, ...] = ()


def load_user_metrics(metrics: MetricsArgument, base_directory: Path) -> list[UserMetric]:
    """Load the argument `metrics` of `lossyloop.sweep`. A module may be a file in `base_directory`.

    Raises
    ------
    BadInput
        If a function cannot be imported, or a name is not valid.
    """
    if isinstance(metrics, Mapping):
        return [_load_metric(name, source, base_directory) for name, source in metrics.items()]
    if metrics is None:
        return []
    sources = [metrics] if isinstance(metrics, str) or not isinstance(metrics, Iterable) else metrics
    return [_load_metric(None, source, base_directory) for source in sources]


def copy_metric_files(metrics: Iterable[UserMetric], sweep_directory: Path) -> None:
    """Copy the functions' files into the sweep, so that it resumes without the originals."""
    for metric in metrics:
        for path in metric.source_files:
            directory = sweep_directory / METRICS_DIRECTORY / metric.stored.name
            directory.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, directory / path.name)


def load_stored_metrics(stored_metrics: Iterable[StoredMetric], sweep_directory: Path) -> list[UserMetric]:
    """Load the metric functions of a planned sweep.

    Raises
    ------
    BadInput
        If a function was passed as an object, cannot be imported, or has changed.
    """
    metrics = []
    for stored in stored_metrics:
        if stored.reference is None:
            raise BadInput(
                f"the metric {stored.name} of {sweep_directory} is a function of a script; to resume the "
                "sweep, run that script again"
            )
        directory = sweep_directory.absolute() / METRICS_DIRECTORY / os.path.basename(stored.name)
        metrics.append(_load_metric(stored.name, stored.reference, directory))
        require_same_sources(stored.digests, metrics[-1].stored.digests)
    return metrics


def evaluate_user_metrics(metrics: Sequence[UserMetric], batch: Batch, result: BatchResult) -> RunMetrics:
    """Fill in the user's metrics of a simulated batch, and return all its metrics.

    Raises
    ------
    BadInput
        If a function raises an exception, or returns anything but one real number.
    """
    if result.traces:
        for row, trace in enumerate(result.traces.iterate_runs(result.metrics)):
            for metric in metrics:
                name = metric.stored.name
                subject = f"in run {batch.runs[row]} of cell {batch.cell_index}, the metric {name}"
                with wrap_plugin_errors(subject, BadInput), np.errstate(all="ignore"):
                    value = metric.function(trace)
                result.metrics[name][row] = _convert_to_float(value, subject)
    return result.metrics


def _convert_to_float(value: Any, subject: str) -> float:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if not isinstance(value, numbers.Real):
        actual = f"the shape {value.shape}" if isinstance(value, np.ndarray) else type(value).__name__
        raise BadInput(f"{subject} must return one real number, got {actual}")
    return float(value)


def _load_metric(name: str | None, source: Any, base_directory: Path) -> UserMetric:
    function, reference, digests = source, None, {}
    source_files: tuple[Path, ...] = ()
    if isinstance(source, str):
        module_name, _, function_name = source.partition(":")
        if not (module_name and function_name):
            raise BadInput(f'a metric must be a function or "module:function", got {source[:60]!r}')
        try:
            imported = import_user_module(module_name, base_directory)
            function = getattr(imported.module, function_name)
        except Exception as error:
            raise BadInput(f"the metric {source} cannot be loaded: {type(error).__name__}: {error}") from None
        name = name or function_name
        if imported.digests:
            reference, source_files = source, imported.source_files
            digests = {f"module {module}": digest for module, digest in imported.digests.items()}
    if not callable(function):
        raise BadInput(f"a metric must be a function of one run, got {type(function).__name__}")
    name = name or getattr(function, "__name__", "")
    if not (isinstance(name, str) and _NAME_PATTERN.fullmatch(name)):
        raise BadInput(
            f"a metric's name must be a letter followed by letters, digits or _, got {name!r}; "
            'name it as in metrics={"energy": function}'
        )
    digests = digests or {f"function {name}": compute_object_digest(function)}
    return UserMetric(function, StoredMetric(name, reference, digests), source_files)
