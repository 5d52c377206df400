"""Detecting a leaked secret in process arguments and files."""

import threading

import psutil


class CommandLineMonitor:
    """Samples the command lines of all processes, as `ps` shows them, during a `with` block."""

    def __enter__(self):
        self._command_lines, self._stop_event = set(), threading.Event()
        self._thread = threading.Thread(target=self._sample_processes)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._thread.join()

    def has_recorded(self, text):
        """Return whether any sampled command line contains `text`."""
        return any(text in command_line for command_line in self._command_lines)

    def _sample_processes(self):
        while not self._stop_event.wait(0.1):
            for process in psutil.process_iter(["cmdline"]):
                self._command_lines.add(" ".join(process.info["cmdline"] or []))


def assert_in_no_file(secret, directory):
    """Assert that `directory` holds files, and that none of them contains `secret`."""
    files = [path for path in directory.rglob("*") if path.is_file()]
    assert files and not [path for path in files if secret.encode() in path.read_bytes()]
