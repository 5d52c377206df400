"""Docker, Compose and the checkout's images. `python -m compose.engine` builds their layers early."""

import contextlib
import fcntl
import functools
import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

from compose.base_image import ensure_base_image, get_base_image_skip_reason

IMAGE_NAMES = ("mosquitto", "node")


def run_command(*command, check=True, timeout=150, **options):
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL} | options
    completed = subprocess.run(list(map(str, command)), timeout=timeout, **options)
    assert not (check and completed.returncode), (
        f"{command}\n{completed.stdout[-3000:]}\n{completed.stderr[-3000:]}"
    )
    return completed


def run_docker(*arguments, **options):
    return run_command("docker", *arguments, **options).stdout.strip()


@functools.cache
def find_compose_command():
    """Return `docker compose` or `docker-compose` in version 2 or newer, or None."""
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            completed = run_command(*command, "version", "--short", check=False)
            if completed.returncode == 0 and not completed.stdout.startswith("1."):
                return command
    return None


def get_skip_reason():
    if not shutil.which("docker") or run_command("docker", "info", check=False).returncode:
        return "no Docker engine is running"
    return (
        get_base_image_skip_reason() if find_compose_command() else "Docker Compose 2 or newer is not on PATH"
    )


def create_build_environment():
    environment = os.environ | {"LOSSYLOOP_BASE": ensure_base_image()}
    if not re.search(r" v?0\.(1[7-9]|[2-9]\d)| v?[1-9]", run_docker("buildx", "version", check=False)):
        environment["DOCKER_BUILDKIT"] = "0"  # Compose builds with buildx 0.17 or newer, or else without it
    return environment


@contextlib.contextmanager
def build_images():
    """Build the checkout's Dockerfile through its compose file. Yields the project that names the images."""
    name = f"lossyloop-{secrets.token_hex(4)}"
    try:
        with open(__file__) as lock:  # a second build waits, and then finds the layers cached
            fcntl.flock(lock, fcntl.LOCK_EX)
            build = "-p", name, "--env-file", os.devnull, "--profile", "compare", "build"
            options = {"cwd": Path(__file__).parents[2], "env": create_build_environment(), "timeout": 1500}
            run_command(*find_compose_command(), *build, **options)
        yield name
    finally:
        run_docker("rmi", "--no-prune", *(f"{name}-{image}" for image in IMAGE_NAMES), check=False)


if __name__ == "__main__" and not get_skip_reason():
    with build_images():
        pass
