"""The dashboard process: its listening socket, its broker, its web server and its shutdown."""

import asyncio
import contextlib
import gc
import ipaddress
import os
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from nicegui import ui
from starlette.types import ASGIApp

from lossyloop.dashboard.access import (
    TOKEN_PARAMETER,
    ClientAddressMiddleware,
    TokenMiddleware,
    is_authorized,
    parse_networks,
)
from lossyloop.dashboard.downloads import create_download_router
from lossyloop.dashboard.origin_middleware import SameOriginMiddleware
from lossyloop.dashboard.page import ICON_SVG, Page
from lossyloop.dashboard.run_monitor import RunMonitor
from lossyloop.dashboard.scenario_manager import DEMO_RUN_IDS, ScenarioProcessManager
from lossyloop.launcher.brokers import local_broker
from node_core.errors import BadInput
from node_core.runtime.event_loop import handle_stop_signals, run_event_loop
from node_core.transport.broker import Broker

_TOKEN_BYTES = 24


def serve_dashboard(
    host: str,
    port: int,
    broker_url: str | None,
    runs_directory: Path,
    on_ready: Callable[[str], None],
    allowed_networks: Sequence[str] = (),
) -> None:
    """Serve the dashboard until SIGINT or SIGTERM.

    Parameters
    ----------
    host : str
        The address or name to listen on.
    port : int
        The TCP port; 0 selects a free one.
    broker_url : str or None
        The broker to monitor. If None, a local broker and the demo runs are started.
    runs_directory : Path
        The recorded runs that can be downloaded. Runs that the dashboard starts are recorded there.
    on_ready : callable
        Called once with the startup message, whose first line has the page's URL.
    allowed_networks : sequence of str
        If not empty, only loopback and these networks are served, and they need no token. Otherwise a
        server that listens beyond loopback requires a token for controls and downloads.

    Raises
    ------
    BadInput
        If `runs_directory` is a file, a network is invalid, the address cannot be bound, or the broker is
        unreachable.
    """
    if runs_directory.exists() and not runs_directory.is_dir():
        raise BadInput(f"--runs={runs_directory} is not a directory")
    networks = parse_networks(allowed_networks)
    with _create_listener(host, port) as listener, contextlib.ExitStack() as stack:
        broker = Broker.parse(broker_url or stack.enter_context(local_broker()))
        manager = None if broker_url else ScenarioProcessManager(str(broker), runs_directory.absolute())
        bound_host, bound_port = listener.getsockname()[:2]
        needs_token = not (networks or ipaddress.ip_address(bound_host).is_loopback)
        token = secrets.token_urlsafe(_TOKEN_BYTES) if needs_token else None
        message = _format_startup_message(listener, token, broker, runs_directory if manager else None)

        async def run_application() -> None:
            monitor = RunMonitor(broker)
            application: ASGIApp = _create_application(monitor, manager, runs_directory)
            application = SameOriginMiddleware(TokenMiddleware(application, token, bound_port), host)
            if networks:
                application = ClientAddressMiddleware(application, networks)
            await _run_server(listener, application, monitor, manager, lambda: on_ready(message))

        run_event_loop(run_application())


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        error_code = getattr(error, "errno", None) or 0
        cause = os.strerror(error_code).lower() if error_code > 0 else "the host name cannot be resolved"
        raise BadInput(f"cannot listen on {host}:{port}: {cause}; choose another --port or --host") from None


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn's handler would raise the signal again before the child processes are stopped."""
        with handle_stop_signals(lambda: setattr(self, "should_exit", True)):
            yield


async def _run_server(
    listener: socket.socket,
    application: ASGIApp,
    monitor: RunMonitor,
    manager: ScenarioProcessManager | None,
    on_ready: Callable[[], None],
) -> None:
    config = uvicorn.Config(
        application,
        log_level="error",
        proxy_headers=False,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    with server.capture_signals():
        async with monitor.connection:
            try:
                if manager:
                    await manager.start_runs(*DEMO_RUN_IDS)
                on_ready()
                gc.freeze()  # a full collection over all imported modules would block the event loop
                await server.serve([listener])
            finally:
                if manager:
                    await asyncio.shield(manager.close())


def _create_application(
    monitor: RunMonitor, manager: ScenarioProcessManager | None, runs_directory: Path
) -> FastAPI:
    application = FastAPI(openapi_url=None)
    application.include_router(create_download_router(monitor, runs_directory))

    @ui.page("/")
    def create_page(request: Request, show: str = "", window: str = "") -> None:
        Page(monitor, manager, runs_directory, show.split(","), window, is_authorized=is_authorized(request))

    ui.run_with(
        application,
        title="lossyloop",
        favicon=ICON_SVG,
        language="en-US",
        tailwind=False,
        binding_refresh_interval=None,
        message_history_length=0,  # frames are not replayed: a page that missed one reloads
        reconnect_timeout=10,
        gzip_middleware_factory=None,
        show_welcome_message=False,
    )
    return application


def _format_startup_message(
    listener: socket.socket, token: str | None, broker: Broker, output_directory: Path | None
) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.is_unspecified:
        host = "localhost"
    elif address.version == 6:
        host = f"[{host}]"
    url = f"http://{host}:{port}"
    if token:
        lines = [f"dashboard   {url}/?{TOKEN_PARAMETER}={token}", f"view only   {url}"]
    else:
        lines = [f"dashboard   {url}"]
    lines.append(f"broker      {broker}")
    if output_directory:
        lines.append(f"recording   {output_directory}{os.sep}")
    lines.append("to stop     Ctrl-C")
    return "\n".join(lines)
