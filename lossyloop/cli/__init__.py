"""The command line. Each module here holds a few commands, and imports what they need only when run."""

import gc
import logging
import os
import sys
from typing import Annotated, TextIO

import typer

from lossyloop import __version__
from lossyloop.cli import certify, dashboard, devices, learning, nodes, runs, studies, training
from lossyloop.cli.streams import guard_standard_streams
from lossyloop.records.interrupts import install_termination_handlers
from node_core.errors import LossyloopError
from node_core.runtime.scheduling import BLAS_NO_SPIN_ENVIRONMENT

_LOGGED_PACKAGES = ("lossyloop", "node_core", "plant_node", "channel", "controller_node")
_GC_THRESHOLD = 20_000

app = typer.Typer(
    name="lossyloop",
    help="A networked control testbed: a plant, a lossy channel and a controller over MQTT.\n\n"
    "Start with `lossyloop run`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for module in (runs, nodes, devices, studies, training, certify, learning, dashboard):
    app.add_typer(module.commands)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"lossyloop {__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Declare the options that precede a command. Their callbacks handle them."""


class _StderrHandler(logging.StreamHandler[TextIO]):
    """Writes to the current `sys.stderr`, which a progress bar replaces while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


def _configure_logging() -> None:
    """Send lossyloop's messages from INFO up, and other libraries' from WARNING up, to stderr."""
    logging.basicConfig(format="%(message)s", handlers=[_StderrHandler()])
    for package in _LOGGED_PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)


def main() -> None:
    """Run the command line. A `LossyloopError` becomes one line on stderr and an exit status."""
    _configure_logging()
    # Imports dominate a short command. Idle BLAS threads and garbage collections would add a third to them.
    os.environ.update(BLAS_NO_SPIN_ENVIRONMENT | os.environ)
    gc.set_threshold(_GC_THRESHOLD)
    install_termination_handlers()
    try:
        with guard_standard_streams():
            app(prog_name="lossyloop")
    except LossyloopError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        gc.freeze()  # skips the full collection at interpreter exit
