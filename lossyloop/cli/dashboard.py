"""The `dashboard` and `report` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lossyloop.cli.common import RUNS_DIRECTORY

commands = typer.Typer()


@commands.command("dashboard")
def run_dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 selects a free port.")] = 8080,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS",
            help="The address to listen on. Beyond loopback, controls and downloads need a token.",
        ),
    ] = "127.0.0.1",
    allowed_networks: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-from",
            metavar="NETWORK",
            help="Serve only loopback and this network, such as 10.1.2.0/24, with no token. Repeatable.",
        ),
    ] = None,
    broker: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="LOSSYLOOP_BROKER",
            help="mqtt://[user@]host:port or mqtts://. By default, a local broker and a demo are started.",
        ),
    ] = None,
    runs_directory: Annotated[
        Path,
        typer.Option(
            "--runs",
            metavar="DIR",
            readable=False,
            help="The recorded runs to serve. Runs that the dashboard starts are recorded there.",
        ),
    ] = RUNS_DIRECTORY,
) -> None:
    """Watch and change live runs in a browser."""
    from lossyloop.dashboard.server import serve_dashboard

    serve_dashboard(
        host, port, broker, runs_directory, lambda message: print(message, flush=True), allowed_networks or ()
    )


@commands.command("report")
def write_report(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Run or sweep directories.")],
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="FILE", help="A new file, or - for stdout. The default is a new report*.html."
        ),
    ] = None,
) -> None:
    """Write one self-contained HTML file about runs or a sweep."""
    from lossyloop.reports import api

    if str(output_path) == "-":
        sys.stdout.buffer.write(api.render_report(*directories).encode())
    else:
        print(api.report(*directories, out=output_path))
