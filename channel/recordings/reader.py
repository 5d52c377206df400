"""Reading a recording of a real network, in any supported format."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from channel.recordings.csv_table import parse_csv_table
from channel.recordings.fping_log import is_fping_log, parse_fping_log
from channel.recordings.json_table import is_json, parse_irtt_results, parse_json_table
from channel.recordings.packet_log import PacketLog
from channel.recordings.ping_log import is_ping_log, parse_ping_log
from channel.recordings.table_log import TableOptions, build_packet_log, parse_timestamps
from channel.recordings.windows_ping_log import is_windows_ping_log, parse_windows_ping_log
from node_core.config.files import check_file
from node_core.data_files import read_data_file
from node_core.errors import BadInput
from node_core.limits import MAX_RECORDING_BYTES

_DETECTION_LENGTH = 100_000  # characters
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_DEFAULT_OPTIONS = TableOptions()


def read_recording(
    file: Path, arrivals: Path | None = None, options: TableOptions = _DEFAULT_OPTIONS
) -> PacketLog:
    """Read the loss and the delay of each packet of a recording.

    Parameters
    ----------
    file
        The output of ping, fping or irtt, a table of packets, or a log of send times.
    arrivals
        The log of arrival times, if `file` has send times.
    options
        The unit and the columns of a table whose header is ambiguous.

    Returns
    -------
    PacketLog
        It has at least one packet. Callers share it, so its array is read-only.

    Raises
    ------
    BadInput
        If a file cannot be read, is ambiguous, or contradicts its own summary.
    """
    versions = []
    for path in filter(None, (file, arrivals)):
        check_file(path, MAX_RECORDING_BYTES)
        status = path.stat()
        versions.append((status.st_mtime_ns, status.st_ctime_ns, status.st_size))
    return _read_cached(file, arrivals, options, tuple(versions))


def parse_recording(text: str, options: TableOptions = _DEFAULT_OPTIONS) -> PacketLog:
    """Detect the format of `text`, and parse it. The result may have no packets."""
    text = _COLOUR_CODE.sub("", text).replace("\N{NO-BREAK SPACE}", " ")
    beginning = text[:_DETECTION_LENGTH]
    if is_json(beginning):
        if '"round_trips"' in text:
            return parse_irtt_results(text)
        return build_packet_log("json", parse_json_table(text), options)
    if is_fping_log(beginning):
        return parse_fping_log(text)
    if is_ping_log(beginning):
        return parse_ping_log(text)
    if is_windows_ping_log(beginning):
        return parse_windows_ping_log(text)
    return build_packet_log("csv", parse_csv_table(text, options.named_columns), options)


@functools.lru_cache(maxsize=6)  # a sweep opens the scenario again for each batch
def _read_cached(file: Path, arrivals: Path | None, options: TableOptions, versions: object) -> PacketLog:
    if arrivals:
        log = _read_time_logs(file, arrivals, options)
    else:
        text = read_data_file(file, MAX_RECORDING_BYTES)
        with _prefix_errors(file):
            log = parse_recording(text, options)
    if not len(log.delays):
        raise BadInput(f"{file} holds no packets")
    log.delays.flags.writeable = False
    return log


def _read_time_logs(file: Path, arrivals: Path, options: TableOptions) -> PacketLog:
    times, assumes_seconds = [], False
    for path in (file, arrivals):
        text = read_data_file(path, MAX_RECORDING_BYTES)
        with _prefix_errors(path):
            seconds, lacks_unit = parse_timestamps(parse_csv_table(text), options)
        times.append(seconds)
        assumes_seconds |= lacks_unit
    sent, arrived = times
    if len(sent) != len(arrived):
        raise BadInput(
            f"{arrivals} has {len(arrived):,} times; expected one for each of the {len(sent):,} in {file}"
        )
    if (arrived < sent).any():
        row_number = np.argmax(arrived < sent) + 1
        raise BadInput(
            f"{arrivals} must have a later time than {file} in each row, but not in row {row_number}"
        )
    return PacketLog("csv", arrived - sent, assumes_seconds=assumes_seconds)


@contextmanager
def _prefix_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
