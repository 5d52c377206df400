"""The list of confirmed and rejected changes below the controls."""

from lossyloop.dashboard.monitored_run import LogEntry, MonitoredRun
from lossyloop.dashboard.widgets import create_container, create_label

_MAX_VISIBLE_ENTRIES = 12


class ChangeLog:
    """Shows the newest log entries of the displayed runs."""

    def __init__(self) -> None:
        self._cache_key: tuple[int, list[float]] | None = None
        with create_container("log").props("aria-live=polite"):
            create_label("Confirmed by the nodes", "title")
            self._container = create_container("entries")

    def update_entries(self, runs: list[MonitoredRun]) -> None:
        """Rebuild the list if its entries have changed."""
        # Every loop reports a change of the medium, which is listed once.
        medium_entries = dict.fromkeys(entry for run in runs for entry in run.log if entry.changes_medium)
        entries = [("medium", entry) for entry in medium_entries]
        for run in runs:
            source = run.group.loop if run.group else run.id
            entries += [(source, entry) for entry in run.log if not entry.changes_medium]
        entries.sort(key=lambda pair: -pair[1].timestamp)
        del entries[_MAX_VISIBLE_ENTRIES:]
        cache_key = len(runs), [entry.timestamp for _, entry in entries]
        if cache_key != self._cache_key:
            self._cache_key = cache_key
            with self._container.clear():
                for run_id, entry in entries:
                    _create_entry(entry, run_id if len(runs) > 1 else None)


def _create_entry(entry: LogEntry, run_id: str | None) -> None:
    source = [run_id] if run_id else []
    if entry.step is not None:
        source.append(f"step {entry.step:,}")
    with create_container("entry notice" if entry.step is None else "entry"):
        create_label(entry.text, "message")
        create_label(", ".join(source), "source")
