import io
import sys

import pytest

from lossyloop.formatting.progress import show_progress


def capture_progress(monkeypatch, *, is_terminal, enabled):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress("starting", 10, enabled=enabled) as update_progress:
        update_progress(7, "[bold]running")
    return stderr.getvalue()


def test_show_progress_on_terminal_shows_count_and_literal_label(monkeypatch):
    output = capture_progress(monkeypatch, is_terminal=True, enabled=True)
    assert "[bold]running" in output
    assert "7/10" in output


@pytest.mark.parametrize(("is_terminal", "enabled"), [(False, True), (True, False)])
def test_show_progress_piped_or_disabled_writes_nothing(monkeypatch, is_terminal, enabled):
    assert capture_progress(monkeypatch, is_terminal=is_terminal, enabled=enabled) == ""
