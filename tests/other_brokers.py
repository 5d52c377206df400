"""amqtt and RabbitMQ on loopback, for tests. `support` has Mosquitto."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from support import find_free_port, wait_until

# Debian's /usr/sbin/rabbitmq-server is a wrapper that switches to the system service's user and directories.
RABBITMQ = shutil.which("rabbitmq-server", path="/usr/lib/rabbitmq/bin")
_GUEST = {"user": "guest", "vhost": "/"}  # the user of an anonymous MQTT client
_RABBITMQ_DEFINITIONS = {
    "vhosts": [{"name": "/"}],
    "users": [{"name": "guest", "password": "guest", "tags": ""}],
    "permissions": [_GUEST | {"configure": ".*", "write": ".*", "read": ".*"}],
    "topic_permissions": [
        _GUEST
        | {"exchange": "amq.topic", "write": "^(?!.*deny-write.command)", "read": "^(?!.*deny-read.command)"}
    ],
}


class Amqtt:
    """The broker that `lossyloop run` starts if Mosquitto is not installed."""

    def __init__(self):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "lossyloop.launcher.brokers"],
            env=os.environ | {"LOSSYLOOP_LOCAL_BROKER": "amqtt"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # as in a run; Linux then gives it its own share of a busy CPU
        )
        self.port = int(self.process.stdout.readline().split()[0])
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def kill(self):
        with self.process:
            self.process.kill()


class RabbitMq:
    """A RabbitMQ node with its own port mapper, on loopback, with all its files in `directory`.

    It denies writing `command` under the run id "deny-write", and reading it under "deny-read".
    """

    def __init__(self, directory):
        self.port, mapper_port = find_free_port(), find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.log = Path(directory, "rabbitmq.log")
        Path(directory, "enabled_plugins").write_text("[rabbitmq_mqtt].\n")
        Path(directory, "definitions.json").write_text(json.dumps(_RABBITMQ_DEFINITIONS))
        Path(directory, "rabbitmq.conf").write_text(
            "listeners.tcp = none\n"
            f"load_definitions = {directory}/definitions.json\n"
            f"mqtt.listeners.tcp.default = 127.0.0.1:{self.port}\n"
            "mqtt.tcp_listen_options.nodelay = true\n"
            "distribution.listener.interface = 127.0.0.1\n"
        )
        environment = os.environ | {
            "HOME": str(directory),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(mapper_port),
            "RABBITMQ_NODENAME": f"lossyloop{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(find_free_port()),
            "RABBITMQ_CONF_ENV_FILE": os.devnull,
            "RABBITMQ_CONFIG_FILE": f"{directory}/rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{directory}/advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{directory}/enabled_plugins",
            "RABBITMQ_MNESIA_BASE": f"{directory}/data",
            "RABBITMQ_LOG_BASE": f"{directory}/logs",
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        }
        self._processes = []
        try:
            self._start_server("epmd", mapper_port, environment, directory)
            self._start_server(RABBITMQ, self.port, environment, directory)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        for process in reversed(self._processes):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _start_server(self, program, port, environment, directory):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [program],
                env=environment,
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes.append(process)

        def is_listening():
            assert process.poll() is None, self.log.read_text()
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        wait_until(is_listening, timeout=150, what=program)
