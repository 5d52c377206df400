"""Child processes that never outlive their parent: each stops when its standard input closes."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping

from lossyloop.shadowing import check_package_shadowing
from node_core.errors import BadInput
from node_core.runtime.scheduling import BLAS_NO_SPIN_ENVIRONMENT


class ChildProcess:
    """`python -m MODULE` in its own process group, so that a terminal's Ctrl-C reaches only the parent.

    Parameters
    ----------
    module : str
        The module to run.
    *arguments : str
        Its command-line arguments.
    environment : mapping, optional
        Variables that override the parent's environment.
    default_environment : mapping, optional
        Variables that the parent's environment overrides.

    Attributes
    ----------
    process : subprocess.Popen
        The process, with pipes for its standard input and output.

    Raises
    ------
    BadInput
        If a file on `sys.path` would shadow one of lossyloop's packages in the child.
    """

    def __init__(
        self,
        module: str,
        *arguments: str,
        environment: Mapping[str, str] | None = None,
        default_environment: Mapping[str, str] | None = None,
    ) -> None:
        # The child must find users' modules where the parent does.
        search_path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        try:
            check_package_shadowing(search_path)
        except ImportError as error:
            raise BadInput(str(error)) from None
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={
                **BLAS_NO_SPIN_ENVIRONMENT,
                **(default_environment or {}),
                **os.environ,
                "PYTHONPATH": os.pathsep.join(search_path),
                **(environment or {}),
            },
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    @property
    def has_exited(self) -> bool:
        """Whether the process has exited."""
        return self.process.poll() is not None

    def read_line(self) -> str:
        """Block until the next line of standard output, and return it stripped; "" at the end."""
        assert self.process.stdout
        return self.process.stdout.readline().decode(errors="replace").strip()

    def request_stop(self) -> None:
        """Close the standard input of the process, without waiting for it to exit."""
        assert self.process.stdin
        self.process.stdin.close()

    def close(self, timeout: float) -> None:
        """Request a stop, and kill the process group unless it exits cleanly within `timeout` seconds."""
        self.request_stop()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout)
        if sys.platform != "win32" and self.process.returncode != 0:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        assert self.process.stdout
        self.process.stdout.close()
