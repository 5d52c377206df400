"""Stop signals: treating all of them as Ctrl-C, and deferring them while files are inconsistent."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_TERMINATION_SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))


def install_termination_handlers() -> None:
    """Make SIGTERM and SIGHUP raise `KeyboardInterrupt`, as SIGINT does, but not in forked children.

    A signal that the parent process set to be ignored, as nohup does, stays ignored.
    """
    numbers = [number for number in _TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)

    def restore_default_actions() -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=restore_default_actions)


class InterruptDeferral:
    """The stop signals that arrive within a `defer_interrupts` block."""

    def __init__(self) -> None:
        self._previous_handlers: dict[int, Any] = {}
        self._pending_signals: list[int] = []
        self._is_interruptible = False

    @contextmanager
    def allow_interrupts(self) -> Iterator[None]:
        """Handle stop signals at once within a `with` block, beginning with the deferred ones.

        A signal whose default action ends the process raises `KeyboardInterrupt` here, and takes that action
        at the end of the `defer_interrupts` block.
        """
        try:
            self._is_interruptible = True
            while self._pending_signals:
                self._handle_signal(self._pending_signals.pop(), None)
            yield
        finally:
            self._is_interruptible = False

    def _install_handlers(self) -> None:
        for number in (signal.SIGINT, *_TERMINATION_SIGNALS):
            handler = signal.getsignal(number)
            if handler not in (None, signal.SIG_IGN):
                self._previous_handlers[number] = handler
                signal.signal(number, self._handle_signal)

    def _restore_handlers(self) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)
        for number in self._pending_signals:
            signal.raise_signal(number)

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        if not self._is_interruptible:
            self._pending_signals.append(number)
            return
        self._is_interruptible = False  # a second signal must not interrupt the cleanup after this one
        handler = self._previous_handlers[number]
        if not callable(handler):
            self._pending_signals.append(number)
            raise KeyboardInterrupt
        handler(number, frame)
        self._is_interruptible = True


@contextmanager
def defer_interrupts() -> Iterator[InterruptDeferral]:
    """Defer SIGINT, SIGTERM and SIGHUP until the end of a `with` block. Blocks may be nested.

    Outside the main thread this does nothing, as Python runs no signal handler there.

    Yields
    ------
    InterruptDeferral
        Its `allow_interrupts` makes a long part of the block interruptible.
    """
    deferral = InterruptDeferral()
    try:
        if threading.current_thread() is threading.main_thread():
            deferral._install_handlers()
        yield deferral
    finally:
        deferral._restore_handlers()
