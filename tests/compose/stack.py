"""The compose stack as a user runs it, under a project name and on ports of its own."""

import json
import os
import shutil
from pathlib import Path

from support import ROOT, create_run_id, find_free_port, read_summary, wait_until

from compose.engine import IMAGE_NAMES, find_compose_command, run_command, run_docker

LOOP_SERVICES = ("plant", "channel", "controller", "recorder")
DDPG_LOOP_SERVICES = tuple(f"{service}-ddpg" for service in LOOP_SERVICES)
OWNER = (4321, 8765) if os.geteuid() == 0 else (os.getuid(), os.getgid())


class Stack:
    """A context manager. `directory` represents a user's fresh clone, and `variables` go into its .env."""

    def __init__(self, images, directory, owner=OWNER, **variables):
        self.name = f"lossyloop-{create_run_id()}"
        self.directory, self.runs = Path(directory), Path(directory, "runs")
        self.port, self.dashboard_port = find_free_port(), find_free_port()
        self.runs.mkdir(parents=True)
        shutil.copy(ROOT / "docker-compose.yml", directory)
        variables = {"mqtt_port": self.port, "dashboard_port": self.dashboard_port} | variables
        lines = [f"LOSSYLOOP_{key.upper()}='{value}'\n" for key, value in variables.items()]
        (self.directory / ".env").write_text("".join(lines))
        for path in (self.directory, self.runs):
            os.chown(path, *owner)
            path.chmod(0o755)
        self._images = {f"{self.name}-{image}": f"{images}-{image}" for image in IMAGE_NAMES}

    def __enter__(self):
        for tag, image in self._images.items():
            run_docker("tag", image, tag)
        return self

    def __exit__(self, *_):
        if "PYTEST_CURRENT_TEST" in os.environ:  # pytest shows them if the test has failed
            print(self.run_compose("--profile", "compare", "logs", "--tail", 40, check=False).stdout)
        self.run_compose("--profile", "compare", "kill", check=False)
        self.run_compose("--profile", "compare", "down", "--remove-orphans", "--timeout", 0, check=False)
        run_docker("rmi", "--no-prune", *self._images, check=False)

    def build_command(self, *arguments):
        return [*find_compose_command(), "-p", self.name, "--project-directory", self.directory, *arguments]

    def run_compose(self, *arguments, **options):
        return run_command(*self.build_command(*arguments), cwd=self.directory, **options)

    def get_container_name(self, service):
        return f"{self.name}-{service}-1"

    def inspect_container(self, service):
        return json.loads(run_docker("inspect", "--type", "container", self.get_container_name(service)))[0]

    def wait_for_exit_codes(self, *services):
        """Wait for the services to exit, and return their exit codes."""
        return [int(code) for code in run_docker("wait", *map(self.get_container_name, services)).split()]

    def list_run_directories(self, run_id="demo"):
        """Return the recorded runs, oldest first."""
        return sorted(self.runs.glob(f"{run_id}-*"))

    def wait_for_run(self, after=None, run_id="demo"):
        """Wait until a run later than `after` has recorded a step, and return its directory."""

        def find_active_run():
            paths = [path for path in self.list_run_directories(run_id) if after is None or path > after]
            if paths and is_recording(paths[-1]) and read_summary(paths[-1])["steps"]:
                return paths[-1]
            return None

        return wait_until(find_active_run, what="a run")

    def simulate_trace(self, *arguments):
        """Return the simulator's trace.csv from the same image."""
        script = 'lossyloop simulate "$@" --out /tmp/out >&2 && cat /tmp/out/trace.csv'
        mount = "-v", f"{self.directory}:/files:ro", "-w", "/files", "--network", "none"
        image = f"{self.name}-node"
        return run_command("docker", "run", "--rm", *mount, image, "sh", "-c", script, "-", *arguments).stdout


def is_recording(directory):
    return read_summary(directory).get("reason_code") == "unfinished"


def wait_for_final_summary(directory):
    """Wait until the run has ended, and return its summary."""
    wait_until(lambda: not is_recording(directory), what="the run's end")
    return read_summary(directory)
